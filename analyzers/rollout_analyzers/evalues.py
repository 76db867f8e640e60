"""E-values, as natural logarithms: evidence that may be looked at as often as one likes.

If a claim is true, the e-value against it ever reaches 20 with a chance of at most 1 in 20. That
is exact for context use and for the floor. The ratio tests estimate stable's rate and the spread,
so for them it is approximate, and checked by simulation.
"""

import math
from collections.abc import Iterable, Sequence

from rollout_analyzers.estimates import Estimate
from rollout_analyzers.likelihood import binomial, log_likelihood
from rollout_api.metrics import Limits, Metric

SHOWN = math.log(20)
# Any of five comparisons can roll back, so they share the 5% risk. To pass, all must: no sharing.
COMPARISONS = 5
HARM_SHOWN = SHOWN + math.log(COMPARISONS)

_HARM_WEIGHTS = (0.15, 0.35, 0.25, 0.15, 0.10)
_SAFETY_WEIGHTS = (0.7, 0.3)
_FLOOR = 0.02
_ESCALATION_FLOOR = 0.04
_RULE_FLOOR = 0.01
# The context use of a healthy agent, as a share of the tolerance.
_HEALTHY_CONTEXT = 0.60 / 0.85

# The fewest observations of canary and stable on which the approximations hold.
_MIN_FOR_RATES = (3, 10)
_MIN_FOR_MEANS = (10, 20)
_MIN_FOR_SAFETY = (50, 50)


def log_harm(estimate: Estimate, limits: Limits, scale: float = 1) -> float:
    """The evidence that the canary is past the tolerance, in the direction of the guard."""
    tolerance, guard = limits.tolerance, limits.guard
    if estimate.is_absolute:
        shares = (tolerance + min((guard - tolerance) / 2, 0.05), guard, guard + 0.8 * (1 - guard))
        return _log_mixture(estimate, tolerance, ((1 / 3, share) for share in shares))
    if not can_show_harm(estimate):
        return 0
    ratios = (scale * tolerance * factor for factor in _harm_factors(limits))
    bets = zip(_HARM_WEIGHTS, ratios, strict=True)
    return _log_mixture(estimate, scale * tolerance, bets, estimate.clustering)


def can_show_harm(estimate: Estimate) -> bool:
    fewest = _MIN_FOR_RATES if estimate.is_rate else _MIN_FOR_MEANS
    return estimate.is_absolute or estimate.has_pairs(*fewest)


def log_safety(estimate: Estimate, limits: Limits, scale: float = 1) -> float:
    """The evidence that the canary is inside the guard."""
    if not estimate.is_absolute and not estimate.has_pairs(*_MIN_FOR_SAFETY):
        return 0
    healthy = limits.tolerance * _HEALTHY_CONTEXT if estimate.is_absolute else 1
    values = (scale * healthy, scale * limits.tolerance)
    bets = zip(_SAFETY_WEIGHTS, values, strict=True)
    return _log_mixture(estimate, scale * limits.guard, bets, estimate.cautious_clustering)


def log_rarity(estimate: Estimate, limits: Limits) -> float:
    """The evidence that the canary's rate is under a floor, where it is too low to matter.

    No ratio can be ruled out while neither track has events, so a flawless agent needs this.
    """
    # The floors go with a guard of 2x. One that accepts a fifth of that rise gets a fifth.
    if estimate.breaches:
        floor = _RULE_FLOOR * (limits.guard - 1)
    elif is_rare_event(estimate) and estimate.has_pairs(*_MIN_FOR_SAFETY):
        floor = _ESCALATION_FLOOR if estimate.metric == Metric.ESCALATION_RATE else _FLOOR
        floor *= min(limits.guard - 1, 1)
    else:
        return -math.inf
    evidence = binomial(estimate.canary, floor / 4) - binomial(estimate.canary, floor)
    return evidence / estimate.cautious_clustering


def is_rare_event(estimate: Estimate) -> bool:
    """A rate of something that should not happen."""
    return estimate.is_rate and not estimate.definition.limits.is_floor


def _harm_factors(limits: Limits) -> list[float]:
    """Multiples of the tolerance to bet on: (guard / tolerance) to the power 0.5, 1, 2, 4 and 8.

    The ends are held in place for extreme limits. Otherwise a far guard would leave no bet that
    wins on moderate harm, and a near one none that wins quickly on an outage.
    """
    gap = math.log(limits.guard) - math.log(limits.tolerance)
    step = min(max(abs(gap), 1e-6), math.log(2))
    nearest, farthest = step / 2, max(8 * step, 0.4)
    distances = (nearest * (farthest / nearest) ** (rung / 4) for rung in range(5))
    return [math.exp(math.copysign(distance, gap)) for distance in distances]


def _log_mixture(
    estimate: Estimate, claim: float, bets: Iterable[tuple[float, float]], clustering: float = 1
) -> float:
    """The weighted mean of each bet's likelihood over the claim's."""
    likelihood = log_likelihood(estimate)
    against = likelihood(claim)
    return log_weighted_mean(
        [(weight, (likelihood(value) - against) / clustering) for weight, value in bets]
    )


def log_weighted_mean(terms: Sequence[tuple[float, float]]) -> float:
    """Of weights and logarithms. A weighted mean of e-values is an e-value."""
    top = max(term for _, term in terms)
    return top + math.log(math.fsum(weight * math.exp(term - top) for weight, term in terms))
