"""The command that forecasts a rollout. Like the others, it imports what it needs when run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rollout_cli.cluster_options import Form, Output
from rollout_cli.errors import exiting_on_errors
from rollout_cli.record_options import Decimal, mark_of


def _option(help_text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar)


def plan(
    rate: Annotated[str, _option("The agent's tasks, such as 150/day or 40/min.", "N/UNIT")],
    manifest: Annotated[
        Path | None, _option("The rollout.  [default: the defaults]", "FILE", "--manifest", "-f")
    ] = None,
    results: Annotated[
        Path | None, _option("Stable's result records, as the baseline.", "FILE")
    ] = None,
    completed: Annotated[str | None, _option("Tasks completed.  [default: 92%]", "SHARE")] = None,
    errored: Annotated[str | None, _option("Tasks errored.  [default: 2%]", "SHARE")] = None,
    escalated: Annotated[str | None, _option("Tasks escalated.  [default: 5%]", "SHARE")] = None,
    duration: Annotated[
        str | None, _option("A task's time.  [default: 30s+-28s]", "MEAN[+-SD]")
    ] = None,
    tokens: Annotated[
        str | None, _option("A task's tokens.  [default: 10k+-13k]", "MEAN[+-SD]")
    ] = None,
    metric: Annotated[
        list[str] | None, _option("A custom metric's share or mean. May be repeated.", "NAME=VALUE")
    ] = None,
    decimal: Decimal = None,
    output: Output = Form.TABLE,
) -> None:
    """Forecast how long a rollout will take and what it can catch, with no cluster."""
    with exiting_on_errors():
        from rollout_cli.output import answer
        from rollout_cli.plans import inputs, prospects, view

        flags = {
            "--completed": completed,
            "--errored": errored,
            "--escalated": escalated,
            "--duration": duration,
            "--tokens": tokens,
        }
        given = {flag: text for flag, text in flags.items() if text is not None}
        mark = mark_of(decimal)
        made = prospects.plan_for(inputs.read(rate, manifest, results, mark, given, metric or []))
        answer(output, made.to_wire(), *view.lines(made))
