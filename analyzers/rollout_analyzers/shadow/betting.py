"""E-values from paired scores, as natural logarithms.

Each pair scores at least -1. If the mean score is not positive, the wealth of someone who bets a
fixed share on every pair ever reaches 20 with a chance of at most 1 in 20, however often one looks.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from rollout_analyzers.evalues import log_weighted_mean
from rollout_api.pair_tally import Table

Scores = Iterable[tuple[float, int]]
"""Each score, and how many pairs have it."""

# Weights and shares. The smallest shares win only slowly, but on the smallest differences.
_BETS = ((0.05, 0.005), (0.05, 0.02), (0.1, 0.05), (0.15, 0.1), (0.2, 0.2), (0.2, 0.4), (0.25, 0.8))


def log_wealth(scores: Scores, bets: Sequence[tuple[float, float]] = _BETS) -> float:
    counted = [(score, count) for score, count in scores if count]

    def wealth(share: float) -> float:
        if any(share * score <= -1 for score, _ in counted):
            return -math.inf
        return math.fsum(count * math.log1p(share * score) for score, count in counted)

    return log_weighted_mean([(weight, wealth(share)) for weight, share in bets])


def scored(table: Table, score: Callable[[int, int], float]) -> Scores:
    """`score` takes 1 or 0 for the baseline, then for the other."""
    cells = {(1, 1): table.both, (1, 0): table.lost, (0, 1): table.gained, (0, 0): table.neither}
    return [(score(*cell), count) for cell, count in cells.items()]


def log_below(table: Table, multiple: float) -> float:
    """The evidence that the other's rate is below this multiple, at most 1, of the baseline's."""
    return log_wealth(scored(table, lambda before, after: multiple * before - after))


def log_above(table: Table, multiple: float, less: float = 0) -> float:
    """The evidence that the other's rate is above this multiple of the baseline's, less some."""
    scale = max(multiple, 1)
    return log_wealth(
        scored(table, lambda before, after: (after - multiple * before + less) / scale)
    )


def log_past(table: Table, limit: float, *, is_floor: bool) -> float:
    """The evidence that the other's rate is on the wrong side of this multiple."""
    return log_below(table, limit) if is_floor else log_above(table, limit)


def log_inside(table: Table, guard: float, *, is_floor: bool) -> float:
    """The evidence that the other's rate is on the right side of this multiple."""
    if is_floor:
        return log_above(table, guard)
    # The best share for equal rates of rare events that the two sides have on different tasks.
    best = (guard - 1) / (2 * guard)
    # The large one wins sooner where the input causes the events, so that both sides have them.
    bets = ((0.9, 0.8 * best), (0.1, 0.7))
    return log_wealth(scored(table, lambda before, after: guard * before - after), bets)


def reaches(table: Table, multiple: float) -> bool:
    """Whether the other's rate so far is this multiple of the baseline's, rounding aside."""
    return table.after >= multiple * table.before * (1 - 1e-12)
