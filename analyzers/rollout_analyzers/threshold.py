"""The fixed rule: hold each estimate against its tolerance, however few tasks are behind it."""

from collections.abc import Sequence

from rollout_analyzers.comparisons import Comparison, compare
from rollout_analyzers.findings import Finding, enforced
from rollout_analyzers.verdicts import build_verdict
from rollout_api.evidence import Stage
from rollout_api.metrics import RULE_VIOLATIONS, Metric, MetricLimits
from rollout_api.verdict import Verdict


def judge(stages: Sequence[Stage], limits: MetricLimits) -> Verdict:
    """errorRate, ruleViolations or any two failures roll back. One other leaves it open."""
    findings = [_examine(comparison) for comparison in compare(stages, limits)]
    failed = [f.comparison.metric for f in enforced(findings) if f.state == "Failed"]
    harm = any(_is_past_tolerance(finding.comparison) for finding in enforced(findings))
    return build_verdict(
        findings,
        roll_back=Metric.ERROR_RATE in failed or RULE_VIOLATIONS in failed or len(failed) >= 2,
        may_raise_weight=not harm,
        harm_suspected=harm,
    )


def _examine(comparison: Comparison) -> Finding:
    if state := comparison.unjudged_state:
        return Finding(comparison, state)
    if _is_past_tolerance(comparison):
        return Finding(comparison, "Failed" if comparison.may_fail else "Open")
    has_passed = _is_measured(comparison) and not _mostly_errors(comparison)
    return Finding(comparison, "Passed" if has_passed else "Open")


def _mostly_errors(comparison: Comparison) -> bool:
    """In an outage that takes both tracks, the canary is no worse, and that shows nothing."""
    canary = comparison.estimate.canary
    return comparison.metric == Metric.ERROR_RATE and 2 * canary.total > canary.count


def _is_past_tolerance(comparison: Comparison) -> bool:
    breaches = comparison.estimate.breaches
    is_past = not comparison.is_within_tolerance or bool(breaches and breaches.is_unexcused)
    return _is_measured(comparison) and is_past


def _is_measured(comparison: Comparison) -> bool:
    """A gauge has samples even while its track is idle, so tasks are needed as well."""
    estimate = comparison.estimate
    has_tasks = estimate.canary_tasks > 0 and estimate.stable_tasks > 0
    return has_tasks and estimate.has_data and not comparison.unjudged_state
