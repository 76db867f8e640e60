"""Is the shadow slower or costlier?

Work that was not done is cheap, so the typical task is taken from pairs with the same outcome. The
means, over all pairs, catch a few tasks that run away. Against a baseline that may be broken, both
are taken only from tasks that both sides completed: its failures cost nothing like the fix's.
"""

import math
from datetime import timedelta

from rollout_analyzers.comparisons import Basis, basis_of_costs
from rollout_analyzers.estimates import Estimate, mean
from rollout_analyzers.evalues import HARM_SHOWN, SHOWN, log_harm, log_weighted_mean
from rollout_analyzers.shadow.betting import Scores, log_wealth
from rollout_analyzers.shadow.checks import (
    baseline_name,
    check,
    completions,
    doubt_about,
    not_comparable,
    nothing_yet,
    unreported,
    weighed,
)
from rollout_analyzers.shadow.ratios import counted, median, merged
from rollout_analyzers.shadow.strata import design_effect
from rollout_analyzers.wording import format_count, format_multiple, format_value
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import Limits, Metric, MetricLimits
from rollout_api.pair_tally import Cost, PairTally, Ratios
from rollout_api.shadow_verdict import ShadowCheck


def cost(tally: PairTally, metric: Metric, limits: Limits, drift: float = 1) -> ShadowCheck:
    """`drift` is how much dearer the shadow may look through no fault of its own."""
    if unjudged := _unjudged(tally, metric):
        return unjudged
    groups, is_sound = _groups(tally, metric), _basis(tally) is Basis.PER_TASK
    ratios = merged(groups.completed, groups.alike) if is_sound else groups.completed
    if not ratios.bins:
        return check(metric, "Open", "has no task with the same outcome to compare yet")
    whole = all_pairs(groups) if is_sound else ratios
    means = _estimate(metric, whole.baseline, whole.shadow)
    typical_harm = log_wealth(_excess(ratios, limits.tolerance * drift, side=-1))
    harm = log_weighted_mean([(0.5, typical_harm), (0.5, log_harm(means, limits, drift))])
    safety = log_wealth((-score, n) for score, n in _excess(ratios, limits.guard, side=1))
    within = sum(score * n for score, n in _excess(ratios, limits.tolerance, side=0)) <= 0
    within = within and means.is_within(limits.tolerance)
    limit = f"limit {format_multiple(limits.tolerance)}x"
    if drift > 1 and not within:
        limit += f", and {limits.tolerance * drift:.3g}x to roll back runs that were not concurrent"
    tasks = format_count(int(whole.baseline.count), "task") + (
        "" if is_sound else " that both completed"
    )
    typical = f"median {median(ratios):.2f}x where outcomes agree"
    clustering = design_effect(tally, metric)
    return weighed(
        metric,
        f"{_means(tally, metric, whole)} over {tasks}, {typical} ({limit})",
        failed=harm >= HARM_SHOWN * clustering,
        passed=within and safety >= SHOWN * clustering,
        doubt=doubt_about(limits, within),
    )


def added_latency(tally: PairTally, most: timedelta) -> ShadowCheck:
    metric = Metric.TASK_DURATION
    if unjudged := _unjudged(tally, metric):
        return unjudged
    basis = _basis(tally)
    ratios = _timed(tally)
    if not ratios.bins:
        return nothing_yet(metric)
    added, limit = _added_ms(ratios), most / timedelta(milliseconds=1)
    may_fail = basis is not Basis.UNSETTLED or _added_ms(tally.duration.completed) > limit
    return weighed(
        metric,
        f"{_means(tally, metric, ratios)}: {added:+,.0f} ms (limit {limit:,.0f} ms)",
        failed=added > limit and may_fail,
        passed=added <= limit,
        doubt="but the candidate may be completing more tasks",
    )


def timed_pairs(tally: PairTally) -> int:
    """How many pairs stand behind the added latency."""
    return int(_timed(tally).baseline.count)


def unjudged_tokens(tally: PairTally) -> str:
    ratios = all_pairs(tally.tokens)
    if not ratios.bins:
        return ""
    return f"; Threshold does not judge tokenUsage: {_means(tally, Metric.TOKEN_USAGE, ratios)}"


def _timed(tally: PairTally) -> Ratios:
    is_repair = _basis(tally) is Basis.PER_COMPLETED_TASK
    return tally.duration.completed if is_repair else all_pairs(tally.duration)


def all_pairs(groups: Cost) -> Ratios:
    return merged(groups.completed, groups.alike, groups.different)


def _added_ms(ratios: Ratios) -> float:
    return round(1000 * ((mean(ratios.shadow) or 0) - (mean(ratios.baseline) or 0)), 3)


def _unjudged(tally: PairTally, metric: Metric) -> ShadowCheck | None:
    if absent := unreported(metric, tally):
        return absent
    if _basis(tally) is Basis.NOT_COMPARABLE:
        return not_comparable(metric, tally)
    if tally.reported[metric].both and not all_pairs(_groups(tally, metric)).bins:
        return check(metric, "NotReported", "is not comparable, because every task was replayed")
    return None


def _groups(tally: PairTally, metric: Metric) -> Cost:
    return tally.duration if metric is Metric.TASK_DURATION else tally.tokens


def _basis(tally: PairTally) -> Basis:
    return basis_of_costs(_estimate(Metric.COMPLETION_RATE, *completions(tally)))


def _estimate(metric: Metric, baseline: Sums, shadow: Sums) -> Estimate:
    stable, canary = (Sample(tasks=int(s.count), sums={metric: s}) for s in (baseline, shadow))
    return Estimate.of(MetricLimits().definition(metric), [Stage(stable=stable, canary=canary)])


def _excess(ratios: Ratios, limit: float, side: int) -> Scores:
    """From -1 to 1, and zero for a task that is on the limit."""
    return [
        (1 if math.isinf(ratio) else (ratio - limit) / (ratio + limit), count)
        for ratio, count in counted(ratios, side)
    ]


def _means(tally: PairTally, metric: Metric, ratios: Ratios) -> str:
    after, before = (format_value(metric, mean(s) or 0) for s in (ratios.shadow, ratios.baseline))
    return f"{after} against {before} on {baseline_name(tally)}"
