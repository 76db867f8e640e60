"""Comparing like with like. Most of a mixed workload's spread lies between its kinds of task."""

import math
from collections.abc import Sequence
from dataclasses import replace

from rollout_analyzers.estimates import Estimate, Pair, spread
from rollout_api.evidence import Stage, Sums

# Rarer kinds are compared together, because a kind's mean must be known before it helps.
_FEWEST = 3
# In standard deviations: the tracks' mixes of kinds differ by more than chance.
_UNLIKE = 3.5


def like_with_like(estimate: Estimate, stages: Sequence[Stage]) -> Estimate | None:
    """The same mean, compared within each kind. None where kinds are absent or cannot be used."""
    if estimate.definition.shape != "Mean" or not any(stage.by_kind for stage in stages):
        return None
    pairs: list[Pair] = []
    misfit, freedom = 0.0, 0
    for stage in stages:
        kinds = _kinds(stage, estimate.metric)
        if kinds:
            misfit, freedom = misfit + _misfit(kinds), freedom + len(kinds) - 1
            pairs += _pooling_the_rare(kinds)
    # A canary that sorts tasks differently has other tasks under the same name.
    if len(pairs) <= len(estimate.pairs) or _deviations(misfit, freedom) > _UNLIKE:
        return None
    within = max(_within([pair.canary for pair in pairs]), _within([pair.stable for pair in pairs]))
    return replace(estimate, pairs=tuple(pairs), dispersion=within)


def _kinds(stage: Stage, metric: str) -> list[Pair]:
    """With one more for the tasks that name no kind."""
    canary, stable = stage.canary.of(metric), stage.stable.of(metric)
    if not canary.count or not stable.count:
        return []
    row = stage.by_kind.cells.get(metric, {}) if stage.by_kind else {}
    cells: list[Sequence[float]] = [row[number] for number in sorted(row)]
    whole = (stable.count, stable.total, stable.squares, canary.count, canary.total, canary.squares)
    cells.append([value - sum(cell[n] for cell in cells) for n, value in enumerate(whole)])
    pairs = [Pair(_sums(*cell[3:]), _sums(*cell[:3])) for cell in cells]
    return [pair for pair in pairs if pair.canary.count or pair.stable.count]


def _sums(count: float, total: float, squares: float) -> Sums:
    return Sums(count=count, total=max(total, 0), squares=squares) if count >= 0.5 else Sums()


def _pooling_the_rare(kinds: Sequence[Pair]) -> list[Pair]:
    common, rare = [], Pair(Sums(), Sums())
    for pair in kinds:
        if min(pair.canary.count, pair.stable.count) >= _FEWEST:
            common.append(pair)
        else:
            rare = Pair(rare.canary + pair.canary, rare.stable + pair.stable)
    return [*common, rare] if rare.canary.count and rare.stable.count else common


def _misfit(kinds: Sequence[Pair]) -> float:
    """The G statistic for the canary having the same share of every kind."""
    canary, stable = (sum(side.count for side in sides) for sides in zip(*kinds, strict=True))
    return 2 * sum(
        side.count * math.log(side.count * (canary + stable) / (all_ * (c.count + s.count)))
        for c, s in kinds
        for side, all_ in ((c, canary), (s, stable))
        if side.count
    )


def _deviations(chi_square: float, freedom: int) -> float:
    """By Wilson and Hilferty's cube root."""
    variance = 2 / (9 * max(freedom, 1))
    return (math.cbrt(max(chi_square, 0) / max(freedom, 1)) - 1 + variance) / math.sqrt(variance)


def _within(groups: Sequence[Sums]) -> float:
    # A kind that costs nothing, such as a cache hit, has no ratio and adds no evidence.
    groups = [sums for sums in groups if sums.total]
    freedom = sum(sums.count - 1 for sums in groups)
    return sum(spread(sums) * (sums.count - 1) for sums in groups) / freedom if freedom else 0
