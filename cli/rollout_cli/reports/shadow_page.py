"""A shadow's report as a page."""

from collections.abc import Iterator, Mapping, Sequence

from rollout_analyzers.wording import format_count, format_list, format_value
from rollout_api.metrics import Metric
from rollout_api.shadow_report import CostChange, ShadowReport
from rollout_cli.reports.page import Bar, BarGroup, Chart, CheckRow, Conclusion, Figure, Page

_CONCLUSIONS: dict[str, Conclusion] = {
    "Pass": "promote",
    "Rollback": "rollback",
    "Changed": "hold",
    "Unlike": "hold",
    "Open": "inconclusive",
}
_ALIGNED_BY = {
    "Strict": "outcome and tool calls in order",
    "Unordered": "outcome and tool calls in any order",
    "WritingTools": "outcome and calls that write",
    "Outcome": "outcome",
}


def shadow_page(
    report: ShadowReport, notes: Sequence[str] = (), unpaired: Mapping[str, int] | None = None
) -> Page:
    verdict = report.verdict
    conclusion = _CONCLUSIONS[verdict.decision]
    all_notes = (*notes, *_notes(report))
    details = report.model_dump(mode="json", by_alias=False)
    document = {"verdict": conclusion, "mode": "shadow", **details.pop("verdict"), **details}
    if unpaired is not None:
        document["unpaired"] = dict(unpaired)
    aligned_by = _ALIGNED_BY.get(report.align_by, report.align_by)
    return Page(
        title=report.title,
        subtitle=f"Shadow comparison, {report.method} method, aligned by {aligned_by}",
        verdict=conclusion,
        summary=verdict.summary,
        figures=tuple(_figures(report)),
        checks=tuple(CheckRow(c.name, c.state, c.summary, c.advisory) for c in verdict.checks),
        charts=tuple(_charts(report)),
        notes=all_notes,
        document=document | {"notes": all_notes},
        disagreements=report.disagreements,
        has_control=verdict.control_alignment is not None,
    )


def _figures(report: ShadowReport) -> Iterator[Figure]:
    verdict = report.verdict
    yield Figure("Pairs", f"{verdict.pairs:,}")
    control = verdict.control_alignment
    beside = "" if control is None else f"control {_percent(control)}"
    yield Figure("Alignment", _percent(verdict.alignment), beside)
    for label, count, of_control, before in (
        ("New failures", verdict.new_failures, verdict.control_new_failures, "completed"),
        ("Fixes", verdict.fixes, verdict.control_fixes, "failed"),
    ):
        beside = "" if of_control is None else f", control {of_control:,}"
        yield Figure(label, f"{count:,}", f"{before} before{beside}")
    yield _cost("Latency", Metric.TASK_DURATION, report.duration)
    yield _cost("Tokens", Metric.TOKEN_USAGE, report.tokens)


def _cost(label: str, metric: Metric, change: CostChange | None) -> Figure:
    if change is None:
        return Figure(label, "-", "not compared")
    before, after = format_value(metric, change.baseline), format_value(metric, change.shadow)
    growth = f"{change.shadow / change.baseline - 1:+z,.0%}" if change.baseline else after
    return Figure(
        label, growth, f"mean {before} to {after}, median task {change.median_ratio:.2f}x"
    )


def _charts(report: ShadowReport) -> Iterator[Chart]:
    verdict, baseline = report.verdict, _baseline(report)
    if report.outcomes:
        groups = (
            BarGroup(row.outcome, (_count(row.baseline, is_candidate=False), _count(row.shadow)))
            for row in report.outcomes
        )
        yield Chart("Outcomes", tuple(groups), against=baseline)
    shares = {"control": verdict.control_alignment, "candidate": verdict.alignment}
    if aligned := [
        BarGroup(side, (Bar(share, _percent(share), side == "candidate"),))
        for side, share in shares.items()
        if share is not None
    ]:
        reference = "production" if report.has_control else "the baseline"
        yield Chart(f"Tasks aligned with {reference}", tuple(aligned), full=1)
    for name, change in (("Latency", report.duration), ("Tokens", report.tokens)):
        if change:
            bands = tuple(BarGroup(band.label, (_count(band.tasks),)) for band in change.bands)
            yield Chart(f"{name}: tasks, by multiple of the {baseline}'s", bands)


def _notes(report: ShadowReport) -> Iterator[str]:
    irregular = report.irregularities.model_dump(by_alias=False)
    found = [f"{count:,} {kind}" for kind, count in irregular.items() if count]
    yield f"Irregular records: {', '.join(found) or 'none'}."
    if cleared := report.verdict.cleared:
        metrics = format_list([guard.metric for guard in cleared])
        yield f"{format_count(len(cleared), 'guard')} ruled out for the canary: {metrics}."
    if any(kind.at_least for kind in report.disagreements):
        yield "Only frequent kinds of disagreement are kept. A count with + may have started late."


def _baseline(report: ShadowReport) -> str:
    return "control" if report.has_control else "baseline"


def _count(tasks: int, is_candidate: bool = True) -> Bar:
    return Bar(tasks, f"{tasks:,}", is_candidate)


def _percent(share: float | None) -> str:
    return "-" if share is None else format_value(Metric.COMPLETION_RATE, share)
