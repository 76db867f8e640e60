"""A stream's tasks, routed at a weight that can change, and read as the operator reads them."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from benchmarks.verdicts.streams import CANARY, STABLE, UNNAMED, Flags, Floats, Integers, Stream
from rollout_analyzers.staging import routed_keys
from rollout_api.breakdown import Breakdown
from rollout_api.candidate import Counts
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import SHAPES, Metric

METRICS = tuple(Metric)
_IS_MEAN = np.array([SHAPES[metric] == "Mean" for metric in METRICS])
_BROKEN_DOWN = [n for n, metric in enumerate(METRICS) if SHAPES[metric] != "Share"]
_MEANS = np.flatnonzero(_IS_MEAN).tolist()


@dataclass(frozen=True)
class Results:
    """One row a result, in the order in which they showed."""

    shows: Floats
    on_canary: Flags
    values: Floats
    key: Integers
    kind: Integers

    def part(self, rows: slice | Integers) -> "Results":
        return Results(*(column[rows] for column in vars(self).values()))

    def totals(self) -> Stage:
        """Without the breakdowns."""
        stable, canary = (_sample(self.values[on]) for on in (~self.on_canary, self.on_canary))
        return Stage(stable=stable, canary=canary)

    def _cells(self) -> Floats:
        """By result and metric, a `Cell`: stable's count, total and squares, then the canary's."""
        own, on_canary = np.stack(_terms(self.values), axis=2), self.on_canary[:, None, None]
        return np.concatenate([own * ~on_canary, own * on_canary], axis=2)

    def stage(self, seconds: Floats, time_level: int = 0, *, labelled: bool = True) -> Stage:
        """What StageBuilder makes. `time_level` spares making cells only to pool them."""
        if not len(self.shows):
            return Stage()
        sums, totals = self._cells(), self.totals()
        return Stage(
            stable=totals.stable,
            canary=totals.canary,
            by_time=_breakdown(seconds.astype(int) >> time_level, sums, _BROKEN_DOWN, time_level),
            by_key=_breakdown(self.key, sums, _BROKEN_DOWN) if labelled else None,
            by_kind=_breakdown(self.kind, sums, _MEANS) if labelled else None,
        )


def _terms(values: Floats) -> tuple[Flags, Floats, Floats]:
    """What each value adds to a count, a total and a sum of squares."""
    is_known = ~np.isnan(values)
    known = np.where(is_known, values, 0)
    return is_known, known, known * known * _IS_MEAN


def _sample(values: Floats) -> Sample:
    columns = (term.sum(axis=0).tolist() for term in _terms(values))
    sums: dict[str, Sums] = {
        metric: Sums(count=count, total=total, squares=squares)
        for metric, count, total, squares in zip(METRICS, *columns, strict=True)
        if count
    }
    tokens = sums.get(Metric.TOKEN_USAGE)
    parts = {"input": int(tokens.count)} if tokens else None
    return Sample(tasks=len(values), sums=sums, token_parts=parts)


def _breakdown(
    numbers: Integers, sums: Floats, metrics: list[int], level: int = 0
) -> Breakdown | None:
    if numbers[0] == UNNAMED:
        return None
    order = np.argsort(numbers, kind="stable")
    names, starts = np.unique(numbers[order], return_index=True)
    by_metric = np.add.reduceat(sums[order], starts).transpose(1, 0, 2).tolist()
    rows = {
        METRICS[metric]: {
            name: tuple(cell)
            for name, cell in zip(names.tolist(), by_metric[metric], strict=True)
            if cell[0] or cell[3]
        }
        for metric in metrics
    }
    return Breakdown.model_construct(level=level, cells={m: row for m, row in rows.items() if row})


@dataclass(frozen=True)
class Reading:
    results: Results
    routed: Counts
    keys: Stage | None
    """The routers' counts by key."""


class Fleet:
    def __init__(self, stream: Stream, weight: int) -> None:
        self.now = 0.0
        self._stream, self._weight, self._batches = stream, weight, 1
        self._tasks = stream.batch(0)
        self._on_canary = np.zeros(len(self._tasks.arrives), dtype=bool)
        self._route()
        self._load_until(0)

    def set_weight(self, weight: int) -> None:
        self._weight = weight
        self._route()

    def in_hand(self) -> int:
        return int(np.count_nonzero((self._tasks.arrives <= self.now) & (self.now < self._ends)))

    def when_canary_shows(self, results: int, at_latest: float) -> float:
        """When the canary will have shown this many more."""
        while True:
            at = self._canary_shows.searchsorted(self.now, side="right") + results - 1
            when = self._canary_shows[at] if at < len(self._canary_shows) else math.inf
            if (when := min(when, at_latest)) < self._stream.begins(self._batches):
                return float(when)
            self._load_until(self._stream.begins(self._batches))

    def read_until(self, end: float) -> Reading:
        self._load_until(end)
        window, self.now = (self.now, end), end
        results = self._results.part(slice(*self._results.shows.searchsorted(window, "right")))
        arrived = self._by_arrival[slice(*self._arrivals.searchsorted(window, side="right"))]
        on_canary = self._on_canary[arrived]
        canary, keys = int(on_canary.sum()), None
        if self._stream.workload.keys:
            cells = self._tasks.key[arrived]
            keys = routed_keys(*(Counter(cells[on].tolist()) for on in (~on_canary, on_canary)))
        return Reading(results, Counts(stable=len(arrived) - canary, canary=canary), keys)

    def _load_until(self, end: float) -> None:
        if end < self._stream.begins(self._batches):
            return
        unread = self._tasks.shows.max(axis=1) > self.now
        self._tasks, on_canary = self._tasks.where(unread), self._on_canary[unread]
        later = []
        while end >= self._stream.begins(self._batches):
            later.append(self._stream.batch(self._batches))
            self._batches += 1
        self._tasks = self._tasks.followed_by(later)
        self._on_canary = np.pad(on_canary, (0, len(self._tasks.arrives) - len(on_canary)))
        self._route()

    def _route(self) -> None:
        tasks = self._tasks
        is_ahead = tasks.arrives > self.now
        self._on_canary = np.where(is_ahead, tasks.draw < self._weight, self._on_canary)
        own = np.arange(len(is_ahead)), np.where(self._on_canary, CANARY, STABLE)
        self._ends, shows = tasks.finishes[own], tasks.shows[own]
        self._results = Results(shows, self._on_canary, tasks.values[own], tasks.key, tasks.kind)
        self._results = self._results.part(np.argsort(shows))
        self._canary_shows = self._results.shows[self._results.on_canary]
        self._by_arrival = np.argsort(tasks.arrives)
        self._arrivals = tasks.arrives[self._by_arrival]
