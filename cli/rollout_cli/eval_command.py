"""The command that runs a suite. Like the others, it imports what it needs when run."""

import contextlib
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rollout_cli.errors import Exit, InputError, exiting_on_errors
from rollout_cli.judge_options import CacheDir, JudgeUrl, NoCache
from rollout_cli.serving import Config

_EXIT_CODES = {"Passed": Exit.SUCCESS, "Failed": Exit.REJECTED, "Inconclusive": Exit.HELD}


class Form(StrEnum):
    TABLE = "table"
    JSON = "json"
    JUNIT = "junit"
    HTML = "html"


def evaluate(
    suite: Annotated[Path, typer.Argument(help="The suite's YAML file.")],
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="TARGET",
            help="A Python agent: a folder, or module:function.  [default: the suite's]",
        ),
    ] = None,
    results: Annotated[
        Path | None, typer.Option(help="Check these result records, JSON Lines or CSV, instead.")
    ] = None,
    subject: Annotated[
        str | None,
        typer.Option(
            help="Send the scenarios to the agent on this NATS subject. Its writes are real."
        ),
    ] = None,
    results_subject: Annotated[
        str | None,
        typer.Option(help="Where that agent publishes its records.  [default: take its replies]"),
    ] = None,
    id_from: Annotated[
        str | None,
        typer.Option(
            metavar="HEADER|/POINTER",
            help="Where that agent's records take their task_id from: its rollout's tasks.idFrom.",
        ),
    ] = None,
    nats_url: Annotated[
        str | None, typer.Option(envvar="NATS_URL", help="Without --config: the NATS server.")
    ] = None,
    config: Config = None,
    connection: Annotated[str, typer.Option(help="Which NATS connection of --config.")] = "default",
    send_anyway: Annotated[
        bool, typer.Option("--send-anyway", help="Send to a stream that no agent is reading yet.")
    ] = False,
    scenario: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run only this one. May be repeated, and may hold *."),
    ] = None,
    repeats: Annotated[
        int | None,
        typer.Option(min=1, max=100, help="Runs of each scenario.  [default: the suite's]"),
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=256, help="Runs at once.  [default: the suite's]")
    ] = None,
    tier: Annotated[
        int, typer.Option(min=1, max=2, help="1: only the schema and the rules, with no judge.")
    ] = 2,
    judge_url: JudgeUrl = None,
    cache_dir: CacheDir = None,
    no_cache: NoCache = False,
    output: Annotated[
        Form, typer.Option("--output", "-o", help="The report's form.", case_sensitive=False)
    ] = Form.TABLE,
    json: Annotated[Path | None, typer.Option(help="Also write the JSON report here.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Also write the JUnit report here.")] = None,
    html: Annotated[Path | None, typer.Option(help="Also write the HTML report here.")] = None,
) -> None:
    """Run a suite of scenarios against a Python agent, an agent on NATS, or recorded results.

    Exits with 0 for passed, 1 for failed, 3 for inconclusive, and 2 for bad input.
    """
    with exiting_on_errors(), contextlib.ExitStack() as stack:
        from rollout_cli.evaluating import agents, running, selecting
        from rollout_cli.evaluating.report import Report
        from rollout_cli.judge_options import open_judge
        from rollout_cli.output import reserving_stdout
        from rollout_cli.report_files import ReportFiles
        from rollout_cli.suite_file import read_suite

        if results and repeats:
            raise InputError("--repeats does not apply to --results, where each record is one.")
        stack.enter_context(running.collecting_seldom())
        whole = read_suite(suite)
        chosen = selecting.narrowed(whole, scenario or (), repeats, concurrency, tier)
        files = ReportFiles({"json": json, "junit": junit, "html": html}, inputs=(suite, results))
        judging = chosen.file.judge
        judge = open_judge(judging.model, judge_url, cache_dir, no_cache) if judging else None
        nats = agents.Nats(
            subject, results_subject, nats_url, config, connection, send_anyway, id_from
        )
        with reserving_stdout() as stdout:
            tested = agents.choose(suite, whole, chosen, agent, results, nats)
            evaluation = running.run(chosen, tested, judge)
            report = Report.of(evaluation, suite, whole, chosen, tested.description)
            report.show(output, stdout)
            files.write(report.text)
    raise typer.Exit(_EXIT_CODES[evaluation.verdict])
