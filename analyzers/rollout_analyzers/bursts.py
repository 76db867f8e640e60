"""Telling a fault from a burst by waiting, except where the harm is too gross to wait for."""

from collections.abc import Sequence
from datetime import timedelta

from rollout_analyzers.estimates import Estimate, mean
from rollout_api.evidence import Stage, Sums

_BURSTS_TO_OUTLAST = 5
# Gross: a rate that has gone this far from stable's towards the worst, or a mean this many times.
_GROSS_RATE = 0.6
_GROSS_MEAN = 5


def is_brief(stages: Sequence[Stage], burst: timedelta) -> bool:
    """All the evidence may be of one burst. Evidence that says nothing of time is not."""
    spans = [
        (min(numbers) << part.level, (max(numbers) + 1) << part.level)
        for stage in stages
        if (part := stage.by_time) and (numbers := part.numbers())
    ]
    seconds = sum(end - start for start, end in spans)
    return bool(spans) and seconds < _BURSTS_TO_OUTLAST * burst.total_seconds()


def is_gross(estimate: Estimate, stages: Sequence[Stage], burst: timedelta) -> bool:
    """By what the canary has reported of late."""
    canary, stable = mean(_of_late(estimate.metric, stages, burst)), mean(estimate.stable)
    if canary is None or stable is None:
        return False
    if estimate.definition.limits.is_floor:
        return canary < (1 - _GROSS_RATE) * stable
    if estimate.is_rate:
        return canary > stable + _GROSS_RATE * (1 - stable)
    return canary > _GROSS_MEAN * stable


def _of_late(metric: str, stages: Sequence[Stage], burst: timedelta) -> Sums:
    """The canary's last two bursts' worth, and at least three tasks."""
    count = total = seconds = 0.0
    for stage in reversed(stages):
        if not stage.by_time or not (row := stage.by_time.cells.get(metric)):
            continue
        latest, before = max(row), seconds
        for number in sorted(row, reverse=True):
            count, total = count + row[number][3], total + row[number][4]
            seconds = before + ((latest - number + 1) << stage.by_time.level)
            if count >= 3 and seconds >= 2 * burst.total_seconds():
                return Sums(count=count, total=total)
    return Sums(count=count, total=total)
