"""A canary's checks as a page."""

from collections.abc import Sequence

from rollout_analyzers.wording import format_value
from rollout_api.metrics import Metric
from rollout_api.verdict import Check, Verdict
from rollout_cli.reports.page import Bar, BarGroup, Chart, CheckRow, Conclusion, Figure, Page

_CONCLUSIONS: dict[str, Conclusion] = {
    "Promote": "promote",
    "Rollback": "rollback",
    "Open": "inconclusive",
}


def canary_page(title: str, method: str, verdict: Verdict, notes: Sequence[str]) -> Page:
    conclusion = _CONCLUSIONS[verdict.decision]
    figures = [
        Figure("Canary tasks", f"{verdict.canary_tasks:,}"),
        Figure("Stable tasks", f"{verdict.stable_tasks:,}"),
    ]
    if verdict.tasks_to_go:
        figures.append(Figure("Tasks to go", f"{verdict.tasks_to_go:,}", "roughly, for a verdict"))
    details = verdict.model_dump(mode="json", by_alias=False)
    details["checks"] = [{"name": check["metric"], **check} for check in details["checks"]]
    about = {"title": title, "method": method, "notes": list(notes)}
    return Page(
        title=title,
        subtitle=f"Canary comparison, {method} method",
        verdict=conclusion,
        summary=verdict.summary,
        figures=tuple(figures),
        checks=tuple(
            CheckRow(check.metric, check.state, check.summary, check.advisory)
            for check in verdict.checks
        ),
        charts=tuple(chart for check in verdict.checks if (chart := _chart(check)).groups),
        notes=tuple(notes),
        document={"verdict": conclusion, "mode": "canary", **details, **about},
    )


def _chart(check: Check) -> Chart:
    groups = (
        BarGroup(track, (Bar(value, _label(check, value), track == "canary"),))
        for track, value in (("stable", check.stable), ("canary", check.canary))
        if value is not None
    )
    is_share = check.shape != "Mean"
    return Chart(check.metric, tuple(groups), full=1 if is_share else None)


def _label(check: Check, value: float) -> str:
    """A check keeps four digits, so a longer number is not shown as if it were exact."""
    if check.metric == Metric.TOKEN_USAGE and value >= 10_000:
        return f"{value / 1000:,g}k"
    return format_value(check.metric, value, check.shape)
