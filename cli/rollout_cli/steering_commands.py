"""The commands that change a rollout. They import what they need when run."""

from collections.abc import Callable
from typing import Annotated

import typer

from rollout_cli.cluster_options import (
    Everywhere,
    Form,
    Name,
    Output,
    Target,
    Timeout,
    on_cluster,
    seconds_in,
)
from rollout_cli.errors import Exit, InputError

Revision = Annotated[
    str | None, typer.Option(help="Refuse unless it concerns this revision.", metavar="ID")
]
_ANSWER_TIME = "30s"


def _request(target: Target, verb: str, name: str, pin: str | None, wait: str, form: Form) -> Exit:
    from rollout_cli.plugin.steering import steer

    return steer(target.connect(), verb, name, pin, seconds_in(wait), form)


def _about_an_attempt(verb: str, description: str) -> Callable[..., None]:
    def command(
        target: Target,
        name: Name,
        revision: Revision = None,
        timeout: Timeout = _ANSWER_TIME,
        output: Output = Form.TABLE,
    ) -> Exit:
        return _request(target, verb, name, revision, timeout, output)

    command.__name__, command.__doc__ = verb, description
    return on_cluster(command)


@on_cluster
def promote(
    target: Target,
    name: Name,
    revision: Revision = None,
    check: Annotated[
        bool, typer.Option("--check", help="Refuse unless it is still being checked.")
    ] = False,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Refuse unless it is still in its shadow.")
    ] = False,
    timeout: Timeout = _ANSWER_TIME,
    output: Output = Form.TABLE,
) -> Exit:
    """Approve the candidate.

    A check or a shadow goes on to the next stage. A canary becomes stable, and is recorded as
    unproven if it has not passed. The approval names one revision and attempt, and is recorded with
    your user name.
    """
    if check and shadow:
        raise typer.BadParameter("give --check or --shadow, not both")
    command = "promote-check" if check else "promote-shadow" if shadow else "promote"
    return _request(target, command, name, revision, timeout, output)


abort = _about_an_attempt("abort", "Roll the candidate back.")
retry = _about_an_attempt("retry", "Try a rolled-back revision again, with no old evidence.")
compare_now = _about_an_attempt("compare-now", "Compare a shadow's results ahead of its schedule.")


@on_cluster
def undo(
    target: Target,
    name: Name,
    to: Annotated[
        str | None,
        typer.Option(help="One that `history` lists.  [default: the last]", metavar="REVISION"),
    ] = None,
    timeout: Timeout = _ANSWER_TIME,
    output: Output = Form.TABLE,
) -> Exit:
    """Return to a former stable revision, prompt included.

    There is no analysis, and the spec is not edited. During an attempt, or to return to a revision
    that was undone, give --to.
    """
    return _request(target, "undo", name, to, timeout, output)


@on_cluster
def restart(
    target: Target, name: Name, timeout: Timeout = _ANSWER_TIME, output: Output = Form.TABLE
) -> Exit:
    """Replace the pods, as after a Secret has changed."""
    return _request(target, "restart", name, None, timeout, output)


@on_cluster
def pause(target: Target, name: Name, output: Output = Form.TABLE) -> None:
    """Stop a rollout from advancing. Rollback stays armed.

    This sets spec.paused.
    """
    from rollout_cli.plugin.editing import set_paused

    set_paused(target.connect(), name, True, output)


@on_cluster
def resume(target: Target, name: Name, output: Output = Form.TABLE) -> None:
    """Let a paused rollout go on."""
    from rollout_cli.plugin.editing import set_paused

    set_paused(target.connect(), name, False, output)


@on_cluster
def image(
    target: Target,
    name: Name,
    images: Annotated[
        list[str],
        typer.Argument(
            help="`*` is every container. With one container, IMAGE alone will do.",
            metavar="CONTAINER=IMAGE",
        ),
    ],
    output: Output = Form.TABLE,
) -> None:
    """Change the template's images, which starts a rollout."""
    from rollout_cli.plugin.editing import set_images

    set_images(target.connect(), name, images, output)


@on_cluster
def release(
    target: Target,
    name: Annotated[str | None, typer.Argument(help="The rollout.", metavar="NAME")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every rollout in the namespace.")] = False,
    everywhere: Everywhere = False,
    timeout: Timeout = "10m",
    output: Output = Form.TABLE,
) -> Exit:
    """Leave: run stable as a plain Deployment on your own consumer.

    Exits with 0 only once every such Deployment works and the lanes have drained.
    """
    if every == (name is not None):
        raise InputError("Give either a rollout's name or --all.")
    if everywhere and not every:
        raise InputError("-A needs --all.")
    from rollout_cli.plugin import releasing

    return releasing.release(target.connect(), name, everywhere, seconds_in(timeout), output)
