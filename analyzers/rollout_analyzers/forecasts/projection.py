"""The evidence that tasks yet to come will give, with a chosen amount of luck."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rollout_analyzers.forecasts.baseline import Baseline, Measure
from rollout_analyzers.forecasts.schedule import Span
from rollout_api.breakdown import Breakdown, Cell, Cells
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import Definition

Luck = Mapping[str, float]
"""By metric: how many standard errors worse than it is the canary will look."""

_MOST_WINDOWS = 48


@dataclass(frozen=True)
class Tracks:
    """What the two tracks are really like."""

    definitions: Sequence[Definition]
    baseline: Baseline
    ratios: Mapping[str, float] = field(default_factory=dict)
    """The canary over stable, where it is not 1."""
    clustering: Mapping[str, float] = field(default_factory=dict)
    """How many tasks count as one, where that is not 1."""


def project(tracks: Tracks, spans: Sequence[Span], luck: Luck, burst: float) -> list[Stage]:
    """A stage for each span. `burst` is in seconds."""
    spans = [span for span in spans if span.tasks > 0]
    information = sum(span.tasks * span.share * (1 - span.share) for span in spans)
    return [
        _stage(tracks, span, luck, information, _windows(tracks, span, spans, burst))
        for span in spans
    ]


def _windows(tracks: Tracks, span: Span, spans: Sequence[Span], burst: float) -> tuple[int, int]:
    """The level and number of a stage's time cells. Tasks that come singly need none."""
    if span.rate * span.share * burst < 1 and not tracks.clustering:
        return 0, 0
    width = max(burst, spans[-1].end / _MOST_WINDOWS, 1 / (span.rate * span.share))
    level = max(0, math.ceil(math.log2(width)))
    return level, max(1, round((span.end - span.begin) / 2**level))


def _stage(
    tracks: Tracks, span: Span, luck: Luck, information: float, windows: tuple[int, int]
) -> Stage:
    stable_tasks, canary_tasks = span.tasks * (1 - span.share), span.tasks * span.share
    stable: dict[str, Sums] = {}
    canary: dict[str, Sums] = {}
    by_time: Cells = {}
    by_kind: Cells = {}
    for definition in tracks.definitions:
        name = definition.name
        if not (measure := tracks.baseline.get(name)):
            continue
        clustering = tracks.clustering.get(name, 1)
        gap = luck.get(name, 0) * math.sqrt(clustering / (information * measure.reported))
        gap *= -1 if definition.limits.is_floor else 1
        # The smaller track has the larger part of the luck.
        before = _shifted(definition, measure, measure.mean, -gap * span.share)
        true_mean = measure.mean * tracks.ratios.get(name, 1)
        after = _shifted(definition, measure, true_mean, gap * (1 - span.share))
        stable[name] = _sums(definition, stable_tasks * measure.reported, before, measure.spread)
        canary[name] = _sums(definition, canary_tasks * measure.reported, after, measure.spread)
        if windows[1] and definition.shape != "Share":
            spread = measure.spread if definition.shape == "Mean" else 1 / max(after, 1e-9) - 1
            scatter = spread * clustering / (1 - span.share)
            by_time[name] = _by_time(stable[name], canary[name], windows[1], scatter)
        if measure.kinds:
            by_kind[name] = _by_kind(stable[name], canary[name], measure)
    return Stage(
        stable=Sample(tasks=math.ceil(stable_tasks), sums=stable),
        canary=Sample(tasks=math.ceil(canary_tasks), sums=canary),
        by_time=Breakdown.model_construct(level=windows[0], cells=by_time) if by_time else None,
        by_kind=Breakdown.model_construct(level=0, cells=by_kind) if by_kind else None,
    )


def _shifted(definition: Definition, measure: Measure, mean: float, deviations: float) -> float:
    """Moved by this many of one task's standard deviations, on a scale that keeps it in range."""
    if definition.shape == "Mean":
        return mean * math.exp(min(max(deviations * math.sqrt(measure.spread), -5), 5))
    if definition.shape == "Share" or not 0 < mean < 1:
        return min(mean, 1)
    return math.sin(min(max(math.asin(math.sqrt(mean)) + deviations / 2, 0), math.pi / 2)) ** 2


def _sums(definition: Definition, count: float, mean: float, spread: float) -> Sums:
    squares = count * mean**2 * (1 + spread) if definition.shape == "Mean" else 0
    return Sums(count=count, total=count * mean, squares=squares)


def _by_time(stable: Sums, canary: Sums, windows: int, spread: float) -> dict[int, Cell]:
    """Windows that differ as much as chance makes them. Even ones would look too good."""
    variance = max(spread, 1e-9) * windows / canary.count
    every = max(2, math.ceil(1 + variance))
    high, low = 1 + math.sqrt(variance * (every - 1)), 1 - math.sqrt(variance / (every - 1))
    weights = [low if number % every else high for number in range(windows)]
    unit = canary.total / sum(weights)
    even = (stable.count / windows, stable.total / windows, stable.squares / windows)
    count, squares = canary.count / windows, canary.squares / windows
    return {number: (*even, count, unit * w, squares) for number, w in enumerate(weights)}


def _by_kind(stable: Sums, canary: Sums, measure: Measure) -> dict[int, Cell]:
    def part(whole: Sums, share: float, size: float, spread: float) -> tuple[float, float, float]:
        count, mean = whole.count * share, whole.total / whole.count * size
        return count, count * mean, count * mean**2 * (1 + spread)

    return {
        number: (*part(stable, k.share, k.size, k.spread), *part(canary, k.share, k.size, k.spread))
        for number, k in enumerate(measure.kinds)
    }
