"""The outlook of a canary that has some evidence already."""

import math
from dataclasses import replace
from datetime import timedelta

from rollout_analyzers import sequential
from rollout_analyzers.estimates import Estimate, mean
from rollout_analyzers.evalues import log_weighted_mean
from rollout_analyzers.findings import all_passed, any_failed, breaks_new_rule, enforced
from rollout_analyzers.forecasts.baseline import Baseline, measured, typical
from rollout_analyzers.forecasts.outlook import Outlook
from rollout_analyzers.forecasts.phrasing import roughly
from rollout_analyzers.forecasts.schedule import Position
from rollout_analyzers.likelihood import log_likelihood
from rollout_api.evidence import Stage, pooled
from rollout_api.metrics import MetricLimits
from rollout_api.spec import Analysis, Canary

# The odds, against its being unchanged, that a metric is at a power of its guard, or as it looks.
_LOG_HARMED = math.log(0.2)
_HARM_POWERS = (1, 1.4, 2, 3)
_LOG_AS_SEEN = math.log(0.03)
# Until this many bursts' time has passed, the design effect is mostly a guess that will fall.
_SETTLED_BURSTS = 30
_LASTING_CLUSTERING = 1.5
_FEWEST_TO_EXTEND = 10


def resumed(outlook: Outlook) -> Outlook | None:
    """With what `past` says of both tracks. None if more tasks are not what a verdict lacks."""
    analysis, past = outlook.canary.analysis, outlook.past
    served = timedelta(seconds=outlook.at.seconds)
    findings = sequential.examine(
        past, analysis.metrics, served, outlook.cleared, outlook.concurrent, analysis.burst
    )
    is_blocked = any(f.state == "MissingOnCanary" or breaks_new_rule(f) for f in enforced(findings))
    if any_failed(findings) or is_blocked:
        return None
    baseline = measured(past, analysis.metrics, outlook.baseline)
    is_settled = served >= _SETTLED_BURSTS * analysis.burst or any(s.by_key for s in past)
    estimates = [f.comparison.estimate for f in findings if f.comparison.metric in baseline]
    lasting = {
        estimate.metric: estimate.clustering
        for estimate in estimates
        if is_settled and estimate.clustering >= _LASTING_CLUSTERING
    }
    ratios = {
        e.metric: _likeliest_ratio(replace(e, clustering=lasting.get(e.metric, 1)), baseline)
        for e in estimates
    }
    return replace(outlook, baseline=baseline, ratios=ratios, clustering=lasting)


def _likeliest_ratio(estimate: Estimate, baseline: Baseline) -> float:
    """Most versions change nothing, so a difference is believed only once it is hard to doubt."""
    if not estimate.has_data or not (stable := baseline[estimate.metric].mean):
        return 1
    seen = estimate.ratio if estimate.ratio is not None else (mean(estimate.canary) or 0) / stable
    return seen if estimate.is_absolute else _best_explanation(estimate, max(seen, 0.01))


def _best_explanation(estimate: Estimate, seen: float) -> float:
    likelihood, limits = log_likelihood(estimate), estimate.definition.limits
    as_seen = _LOG_AS_SEEN + likelihood(seen)
    benign, ratio = max((likelihood(1), 1.0), (as_seen, seen))
    harms = {size: likelihood(size) for size in (limits.guard**power for power in _HARM_POWERS)}
    harm = log_weighted_mean([(1 / len(harms), value) for value in harms.values()])
    if _LOG_HARMED + harm <= benign:
        return ratio
    weights = {size: math.exp(value - harm) / len(harms) for size, value in harms.items()}
    return math.exp(sum(weight * math.log(size) for size, weight in weights.items()))


def tasks_to_go(stage: Stage, limits: MetricLimits, *, concurrent: bool = True) -> int | None:
    """For two samples that have no clock: how many more of the canary's an open verdict needs."""
    both, served = pooled([stage]), sequential.WAIVER_AFTER
    findings = sequential.examine([stage], limits, served, concurrent=concurrent)
    if min(both.canary.tasks, both.stable.tasks) < _FEWEST_TO_EXTEND or all_passed(findings):
        return None
    share = round(100 * both.canary.tasks / (both.canary.tasks + both.stable.tasks))
    canary = Canary(weights=(min(max(share, 1), 99),), analysis=Analysis(metrics=limits))
    one_an_hour, at = 1 / 3600, Position(served.total_seconds())
    outlook = resumed(
        Outlook(canary, one_an_hour, typical(limits), past=[stage], at=at, concurrent=concurrent)
    )
    return rounded_tasks(outlook.verdict().canary_tasks) if outlook else None


def rounded_tasks(tasks: float) -> int | None:
    return max(1, roughly(tasks)) if math.isfinite(tasks) else None
