"""From a suite and a file of labels to the calibration beside the suite."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from rollout_analyzers.wording import format_count, format_list
from rollout_cli.errors import InputError
from rollout_cli.records.labels import LabelFile
from rollout_cli.reports.calibration import CalibrationReport
from rollout_cli.suite_file import read_suite
from rollout_evals.judging.calibrating import Example, Judged, judge_examples, results_of
from rollout_evals.judging.calibration import (
    Calibration,
    CalibrationError,
    CriterionCalibration,
    advisory_criteria,
    calibration_name,
    read_calibration,
)
from rollout_evals.judging.model_judge import ModelJudge
from rollout_evals.judging.self_judging import same_model_warning
from rollout_evals.suites.loading import read_beside


def run_calibration(
    suite_path: Path, labels_path: Path, open_judge: Callable[[str], ModelJudge]
) -> CalibrationReport:
    suite = read_suite(suite_path)
    judging = suite.file.judge
    if judging is None or not judging.criteria:
        raise InputError(f"{suite_path}: has no judge to calibrate. Add one, with judge.model.")
    labels = LabelFile(labels_path, judging.criteria)
    judge = open_judge(judging.model)
    judged: list[Judged] = []
    asyncio.run(_judge(labels.examples, judge, suite.file.concurrency, judged))
    if judge.fault and all(each.score.value is None or each.score.cached for each in judged):
        # The first failure may have the server's own words.
        cause = next(each.score.reason for each in judged if each.score.value is None)
        raise InputError(f"The judge cannot be used: {cause.removesuffix('.')}.")
    results = results_of(judging, judged)
    read = read_beside(suite_path)
    target = suite_path.with_name(calibration_name(suite_path.name))
    # An outage must not replace a calibration, nor must labels for other criteria remove one.
    measured = {each.criterion.name: each.calibration for each in results if each.is_complete}
    if measured:
        known = _earlier(target.name, read) | measured
        names = (each.name for each in judging.criteria if each.name in known)
        _write(target, Calibration(version=1, criteria={name: known[name] for name in names}))
    warnings = [same_model_warning(judging.model, [suite.file.agent_model, *labels.agent_models])]
    labelled = {result.criterion for result in results}
    if unlabelled := [each.name for each in judging.criteria if each not in labelled]:
        warnings.append(f"{labels_path} has no labels for {format_list(unlabelled)}.")
    if labels.duplicates:
        warnings.append(f"Left out {format_count(labels.duplicates, 'repeated label')}.")
    return CalibrationReport(
        judging=judging,
        results=results,
        advisory=advisory_criteria(suite, read),
        written=target if measured else None,
        warnings=[warning for warning in warnings if warning],
        input_tokens=sum(each.score.input_tokens for each in judged),
        output_tokens=sum(each.score.output_tokens for each in judged),
    )


async def _judge(
    examples: Sequence[Example], judge: ModelJudge, concurrency: int, judged: list[Judged]
) -> None:
    """Fills `judged`, because asyncio.run takes the repr of a result, slowly for a large one."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Judging", total=len(examples))
        async with judge:
            judged += await judge_examples(
                examples, judge, concurrency, lambda: progress.advance(task)
            )


def _earlier(name: str, read: Callable[[str], bytes]) -> dict[str, CriterionCalibration]:
    try:
        return read_calibration(name, read).criteria
    except CalibrationError:
        return {}


def _write(target: Path, calibration: Calibration) -> None:
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        partial.write_text(calibration.model_dump_json(indent=2) + "\n", encoding="utf-8")
        partial.replace(target)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise InputError(f"{target}: {error.strerror}.") from None
