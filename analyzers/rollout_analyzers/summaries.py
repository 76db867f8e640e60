"""Findings in words."""

from collections.abc import Sequence

from rollout_analyzers.comparisons import Basis, Comparison
from rollout_analyzers.estimates import mean
from rollout_analyzers.findings import Finding, all_passed, breaks_new_rule, enforced, task_counts
from rollout_analyzers.wording import format_count, format_list, format_multiple, format_value
from rollout_api.metrics import SHAPES
from rollout_api.verdict import CheckState

_CLUSTERING_TOLD = 5


def describe_check(finding: Finding) -> str:
    comparison = finding.comparison
    metric, estimate = comparison.metric, comparison.estimate
    if estimate.breaches and finding.state == "MissingOnCanary":
        return f"{metric} is unknown: {estimate.omitted}"
    if finding.state == "MissingOnCanary":
        return f"{estimate.omitted or metric} is reported by stable but not by the canary"
    if estimate.absence:
        return f"{metric} is not reported{' by stable' if estimate.canary.count else ''}"
    if comparison.basis is Basis.NOT_COMPARABLE:
        return f"{metric} is not comparable, because stable completes next to nothing"
    if finding.carried_over:
        ruled_out = f"the shadow ruled out {_limit(comparison, comparison.limits.guard)}"
        return f"{_measurement(comparison) if estimate.has_data else metric}: {ruled_out}"
    if finding.state == "Open" and estimate.breaches and breaks_new_rule(finding):
        fields = estimate.breaches.unknown_of_stable
        doubt = f"but stable reports no {fields}" if fields else "which stable never broke"
        return f"{_measurement(comparison)}, {doubt}"
    if not estimate.has_data and finding.state != "Passed":
        return f"{metric} has nothing to compare yet"
    if finding.state == "Failed" and finding.ratio_by_kind:
        return f"{_measurement(comparison)}, {finding.ratio_by_kind:.2f}x on tasks of one kind"
    if finding.state != "Open":
        return _measurement(comparison)
    if not comparison.is_within_tolerance and comparison.may_be_a_burst:
        return f"{_measurement(comparison)}, but that may be a burst"
    if not comparison.is_within_tolerance and not comparison.may_fail:
        return f"{_measurement(comparison)}, but the canary may be completing more tasks"
    if not comparison.is_within_tolerance:
        return f"{_measurement(comparison)}, not yet shown to be past the limit"
    if finding.log_safety is None:
        return _measurement(comparison)
    guard = _limit(comparison, comparison.limits.guard)
    return f"{_measurement(comparison)}, {guard} not yet ruled out"


def describe_verdict(findings: Sequence[Finding], tasks_to_go: int | None, left_out: int) -> str:
    """`left_out` is the canary's tasks in an outage of both tracks."""
    advice = [
        f"; advisory: {describe_check(finding)}"
        for finding in findings
        if finding.state == "Failed" and not finding.counts
    ]
    own = [finding for finding in findings if finding.comparison.metric not in SHAPES]
    if (skipped := _names(own, "NotReported")) and all(task_counts(findings)):
        advice.append(f"; not judged, because stable does not report it: {skipped}")
    return _describe(enforced(findings) or findings, tasks_to_go, left_out) + "".join(advice)


def _describe(findings: Sequence[Finding], tasks_to_go: int | None, left_out: int) -> str:
    canary_tasks, stable_tasks = task_counts(findings)
    tasks = format_count(canary_tasks, "canary task")
    tasks += f" (and {left_out:,} left out, in an outage of both tracks)" if left_out else ""
    if all_passed(findings):
        carried = format_list([f.comparison.metric for f in findings if f.carried_over])
        source = f" ({carried} on the shadow's evidence)" if carried else ""
        return f"{_names(findings, 'Passed')} passed{source}, {tasks}"
    parts = [describe_check(finding) for finding in findings if finding.state == "Failed"]
    if parts:
        return f"{'; '.join(parts)}, {tasks}"
    if not canary_tasks:
        return "no canary tasks yet"
    if not stable_tasks:
        return f"no stable tasks to compare with yet, {tasks}"
    parts = [describe_check(f) for f in findings if _is_rule_in_doubt(f)]
    findings = [finding for finding in findings if not _is_rule_in_doubt(finding)] or findings
    lacking = (f.comparison.estimate for f in findings if f.state == "MissingOnCanary")
    if missing := format_list([e.omitted or e.metric for e in lacking if not e.breaches]):
        parts.append(f"{missing} reported by stable but not by the canary")
    if still_open := _names(findings, "Open"):
        parts.append(f"{still_open} still open")
    clustering = max(f.comparison.estimate.clustering * (f.state == "Open") for f in findings)
    if clustering >= _CLUSTERING_TOLD:
        tasks += f" (up to {clustering:,.0f} count as one: they come in bursts or share keys)"
    to_go = f", about {tasks_to_go:,} more to go" if tasks_to_go else ""
    return f"{'; '.join(parts) or 'no metric is reported by both tracks'}, {tasks}{to_go}"


def _is_rule_in_doubt(finding: Finding) -> bool:
    is_unknown = finding.state == "MissingOnCanary" and finding.comparison.estimate.breaches
    return bool(is_unknown) or breaks_new_rule(finding)


def _names(findings: Sequence[Finding], state: CheckState) -> str:
    return format_list(
        [finding.comparison.metric for finding in findings if finding.state == state]
    )


def _measurement(comparison: Comparison) -> str:
    metric, estimate = comparison.metric, comparison.estimate
    shape = estimate.definition.shape
    canary = format_value(metric, mean(estimate.canary) or 0, shape)
    limit = _limit(comparison, comparison.limits.tolerance)
    if estimate.is_absolute:
        return f"{metric} {canary} (limit {limit})"
    if comparison.scale > 1:
        limit += f", which is {format_multiple(comparison.limits.tolerance)}x per completed task"
    stable = format_value(metric, mean(estimate.stable) or 0, shape)
    rules = (
        estimate.breaches.describe(estimate.canary, estimate.stable) if estimate.breaches else ""
    )
    return f"{metric} {canary} against {stable} on stable (limit {limit}){rules}"


def _limit(comparison: Comparison, limit: float) -> str:
    if comparison.scale > 1:
        limit = round(limit * comparison.scale, 2)
    return format_multiple(limit) + ("" if comparison.estimate.is_absolute else "x")
