"""The commands that show rollouts. They import what they need when run."""

from enum import StrEnum
from typing import Annotated

import typer

from rollout_cli.cluster_options import (
    Everywhere,
    Form,
    Name,
    Output,
    Target,
    on_cluster,
    seconds_in,
)
from rollout_cli.errors import Exit


class ReportForm(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    HTML = "html"


@on_cluster
def list_(target: Target, everywhere: Everywhere = False, output: Output = Form.TABLE) -> None:
    """List rollouts."""
    from rollout_cli.plugin.listing import list_rollouts

    list_rollouts(target.connect(), everywhere, output)


@on_cluster
def get(
    target: Target,
    name: Name,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Follow it, until Ctrl-C.")] = False,
    output: Output = Form.TABLE,
) -> None:
    """Show a rollout's tracks, evidence and time to go."""
    from rollout_cli.plugin.showing import show

    show(target.connect(), name, watch, output)


@on_cluster
def status(
    target: Target,
    name: Name,
    revision: Annotated[
        str | None, typer.Option(help="[default: the template's, as it is now]", metavar="ID")
    ] = None,
    timeout: Annotated[
        str | None,
        typer.Option(help="`0s` looks once.  [default: no limit]", metavar="DURATION"),
    ] = None,
    through_holds: Annotated[
        bool, typer.Option("--through-holds", help="Go on waiting while it is held.")
    ] = False,
    output: Output = Form.TABLE,
) -> Exit:
    """Wait for the outcome of the template's revision.

    Exits with 0 for promoted, 1 for rolled back, 3 for held, 4 for superseded, 5 for timed out,
    and 2 for an error.
    """
    from rollout_cli.plugin.awaiting import await_outcome

    seconds = None if timeout is None else seconds_in(timeout)
    return await_outcome(target.connect(), name, revision, seconds, through_holds, output)


@on_cluster
def history(target: Target, name: Name, output: Output = Form.TABLE) -> None:
    """List past attempts, and what `undo` can return to."""
    from rollout_cli.plugin.history import list_history

    list_history(target.connect(), name, output)


@on_cluster
def report(
    target: Target,
    name: Name,
    output: Annotated[
        ReportForm, typer.Option("--output", "-o", help="The report's form.", case_sensitive=False)
    ] = ReportForm.TABLE,
) -> None:
    """Print how the latest shadow differs from production."""
    from rollout_cli.plugin.fetching import fetch_report
    from rollout_cli.reports.printing import print_page
    from rollout_cli.reports.shadow_page import shadow_page

    print_page(shadow_page(fetch_report(target.connect(), name)), output)
