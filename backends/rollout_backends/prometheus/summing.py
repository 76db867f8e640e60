"""A track's samples in a window, as the sums that analyzers take."""

import math
from collections import defaultdict

from rollout_api.evidence import Sample, Sums
from rollout_backends.errors import UnavailableError
from rollout_backends.prometheus.counters import Increase, increases, total
from rollout_backends.prometheus.promql import Selector
from rollout_backends.prometheus.samples import Key, TimeSeries, Window, select
from rollout_backends.prometheus.spread import sum_of_squares
from rollout_backends.prometheus.tracks import Histogram, TrackSelectors


def sample_of(history: list[TimeSeries], track: TrackSelectors, window: Window) -> Sample:
    found = increases(history, track, window)
    tasks = total(found, track.tasks)
    # Many clients export a counter only after its first event, so one that is absent is zero.
    sums = {m: Sums(count=tasks, total=total(found, events)) for m, events in track.events.items()}
    for metric, histogram in track.histograms.items():
        sums[metric] = Sums(
            count=total(found, histogram.count),
            total=total(found, histogram.total),
            squares=_squares(found, histogram),
        )
    for metric, gauge in track.gauges.items():
        values = [value for series in select(history, gauge) for value in series.values_in(window)]
        sums[metric] = Sums(count=len(values), total=math.fsum(values))
    parts = {part: round(total(found, counter)) for part, counter in track.token_parts.items()}
    return Sample(
        tasks=round(tasks),
        sums={m: s for m, s in sums.items() if s != Sums()},
        token_parts={part: n for part, n in parts.items() if n} or None,
    )


def _squares(found: list[Increase], histogram: Histogram) -> float:
    if histogram.squares:
        return total(found, histogram.squares)
    if not histogram.buckets:
        return 0
    # Each pod by itself, because two revisions or libraries may not share their bounds.
    counts, totals = _by_source(found, histogram.count), _by_source(found, histogram.total)
    buckets: dict[Key, dict[float, float]] = defaultdict(dict)
    for series, amount in found:
        if histogram.buckets.matches(series.labels):
            buckets[_source(series)][_upper_bound(series)] = amount
    return math.fsum(
        sum_of_squares(counts.get(source, 0), amount, buckets[source])
        for source, amount in totals.items()
    )


def _by_source(found: list[Increase], selector: Selector) -> dict[Key, float]:
    return {_source(series): amount for series, amount in found if selector.matches(series.labels)}


def _source(series: TimeSeries) -> Key:
    return series.key(without=("__name__", "le"))


def _upper_bound(bucket: TimeSeries) -> float:
    try:
        if not math.isnan(bound := float(bucket.labels.get("le", ""))):
            return bound
    except ValueError:
        pass
    raise UnavailableError(
        "BadData",
        f"{bucket.name} has a bucket whose label le is not a number. Fix what exports it.",
    )
