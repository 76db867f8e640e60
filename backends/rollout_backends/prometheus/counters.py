"""How much each counter rose in a window.

A rise belongs to the window that holds the sample which first shows it, so adjoining windows add
up exactly. `increase()` extrapolates instead, and `sum()` hides resets.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from rollout_backends.prometheus.promql import Selector
from rollout_backends.prometheus.samples import Key, Point, TimeSeries, Window, select
from rollout_backends.prometheus.tracks import TrackSelectors

# An exporter that adds up several processes' sums in another order can fall in the last digit.
_ROUNDING = 1e-9


class Increase(NamedTuple):
    series: TimeSeries
    amount: float


def increases(history: list[TimeSeries], track: TrackSelectors, window: Window) -> list[Increase]:
    processes: dict[Key, list[TimeSeries]] = defaultdict(list)
    for series in select(history, *track.counters):
        processes[series.key(without=track.labels_within_a_process)].append(series)
    found = []
    for counters in processes.values():
        # A small counter can be back at its old value by the next scrape, so a fall in any
        # counter of a process tells of a restart for all of them.
        restarts = {restart for series in counters for restart in _falls(series)}
        found += [Increase(s, math.fsum(_rises(s, restarts, window))) for s in counters]
    return found


def total(found: list[Increase], selector: Selector) -> float:
    return math.fsum(amount for series, amount in found if selector.matches(series.labels))


def _falls(series: TimeSeries) -> Iterator[Window]:
    for before, after in pairwise(series.points):
        if _fell(before, after):
            yield Window(before.time, after.time)


def _fell(before: Point, after: Point) -> bool:
    if before.value.is_integer() and after.value.is_integer():
        return after.value < before.value
    return after.value < before.value * (1 - _ROUNDING)


def _rises(series: TimeSeries, restarts: set[Window], window: Window) -> Iterator[float]:
    if window.holds(first := series.points[0]):
        yield first.value
    for before, after in pairwise(series.points):
        if window.holds(after):
            restarted = any(before.time <= start and end <= after.time for start, end in restarts)
            yield after.value if restarted else max(after.value - before.value, 0)
