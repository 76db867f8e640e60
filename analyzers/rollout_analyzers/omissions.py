"""Does the candidate leave out a measurement that the baseline reports?"""

import math
from collections.abc import Sequence

from rollout_api.evidence import Stage, Sums, pooled
from rollout_api.metrics import SHAPES, Definition, Metric

_SLIGHT = 0.05
_DEVIATIONS = 3


def is_omitted(shortfall: float, expected: float, variance: float) -> bool:
    """Whether most expected reports are absent, or more than a few and than chance explains."""
    explained = max(_SLIGHT * expected, _DEVIATIONS * math.sqrt(variance))
    return shortfall > min(expected / 2, explained)


def omitted_by_canary(definition: Definition, stages: Sequence[Stage]) -> str | None:
    """What the canary reports of this metric on too few tasks, in words."""
    metric = definition.name
    if metric in SHAPES and definition.shape != "Mean":
        return None
    stable, canary = (_sums(stages, track, metric) for track in ("stable", "canary"))
    # A gauge has no squares, and its count is not of tasks.
    if not canary.count or (definition.shape == "Mean" and not stable.squares):
        return None
    # A task that errors often reports nothing.
    accounted = canary.count + _sums(stages, "canary", Metric.ERROR_RATE).total
    before = Sums(count=sum(stage.stable.tasks for stage in stages), total=stable.count)
    after = Sums(count=sum(stage.canary.tasks for stage in stages), total=accounted)
    if _falls_short(before, after):
        return f"{metric} on many tasks"
    if metric != Metric.TOKEN_USAGE:
        return None
    whole = pooled(stage for stage in stages if stage.stable.token_parts)
    for part in whole.stable.token_parts or ():
        before, after = (
            Sums(count=side.of(metric).count, total=(side.token_parts or {}).get(part, 0))
            for side in (whole.stable, whole.canary)
        )
        if _falls_short(before, after):
            return f"{part}_tokens"
    return None


def variance_between(before: Sums, after: Sums) -> float:
    """Of the second sample's events less those that the first predicts, at equal rates."""
    rate = min(1, (before.total + after.total) / (before.count + after.count))
    return rate * (1 - rate) * after.count * (1 + after.count / before.count)


def _falls_short(before: Sums, after: Sums) -> bool:
    if not before.count or not after.count:
        return False
    expected = after.count * min(1, before.total / before.count)
    return is_omitted(expected - after.total, expected, variance_between(before, after))


def _sums(stages: Sequence[Stage], track: str, metric: str) -> Sums:
    return sum((getattr(stage, track).of(metric) for stage in stages), Sums())
