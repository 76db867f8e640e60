"""The command that measures a judge. Like the others, it imports what it needs when run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rollout_cli.errors import exiting_on_errors
from rollout_cli.judge_options import CacheDir, JudgeUrl, NoCache, open_judge


class Form(StrEnum):
    TABLE = "table"
    JSON = "json"


def calibrate(
    suite: Annotated[Path, typer.Argument(help="The suite whose judge is to be measured.")],
    labels: Annotated[
        Path, typer.Argument(help="Outputs labelled pass or fail, as JSON Lines or CSV.")
    ],
    judge_url: JudgeUrl = None,
    output: Annotated[
        Form, typer.Option("--output", "-o", help="The report's form.", case_sensitive=False)
    ] = Form.TABLE,
    cache_dir: CacheDir = None,
    no_cache: NoCache = False,
) -> None:
    """Measure a suite's judge against your labels.

    Writes the result beside the suite. Exits with 0 if every criterion may now stop a rollout, 1
    if one stays advisory, 2 on an error, and 3 if the judge left too many examples unanswered.
    """
    from rollout_cli.calibrating import run_calibration
    from rollout_cli.output import answer
    from rollout_cli.reports.calibration import document, lines

    with exiting_on_errors():
        report = run_calibration(
            suite, labels, lambda model: open_judge(model, judge_url, cache_dir, no_cache)
        )
        answer(output, document(report), *lines(report))
    raise typer.Exit(report.exit_code)
