"""What `calibrate` found, for a person and for a program."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollout_analyzers.wording import format_count
from rollout_cli.errors import Exit
from rollout_cli.output import columns
from rollout_evals.judging.agreement import Figure
from rollout_evals.judging.calibrating import MOST_UNANSWERED, Judged, Measurement
from rollout_evals.suites.model import Judging

_MOST_LISTED = 50
_FIGURES = ("agreement", "kappa", "false_pass_rate", "false_fail_rate")


@dataclass(frozen=True)
class CalibrationReport:
    judging: Judging
    results: Sequence[Measurement]
    advisory: Mapping[str, str]
    """As a rollout would find it now."""
    written: Path | None
    warnings: Sequence[str]
    input_tokens: int
    output_tokens: int

    @property
    def exit_code(self) -> Exit:
        if not all(result.is_complete for result in self.results):
            return Exit.HELD
        return Exit.REJECTED if self.advisory else Exit.SUCCESS


def document(report: CalibrationReport) -> dict[str, Any]:
    return {
        "model": report.judging.model,
        "criteria": {result.criterion.name: _criterion(result) for result in report.results},
        "advisory": dict(report.advisory),
        "written": report.written and str(report.written),
        "warnings": list(report.warnings),
        "input_tokens": report.input_tokens,
        "output_tokens": report.output_tokens,
    }


def _criterion(result: Measurement) -> dict[str, Any]:
    counts = result.calibration.counts
    figures = {name: getattr(counts, name) for name in _FIGURES}
    return {
        "threshold": result.criterion.threshold,
        "saved": result.is_complete,
        "counts": dict(counts),
        **{name: figure and dict(figure) for name, figure in figures.items()},
        "disagreements": [_example(each) for each in result.disagreements],
        "unanswered": [_example(each) for each in result.unanswered],
    }


def _example(judged: Judged) -> dict[str, Any]:
    return {
        "example": judged.example.name,
        "label": "pass" if judged.example.should_pass else "fail",
        "score": judged.score.value,
        "reason": judged.score.reason,
    }


def lines(report: CalibrationReport) -> Iterator[str]:
    yield f"Judge {report.judging.model}, with 95% intervals"
    yield ""
    heading = ["CRITERION", "ANSWERED", "UNANSWERED", "AGREEMENT", "KAPPA", "FALSE PASSES"]
    yield from columns([heading, *map(_row, report.results)])
    for result in report.results:
        yield from _details(result)
    yield ""
    for name in (criterion.name for criterion in report.judging.criteria):
        cause = report.advisory.get(name)
        yield f"{name} is advisory: {cause}." if cause else f"{name} may stop a rollout."
    yield from (f"Warning: {warning}" for warning in report.warnings)
    yield f"Wrote {report.written}." if report.written else "Wrote nothing."


def _row(result: Measurement) -> list[str]:
    counts = result.calibration.counts
    return [
        result.criterion.name,
        f"{counts.total:,}",
        f"{len(result.unanswered):,}",
        _figure(counts.agreement, ".0%"),
        _figure(counts.kappa, ".2f"),
        _figure(counts.false_pass_rate, ".0%"),
    ]


def _figure(figure: Figure | None, form: str) -> str:
    return f"{figure.value:{form}} ({figure.low:{form}} to {figure.high:{form}})" if figure else "-"


def _details(result: Measurement) -> Iterator[str]:
    name, wrong = result.criterion.name, result.disagreements
    if wrong:
        yield ""
        yield f"{name}: {format_count(len(wrong), 'disagreement')}"
        rows = [
            [
                each.example.name[:60],
                "false fail" if each.example.should_pass else "false pass",
                f"{each.score.value:.2f}",
                each.score.reason,
            ]
            for each in wrong[:_MOST_LISTED]
        ]
        yield from (f"  {row}" for row in columns(rows))
        if len(wrong) > _MOST_LISTED:
            yield f"  and {len(wrong) - _MOST_LISTED:,} more, which -o json lists"
    if result.unanswered:
        yield ""
        yield f"{name}: {len(result.unanswered):,} unanswered"
        causes = Counter(each.score.reason for each in result.unanswered)
        yield from (f"  {count:,}: {cause}" for cause, count in causes.most_common(_MOST_LISTED))
    if not result.is_complete:
        yield f"  That is over {MOST_UNANSWERED:.0%}, so this result is not saved. Run it again."
