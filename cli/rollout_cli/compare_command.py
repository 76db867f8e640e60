"""The command that compares two files. Like the others, it imports what it needs when run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from rollout_cli.errors import Exit, InputError, exiting_on_errors
from rollout_cli.record_options import Decimal, mark_of

_EXIT_CODES = {
    "promote": Exit.SUCCESS,
    "rollback": Exit.REJECTED,
    "inconclusive": Exit.HELD,
    "hold": Exit.HELD,
}


class Form(StrEnum):
    TABLE = "table"
    JSON = "json"
    HTML = "html"


class Mode(StrEnum):
    SHADOW = "shadow"
    CANARY = "canary"


class Method(StrEnum):
    SEQUENTIAL = "sequential"
    THRESHOLD = "threshold"


class AlignBy(StrEnum):
    STRICT = "strict"
    UNORDERED = "unordered"
    WRITING_TOOLS = "writing-tools"
    OUTCOME = "outcome"


def _option(help_text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, case_sensitive=False)


Output = Annotated[Form, _option("The report's form.", "--output", "-o")]


def compare(
    baseline: Annotated[Path, typer.Argument(help="The current version's result records.")],
    candidate: Annotated[Path, typer.Argument(help="The new version's.")],
    mode: Annotated[
        Mode, _option("Pair records by task id, or take the files as two samples.")
    ] = Mode.SHADOW,
    method: Annotated[
        Method, _option("Weigh the evidence, or apply fixed limits.")
    ] = Method.SEQUENTIAL,
    control: Annotated[
        Path | None, _option("A rerun of the current version on the same tasks.")
    ] = None,
    manifest: Annotated[
        Path | None,
        _option("Take `canary.analysis.metrics` from this rollout.", "--manifest", "-f"),
    ] = None,
    suite: Annotated[
        Path | None, _option("Hold every record to this suite's rules, as `ruleViolations`.")
    ] = None,
    output: Output = Form.TABLE,
    concurrent: Annotated[
        bool,
        _option(
            "The runs were made at the same time: allow for no drift in latency.", "--concurrent"
        ),
    ] = False,
    allow_partial: Annotated[
        bool, _option("The candidate ran a deliberate sample of the tasks.", "--allow-partial")
    ] = False,
    decimal: Decimal = None,
    align_by: Annotated[
        AlignBy | None, _option("Which tool calls must agree.  [default: strict]")
    ] = None,
    alignment: Annotated[
        float | None, _option("The least alignment, or multiple of the control's.  [default: 0.9]")
    ] = None,
    read_only_tools: Annotated[
        list[str] | None, _option("For writing-tools: those that only read.", metavar="NAME,...")
    ] = None,
    task_token_budget: Annotated[
        int | None,
        _option(
            "Aligned results are both within this, or both past it.",
            "--task-token-budget",
            "--token-budget",
        ),
    ] = None,
    output_schema: Annotated[
        Path | None, _option("A JSON Schema that `output` must satisfy.")
    ] = None,
    max_new_failures: Annotated[int | None, _option("For threshold.  [default: 5]")] = None,
    max_added_latency: Annotated[
        str | None, _option("For threshold.  [default: 500ms]", metavar="DURATION")
    ] = None,
) -> None:
    """Judge two files of result records, JSON Lines or CSV, with no cluster.

    Exits with 0 for promote, 1 for rollback, 3 for inconclusive or hold, and 2 for bad input.
    """
    with exiting_on_errors():
        from rollout_api.metrics import MetricLimits
        from rollout_cli import comparing
        from rollout_cli.records.reading import RecordFile
        from rollout_cli.reports.printing import print_page

        tools = [name.strip() for names in read_only_tools or () for name in names.split(",")]
        options = {
            "align_by": align_by and align_by.title().replace("-", ""),
            "alignment": alignment,
            "read_only_tools": list(filter(None, tools)) or None,
            "task_token_budget": task_token_budget,
            "output_schema": output_schema,
            "max_new_failures": max_new_failures,
            "max_added_latency": max_added_latency,
        }
        given = {rule: value for rule, value in options.items() if value is not None}
        mark = mark_of(decimal)
        limits = MetricLimits()
        if manifest:
            from rollout_cli.manifest_spec import read_spec

            limits = read_spec(manifest).canary.analysis.metrics
        custom = limits.custom_definitions()
        before, after = RecordFile(baseline, mark, custom), RecordFile(candidate, mark, custom)
        inspector = comparing.inspector_from(suite, limits) if suite else None
        limits = limits.with_rules(inspector.rulebook if inspector else None)
        if mode is Mode.SHADOW:
            rules = comparing.rules_from(given | {"method": method.title()})
            rerun = RecordFile(control, mark, custom) if control else None
            page = comparing.compare_pairs(
                before, after, rerun, rules, limits, concurrent, allow_partial, inspector
            )
        elif misplaced := "control" if control else next(iter(given), None):
            raise InputError(f"{comparing.option_for(misplaced)} applies only to --mode shadow.")
        else:
            page = comparing.compare_samples(
                before, after, method.title(), limits, concurrent, inspector
            )
        print_page(page, output)
    raise typer.Exit(_EXIT_CODES[page.verdict])
