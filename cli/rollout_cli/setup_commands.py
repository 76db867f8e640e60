"""The commands that help to set a rollout up. They import what they need when run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rollout_cli.cluster_options import (
    Everywhere,
    Form,
    Output,
    Target,
    Timeout,
    on_cluster,
    seconds_in,
)
from rollout_cli.errors import Exit, InputError


class ManifestForm(StrEnum):
    YAML = "yaml"
    JSON = "json"


@on_cluster
def init(
    target: Target,
    deployment: Annotated[str, typer.Argument(help="The agent.", metavar="DEPLOYMENT")],
    stream: Annotated[
        str | None, typer.Option(help="The stream of its tasks.", metavar="NAME")
    ] = None,
    consumer: Annotated[
        str | None, typer.Option(help="The consumer that it reads.", metavar="NAME")
    ] = None,
    subject: Annotated[
        str | None, typer.Option(help="Or, on core NATS, what it subscribes to.", metavar="NAME")
    ] = None,
    queue: Annotated[
        str | None, typer.Option(help="Its queue group on core NATS.", metavar="NAME")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The rollout's.  [default: the Deployment's]", metavar="NAME")
    ] = None,
    output: Annotated[
        ManifestForm, typer.Option("--output", "-o", help="The manifest's form.")
    ] = ManifestForm.YAML,
) -> None:
    """Print an AgentRollout for a Deployment.

    The NATS permissions that it needs follow as comments. Nothing in the cluster is changed.
    """
    from rollout_cli.plugin.adopting import print_rollout

    options = {"stream": stream, "consumer": consumer, "subject": subject, "queue": queue}
    given = {option: value for option, value in options.items() if value is not None}
    print_rollout(target.connect(), deployment, name or deployment, given, output)


@on_cluster
def lint(
    target: Target,
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Files or folders.  [default: standard input]", metavar="FILE"),
    ] = None,
    filename: Annotated[
        list[Path] | None,
        typer.Option("--filename", "-f", help="The same, as kubectl takes it.", metavar="FILE"),
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Ask no cluster.")] = False,
    output: Output = Form.TABLE,
) -> Exit:
    """Check the AgentRollouts in manifests.

    A cluster that has the CRD checks them in a dry run. Without one, they are checked against the
    CRD's schema, which leaves out its rules across fields. Isolation, the schedule and the output
    schema are checked either way. Exits with 1 if anything is wrong with them.
    """
    from rollout_cli.linting.checking import lint_files

    paths = [*(files or ()), *(filename or ())]
    return lint_files(paths, None if offline else target.connect, output)


@on_cluster
def doctor(
    target: Target,
    name: Annotated[
        str | None, typer.Argument(help="The rollout.  [default: all]", metavar="NAME")
    ] = None,
    everywhere: Everywhere = False,
    timeout: Timeout = "30s",
    output: Output = Form.TABLE,
) -> Exit:
    """Check what a rollout needs, and say how to fix it.

    It checks the CRD and that an operator answers. The operator checks NATS, the consumer, the
    routers, the agent's binding, each query and the store. Exits with 1 if a check fails.
    """
    if name is not None and everywhere:
        raise InputError("Give either a rollout's name or -A.")
    from rollout_cli.plugin.diagnosing import diagnose

    return diagnose(target.connect(), name, everywhere, seconds_in(timeout), output)
