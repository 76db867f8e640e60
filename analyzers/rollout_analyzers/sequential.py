"""Roll back once a metric is shown to be past its tolerance; promote once no guard is in doubt."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from rollout_analyzers.clustering import with_clustering
from rollout_analyzers.comparisons import Comparison, compare
from rollout_analyzers.estimates import Estimate
from rollout_analyzers.evalues import (
    COMPARISONS,
    SHOWN,
    can_show_harm,
    is_rare_event,
    log_harm,
    log_rarity,
    log_safety,
    log_weighted_mean,
)
from rollout_analyzers.findings import Finding, all_passed, any_failed, enforced, task_counts
from rollout_analyzers.kinds import like_with_like
from rollout_analyzers.outages import without_outages
from rollout_analyzers.persistence import is_brief, is_gross
from rollout_analyzers.verdicts import build_verdict
from rollout_api.evidence import DEFAULT_BURST, Stage
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.shadow_verdict import ClearedGuard
from rollout_api.verdict import Verdict

HARM_SUSPECTED = math.log(5)
HARM_HINTED = math.log(3)

# A rare event's ratio stays noisy long after its guard is ruled out, and would hold an identical
# version for days. After this long, the guard is enough.
WAIVER_AFTER = timedelta(hours=2)

# Rerun on another day, the same version of a real agent was this much slower. So between runs that
# were not concurrent, only a slowdown of this times the tolerance rolls back.
DRIFT = 1.25

# The rest stays on all tasks together, which shows a rise that only the dearest kind has.
_BET_ON_KINDS = 0.8


def judge(
    stages: Sequence[Stage],
    limits: MetricLimits,
    served: timedelta,
    cleared: Sequence[ClearedGuard] = (),
    *,
    concurrent: bool = True,
    burst: timedelta = DEFAULT_BURST,
    tasks_to_go: int | None = None,
) -> Verdict:
    """`cleared` holds the guards that the shadow ruled out. `tasks_to_go` is only shown."""
    findings = examine(stages, limits, served, cleared, concurrent, burst)
    harm = worst_harm(findings)
    return build_verdict(
        findings,
        roll_back=any_failed(findings),
        may_raise_weight=harm < HARM_HINTED,
        harm_suspected=harm >= HARM_SUSPECTED,
        tasks_to_go=None if _is_decided(findings) else tasks_to_go,
        left_out=sum(stage.canary.tasks for stage in stages) - task_counts(findings)[0],
    )


def examine(
    stages: Sequence[Stage],
    limits: MetricLimits,
    served: timedelta,
    cleared: Sequence[ClearedGuard] = (),
    concurrent: bool = True,
    burst: timedelta = DEFAULT_BURST,
) -> list[Finding]:
    """Each metric's state and exact evidence, without the wording."""
    stages = without_outages(stages)
    brief = is_brief(stages, burst)
    comparisons = [
        replace(
            comparison,
            estimate=with_clustering(estimate := comparison.estimate, stages, burst),
            may_be_a_burst=brief
            and not (estimate.is_absolute or is_gross(estimate, stages, burst)),
        )
        for comparison in compare(stages, limits)
    ]
    # The test of a share treats each value as all or nothing, and spends next to none of the risk.
    sharing = sum(not (c.limits.advisory or c.estimate.is_absolute) for c in comparisons)
    shown = SHOWN + math.log(max(sharing, COMPARISONS))
    return [
        _carry_over(_examine(comparison, stages, served, concurrent, shown), cleared)
        for comparison in comparisons
    ]


def worst_harm(findings: Sequence[Finding]) -> float:
    return max((finding.log_harm or 0 for finding in enforced(findings)), default=0)


def _examine(
    comparison: Comparison,
    stages: Sequence[Stage],
    served: timedelta,
    concurrent: bool,
    shown: float,
) -> Finding:
    if state := comparison.unjudged_state:
        return Finding(comparison, state)
    estimate, limits, scale = comparison.estimate, comparison.limits, comparison.scale
    drift = DRIFT if comparison.metric == Metric.TASK_DURATION and not concurrent else 1
    by_kind = like_with_like(estimate, stages)
    harm = _harm(estimate, by_kind, scale * drift)
    # The floor stands in for a ratio that cannot be measured. It excuses none that can.
    rarity = log_rarity(estimate, limits) if harm < HARM_SUSPECTED else -math.inf
    safety = max(log_safety(estimate, limits, scale), rarity)
    if harm >= shown:
        state = "Failed" if comparison.may_fail else "Open"
        ratio = by_kind.ratio if by_kind else None
        return Finding(comparison, state, harm, safety, ratio_by_kind=ratio)
    waived = rarity >= SHOWN or (served >= WAIVER_AFTER and is_rare_event(estimate))
    passed = safety >= SHOWN and (comparison.is_within_tolerance or waived)
    return Finding(comparison, "Passed" if passed else "Open", harm, safety)


def _harm(estimate: Estimate, by_kind: Estimate | None, scale: float) -> float:
    limits = estimate.definition.limits
    whole = log_harm(estimate, limits, scale)
    if not by_kind:
        return whole
    alike = log_harm(by_kind, limits, scale)
    # The limit is on the mean, which a rise in a cheap kind hardly moves.
    if by_kind.is_within(limits.tolerance * scale):
        alike = min(alike, 0)
    return log_weighted_mean([(_BET_ON_KINDS, alike), (1 - _BET_ON_KINDS, whole)])


def _carry_over(finding: Finding, cleared: Sequence[ClearedGuard]) -> Finding:
    comparison = finding.comparison
    if finding.state != "Open" or not any(_covers(guard, comparison) for guard in cleared):
        return finding
    estimate = comparison.estimate
    if can_show_harm(estimate):
        hinted = (finding.log_harm or 0) >= HARM_HINTED
    else:
        # Too few tasks for a test, which is no reason to overlook what they show.
        hinted = not estimate.is_within(comparison.limits.guard * comparison.scale)
    return finding if hinted else replace(finding, state="Passed", carried_over=True)


def _covers(cleared: ClearedGuard, comparison: Comparison) -> bool:
    """Whether it is this metric's guard, and the guard has not been tightened since."""
    if cleared.metric != comparison.metric:
        return False
    guard, shape = comparison.limits.guard, comparison.estimate.definition.shape
    # A metric of the user's own may since have been given another type, or the other direction.
    if cleared.shape not in (None, shape) or (guard < 1) != (cleared.guard < 1):
        return False
    return guard <= cleared.guard if comparison.limits.is_floor else guard >= cleared.guard


def _is_decided(findings: Sequence[Finding]) -> bool:
    return any_failed(findings) or all_passed(findings)
