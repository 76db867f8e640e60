"""How well a claimed value of a metric explains what was observed, as a log-likelihood."""

import math
from collections.abc import Callable

from rollout_analyzers.estimates import Estimate, Pair
from rollout_api.evidence import Sums

LogLikelihood = Callable[[float], float]

_EDGE = 1e-12
# Without a floor, tasks that all cost the same would make any difference certain at once.
_MIN_DISPERSION = 0.01


def log_likelihood(estimate: Estimate) -> LogLikelihood:
    """A function of the ratio of canary to stable, or of the canary's mean if that is absolute."""
    if estimate.is_absolute:
        return lambda share: binomial(estimate.canary, share)
    if estimate.is_rate:
        return lambda ratio: sum(_of_rates(p, ratio) for p in estimate.pairs)
    dispersion = max(estimate.dispersion, _MIN_DISPERSION)
    pairs = [pair for pair in estimate.pairs if pair.canary.total or pair.stable.total]
    # Tracks that only ever report zero cost the same, though zeros have no ratio to say so.
    pairs = pairs or [Pair(_ones(canary), _ones(stable)) for canary, stable in estimate.pairs]
    return lambda ratio: sum(_of_means(pair, ratio) for pair in pairs) / dispersion


def binomial(sums: Sums, rate: float) -> float:
    rate = min(max(rate, _EDGE), 1 - _EDGE)
    events = _events(sums)
    return events * math.log(rate) + (sums.count - events) * math.log1p(-rate)


def _of_rates(pair: Pair, ratio: float) -> float:
    """The binomial likelihood at the stable rate that fits this ratio best."""
    canary, stable = pair
    canary_events, stable_events = _events(canary), _events(stable)
    left = ratio * (canary.count + stable_events)
    right = stable.count + canary_events
    # The quadratic's discriminant, in a form that does not cancel when both rates are near 1.
    others = (canary.count - canary_events) * (stable.count - stable_events)
    root = math.sqrt((left - right) ** 2 + 4 * ratio * others)
    rate = 2 * (canary_events + stable_events) / (left + right + root)
    return binomial(canary, ratio * rate) + binomial(stable, rate)


def _of_means(pair: Pair, ratio: float) -> float:
    """The gamma quasi-likelihood, which needs no more of a distribution than its spread."""
    canary, stable = pair
    share = canary.total / (canary.total + stable.total)
    pooled = math.log(share / ratio + (1 - share))
    return -canary.count * math.log(ratio) - (canary.count + stable.count) * pooled


def _events(sums: Sums) -> float:
    """A scrape can catch one counter a step ahead of another."""
    return min(sums.total, sums.count)


def _ones(sums: Sums) -> Sums:
    return Sums(count=sums.count, total=sums.count)
