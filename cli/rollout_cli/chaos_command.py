"""The command that runs chaos drills. Like the others, it imports what it needs when run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rollout_cli.cluster_options import Everywhere, Target, on_cluster, seconds_in
from rollout_cli.errors import Exit, InputError
from rollout_cli.serving import Config, NatsUrl


class Form(StrEnum):
    TABLE = "table"
    JSON = "json"


@on_cluster
def run(
    target: Target,
    name: Annotated[str | None, typer.Argument(help="The rollout.", metavar="NAME")] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Every rollout of the namespace that has spec.drills.")
    ] = False,
    everywhere: Everywhere = False,
    scenarios: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Drills by name or number, such as 1,5.  [default: all]"),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would run, and change nothing.")
    ] = False,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Stop at the first drill that fails.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(help="How long one rollout's drills may take.", metavar="DURATION")
    ] = "120m",
    revision: Annotated[
        str, typer.Option(metavar="stable|candidate|ID", help="The revision to copy.")
    ] = "stable",
    image: Annotated[
        str | None,
        typer.Option(
            envvar="AGENTROLLOUT_IMAGE", help="The fault proxy's.  [default: the operator's]"
        ),
    ] = None,
    config: Config = None,
    nats_url: NatsUrl = None,
    output: Annotated[Form, typer.Option("--output", "-o", help="The result's form.")] = Form.TABLE,
    json: Annotated[
        Path | None, typer.Option(help="Also write the JSON report here.", metavar="FILE")
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(help="Also write JUnit XML here.", metavar="FILE")
    ] = None,
) -> Exit:
    """Inject faults into a disposable, isolated copy of an agent, and check how it behaves.

    Exits with 0 if a drill passed and none failed, 1 if one failed, 3 if one could not be carried
    out, 5 at the time limit, and 2 for bad input.
    """
    raise InputError(f"Not ready: {seconds_in(timeout)}")
