"""How many tasks count as one, because they come in bursts or share a sticky key.

A sick pod's minute of errors, or one customer's hard tickets, is one piece of bad luck and not
fifty. Evidence is divided by this design effect. It starts from a cautious guess, which what the
tasks show then replaces.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import pairwise

from rollout_analyzers.bursts import is_gross
from rollout_analyzers.estimates import Estimate, smoothed_rate, variance
from rollout_analyzers.staging import KEY_CELLS, ROUTED
from rollout_api.breakdown import Breakdown, Cell
from rollout_api.evidence import Stage, Sums

# The correlation between two tasks that is assumed at first, and the windows or keys it is worth.
IN_A_BURST = 0.05
_GUESS_WEIGHT_FOR_HARM = 1
_GUESS_WEIGHT_FOR_SAFETY = 5
_OF_A_KEY = {"Rate": 0.1, "Mean": 0.5}
_KEY_GUESS_WEIGHT = 2
# A canary that breaks in mid-run varies from window to window as no burst does. Without a bound,
# the worse it broke, the more it would be excused. This is a correlation times a number of bursts.
_WORST_BURST = 2
_ALWAYS_EXCUSABLE = 3


def with_clustering(estimate: Estimate, stages: Sequence[Stage], burst: timedelta) -> Estimate:
    if estimate.is_absolute or not estimate.has_data:
        return estimate
    bursts, of_keys = _bursts(estimate, stages, burst), _of_keys(estimate, stages)
    seen = bursts.effect(_GUESS_WEIGHT_FOR_HARM)
    excusable = _ALWAYS_EXCUSABLE + _WORST_BURST / IN_A_BURST * (bursts.guess - 1)
    if seen > bursts.guess and is_gross(estimate, stages, burst):
        excusable = bursts.guess
    return replace(
        estimate,
        clustering=max(1, min(seen, excusable), of_keys),
        # A canary that has been lucky with its bursts also looks steadier than it is.
        cautious_clustering=max(1, 2 * bursts.effect(_GUESS_WEIGHT_FOR_SAFETY) - 1, of_keys),
    )


@dataclass(frozen=True)
class _Bursts:
    guess: float = 1
    ratio: float = 1
    """How much more the windows vary than independent tasks would make them."""
    freedom: float = 0
    """About how many windows stand behind that, less one."""
    understated: float = 1
    """How many times over it understates bursts that are worse than the guess."""

    def effect(self, guess_weight: float) -> float:
        weight = guess_weight + self.freedom
        blend = (guess_weight * self.guess + self.freedom * self.ratio) / weight
        # Less one standard error, so that independent tasks do not pay for the estimate's noise.
        seen = blend - math.sqrt(2 * self.freedom) / weight
        return seen if seen <= self.guess else self.guess + (seen - self.guess) * self.understated


def _bursts(estimate: Estimate, stages: Sequence[Stage], burst: timedelta) -> _Bursts:
    """From how the difference between the tracks varies by window. What hits both cancels."""
    on_stable, on_canary = _variances(estimate)
    weights, differences, expected, guessed = [], [], [], 0.0
    for cell, burst_share in _windows(estimate.metric, stages, burst.total_seconds()):
        stable, stable_total, _, canary, canary_total, _ = cell
        weight = stable * canary / (stable + canary)
        weights.append(weight)
        differences.append(canary_total / canary - stable_total / stable)
        expected.append(weight**2 * (on_stable / stable + on_canary / canary))
        pairs = on_stable * (1 - 1 / stable) + on_canary * (1 - 1 / canary)
        guessed += weight**2 * IN_A_BURST * burst_share * pairs
    if not (independent := sum(expected)):
        return _Bursts()
    guess = 1 + guessed / independent
    freedom = 1 / sum((e / independent) ** 2 for e in expected) - 1
    if freedom < 0.1:
        return _Bursts(guess)
    centre = sum(w * d for w, d in zip(weights, differences, strict=True)) / sum(weights)
    residuals = [w * (d - centre) for w, d in zip(weights, differences, strict=True)]
    ratio = sum(r * r for r in residuals) / independent * (freedom + 1) / freedom
    # A burst of errors raises the canary's own variance too, against which it then looks small.
    hidden = max(1, on_canary / on_stable) if estimate.is_rate else 1
    return _Bursts(guess, ratio, freedom, hidden * _windows_a_burst(residuals))


def _windows_a_burst(residuals: Sequence[float]) -> float:
    """How much more a sum of windows varies because each is like the one before."""
    together = sum(first * second for first, second in pairwise(residuals))
    correlation = min(max(0, together / (sum(r * r for r in residuals) or 1)), 0.9)
    return (1 + correlation) / (1 - correlation)


def _windows(metric: str, stages: Sequence[Stage], seconds: float) -> Iterator[tuple[Cell, float]]:
    """Each window that holds both tracks, and the share of it that one burst would take."""
    level = max(0, math.ceil(math.log2(seconds)))
    for stage in stages:
        if stage.by_time and (row := stage.by_time.cells.get(metric)):
            own = Breakdown.model_construct(level=stage.by_time.level, cells={metric: row})
            wide = own.at_level(level)
            share = 2.0 ** (level - wide.level)
            cells = (cell for _, cell in sorted(wide.cells[metric].items()))
            yield from ((cell, share) for cell in cells if cell[0] and cell[3])


def _variances(estimate: Estimate) -> tuple[float, float]:
    """Of one task, on stable and on the canary."""
    of = _variance_of_rate if estimate.is_rate else variance
    return of(estimate.stable), of(estimate.canary)


def _variance_of_rate(sums: Sums) -> float:
    rate = smoothed_rate(sums)
    return rate * (1 - rate)


def _of_keys(estimate: Estimate, stages: Sequence[Stage]) -> float:
    """From how many tasks share a key, and how much alike those are."""
    keyed = [stage.by_key for stage in stages if stage.by_key]
    if not keyed:
        return 1
    level = max(part.level for part in keyed)
    keyed = [part.at_level(level) for part in keyed]
    cells = max(2, KEY_CELLS >> level)
    stable, canary = (_KeyedTrack(keyed, estimate.metric, at, cells) for at in (0, 3))
    correlation = _OF_A_KEY[estimate.definition.shape] * _KEY_GUESS_WEIGHT
    weight = float(_KEY_GUESS_WEIGHT)
    for track, spread in zip((stable, canary), _variances(estimate), strict=True):
        seen, worth = track.correlation(spread)
        correlation, weight = correlation + seen * worth, weight + worth
    correlation = min(1, max(0, correlation / weight))
    sizes = (
        stable.key_size(estimate.stable.count) * estimate.canary.count
        + canary.key_size(estimate.canary.count) * estimate.stable.count
    ) / (estimate.stable.count + estimate.canary.count)
    return 1 + correlation * (sizes - 1)


class _KeyedTrack:
    """One track's tasks by the hash of their key. A key lasts from stage to stage."""

    def __init__(self, keyed: Sequence[Breakdown], metric: str, at: int, cells: int) -> None:
        self._cells = cells
        self._routed: dict[int, float] = defaultdict(float)
        self._counts: dict[int, float] = defaultdict(float)
        self._residuals: dict[int, float] = defaultdict(float)
        for part in keyed:
            for number, cell in part.cells.get(ROUTED, {}).items():
                self._routed[number] += cell[at]
            row = part.cells.get(metric, {})
            if count := sum(cell[at] for cell in row.values()):
                mean = sum(cell[at + 1] for cell in row.values()) / count
                for number, cell in row.items():
                    self._counts[number] += cell[at]
                    self._residuals[number] += cell[at + 1] - cell[at] * mean

    def key_size(self, observations: float) -> float:
        """How many tasks have the key of a task picked at random. A task without one is alone."""
        counts = max(self._counts, self._routed, key=lambda c: sum(c.values()))
        keyed = sum(counts.values())
        return 1 + max(0, self._squared_sizes(counts) - keyed) / max(observations, keyed, 1)

    def correlation(self, spread: float) -> tuple[float, float]:
        """Between two tasks of one key, and about how many keys stand behind that figure."""
        count = sum(self._counts.values())
        pairs = self._squared_sizes(self._counts) - count
        if not spread or pairs <= count:
            return 0, 0
        squares = [n * n for n in self._counts.values()]
        # A big key pulls the mean towards itself, which hides part of its residual.
        seen = sum(
            self._residuals[number] ** 2 / max(1 - n / count, 1 / self._cells)
            for number, n in self._counts.items()
        )
        worth = sum(squares) ** 2 / sum(s * s for s in squares) - 1
        return (seen / spread - count) / pairs, worth

    def _squared_sizes(self, counts: dict[int, float]) -> float:
        """The sum over keys of size squared. Few and large keys fill the cells unevenly."""
        even = sum(counts.values()) ** 2 / self._cells
        return (sum(n * n for n in counts.values()) - even) * self._cells / (self._cells - 1)
