"""Roll back once a metric is shown to be past its tolerance; promote once no guard is in doubt."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from rollout_analyzers.bursts import is_brief, is_gross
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
from rollout_analyzers.findings import (
    Finding,
    all_passed,
    any_failed,
    breaks_new_rule,
    enforced,
    task_counts,
)
from rollout_analyzers.kinds import like_with_like
from rollout_analyzers.outages import without_outages
from rollout_analyzers.verdicts import build_verdict
from rollout_analyzers.violations.weighing import (
    log_harm_of_rule,
    log_still_spotless,
    with_each_rule,
)
from rollout_api.evidence import DEFAULT_BURST, Stage
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.shadow_verdict import ClearedGuard
from rollout_api.verdict import CheckState, Verdict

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
        harm_suspected=harm >= HARM_SUSPECTED or any(map(breaks_new_rule, enforced(findings))),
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
    if comparison.estimate.breaches:
        return _examine_rules(comparison, stages, served, shown)
    if state := comparison.unjudged_state:
        return Finding(comparison, state)
    estimate, scale = comparison.estimate, comparison.scale
    drift = DRIFT if comparison.metric == Metric.TASK_DURATION and not concurrent else 1
    by_kind = like_with_like(estimate, stages)
    harm = _harm(estimate, by_kind, scale * drift)
    return _weigh(comparison, harm, served, shown, by_kind)


def _examine_rules(
    comparison: Comparison, stages: Sequence[Stage], served: timedelta, shown: float
) -> Finding:
    estimate, breaches = comparison.estimate, comparison.estimate.breaches
    assert breaches
    whole = log_harm(estimate, comparison.limits)
    harm = with_each_rule(whole, breaches, partial(log_harm_of_rule, estimate, stages))
    finding = _weigh(comparison, harm, served, shown)
    if finding.state == "Failed":  # Harm on the tasks that can be decided stands.
        return finding
    safety = min(finding.log_safety or 0, log_still_spotless(estimate, breaches))
    passed = finding.state == "Passed" and safety >= SHOWN and harm < HARM_SUSPECTED
    state = comparison.unjudged_state or ("Passed" if passed else "Open")
    return Finding(comparison, state, harm, safety)


def _weigh(
    comparison: Comparison,
    harm: float,
    served: timedelta,
    shown: float,
    by_kind: Estimate | None = None,
) -> Finding:
    estimate, limits = comparison.estimate, comparison.limits
    # The floor stands in for a ratio that cannot be measured. It excuses none that can.
    rarity = log_rarity(estimate, limits) if harm < HARM_SUSPECTED else -math.inf
    safety = max(log_safety(estimate, limits, comparison.scale), rarity)
    if harm >= shown:
        state: CheckState = "Failed" if comparison.may_fail else "Open"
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
    if hinted or breaks_new_rule(finding):
        return finding
    return replace(finding, state="Passed", carried_over=True)


def _covers(cleared: ClearedGuard, comparison: Comparison) -> bool:
    """Whether it is this metric's guard, and the guard has not been tightened since."""
    rulebook = comparison.estimate.definition.rulebook
    if (cleared.metric, cleared.rules) != (comparison.metric, rulebook and rulebook.fingerprint):
        return False
    guard, shape = comparison.limits.guard, comparison.estimate.definition.shape
    # A metric of the user's own may since have been given another type, or the other direction.
    if cleared.shape not in (None, shape) or (guard < 1) != (cleared.guard < 1):
        return False
    return guard <= cleared.guard if comparison.limits.is_floor else guard >= cleared.guard


def _is_decided(findings: Sequence[Finding]) -> bool:
    return any_failed(findings) or all_passed(findings)
