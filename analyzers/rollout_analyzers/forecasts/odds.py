"""The chance of a verdict, from how much bad luck each metric can take before its state changes.

Metrics are all but independent, so one call of an analyzer narrows the search for all of them.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from statistics import NormalDist

from rollout_analyzers.forecasts.projection import Luck

Holding = Callable[[Luck], Collection[str]]
"""The metrics of which something holds that bad luck would end."""

# Evidence is looked at all the time, and so gets a good moment sooner than at one fixed look.
# In standard errors, and checked by simulation.
LOOKING_OFTEN = 0.25

_WIDEST_LUCK = 3.2
_LUCK_BISECTIONS = 6
_PRECISION = 1.04
_NORMAL = NormalDist()


def chances(holding: Holding, metrics: Collection[str], slack: float = 0) -> dict[str, float]:
    """For each metric, that it holds. `slack` is good luck that can be counted on."""
    *_, (low, high) = _narrowing(holding, metrics, slack)
    return {metric: (low[metric] + high[metric]) / 2 for metric in metrics}


def all_hold(
    holding: Holding,
    metrics: Collection[str],
    confidence: float,
    slack: float,
    excused: Mapping[str, float],
) -> bool:
    """Whether that is at least so likely. `excused` is the chance that a metric need not hold."""

    def joint(each: Mapping[str, float]) -> float:
        return math.prod(p + (1 - p) * excused.get(metric, 0) for metric, p in each.items())

    least = most = 0.0
    for low, high in _narrowing(holding, metrics, slack):
        least, most = joint(low), joint(high)
        if not least < confidence <= most:
            break
    return least + most >= 2 * confidence


def _narrowing(
    holding: Holding, metrics: Collection[str], slack: float
) -> Iterator[tuple[dict[str, float], dict[str, float]]]:
    """Ever closer bounds on each metric's chance."""
    low, high = dict.fromkeys(metrics, 0.0), dict.fromkeys(metrics, 1.0)
    luck, stride = dict.fromkeys(metrics, 0.0), _WIDEST_LUCK
    for _ in range(_LUCK_BISECTIONS):
        held, stride = holding({m: z - slack for m, z in luck.items()}), stride / 2
        for metric in metrics:
            (low if metric in held else high)[metric] = _NORMAL.cdf(luck[metric])
            luck[metric] += stride if metric in held else -stride
        yield low, high


def least(suffices: Callable[[float], bool], low: float, high: float) -> float:
    """The smallest value that suffices, roughly, or infinity if `high` does not."""
    top = high
    while high / low > _PRECISION:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high if high < top or suffices(top) else math.inf
