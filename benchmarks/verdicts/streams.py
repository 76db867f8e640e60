"""A seeded stream of tasks, each with what either track would make of it.

So every rule, whatever weights it sets, is tried on the same tasks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from benchmarks.verdicts.workloads import Change, Keys, Workload
from rollout_analyzers.staging import key_cell, kind_cell

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Seed = int | Sequence[int]

STABLE, CANARY = 0, 1
UNNAMED = -1

_BATCH_TASKS = 2000


@dataclass(frozen=True)
class Tasks:
    """One row a task. Times are seconds since the canary began."""

    arrives: Floats
    draw: Floats
    """From 0 to 100. The canary gets the task if its weight is above this."""
    key: Integers
    """The cell of the sticky key, or UNNAMED. `kind` is the same."""
    kind: Integers
    values: Floats
    """By task, track and metric, in the order of `Metric`. NaN is not reported."""
    finishes: Floats
    """By task and track, as is `shows`, which is when the result can be read."""
    shows: Floats

    def where(self, rows: Flags) -> "Tasks":
        return Tasks(*(getattr(self, field.name)[rows] for field in fields(self)))

    def followed_by(self, later: Sequence["Tasks"]) -> "Tasks":
        names = (field.name for field in fields(self))
        return Tasks(
            *(np.concatenate([getattr(part, n) for part in (self, *later)]) for n in names)
        )


@dataclass(frozen=True)
class _Owners:
    """One row a key."""

    draw: Floats
    cell: Integers
    cost: Floats
    failure: Floats


class _Stretches:
    """Random stretches of time, drawn as far ahead as they are asked for."""

    def __init__(
        self, chance: np.random.Generator, every: float, length: float, first: float | None = None
    ) -> None:
        self._chance, self._every, self._length = chance, 60 * every, 60 * length
        self._next = chance.uniform(0, 60 * first) if first else chance.exponential(self._every)
        self._drawn = [(-math.inf, -math.inf, 0.0)]

    def at(self, times: Floats) -> tuple[Flags, Floats, Floats]:
        """Whether each time is in one, when that ends, and its strength from 0 to 1."""
        last = times.max(initial=0)
        while self._next <= last:
            end = self._next + self._chance.exponential(self._length)
            self._drawn.append((self._next, end, self._chance.random()))
            self._next = end + self._chance.exponential(self._every)
        starts, ends, strengths = np.array(self._drawn).T
        latest = np.searchsorted(starts, times, side="right") - 1
        return times < ends[latest], ends[latest], strengths[latest]


class Stream:
    def __init__(self, workload: Workload, change: Change, rate: float, seed: Seed = 0) -> None:
        """`rate` is in tasks a minute, on both tracks together."""
        self.workload, self.change, self.rate = workload, change, rate
        self._chance = chance = np.random.default_rng(seed)
        # Stable is already at work when the canary begins.
        self._start = -60 * math.ceil(10 * workload.seconds / 60)
        self._minutes = math.ceil(_BATCH_TASKS / rate)
        self._batches: list[Tasks] = []
        self._recorded = np.array(workload.recorded)
        keys, spells, scrapes = workload.keys, workload.spells, workload.scrapes
        self._tenants = self._owners(keys, keys.tenants) if keys and keys.tenants else None
        self._phases = chance.random(2)
        self._spells, self._gaps = [], []
        if spells:
            timing = (spells.every_minutes, spells.minutes, spells.first_within_minutes)
            first, second = (_Stretches(own, *timing) for own in chance.spawn(2))
            self._spells = [first, first if spells.on == "both" else second]
        if scrapes and (every := scrapes.gap_every_minutes):
            self._gaps = [_Stretches(own, every, scrapes.gap_minutes) for own in chance.spawn(2)]

    def begins(self, number: int) -> float:
        """No task of this batch, or of a later one, arrives before this."""
        return self._start + 60 * self._minutes * number

    def batch(self, number: int) -> Tasks:
        while len(self._batches) <= number:
            self._batches.append(self._draw(self.begins(len(self._batches))))
        return self._batches[number]

    def _draw(self, start: float) -> Tasks:
        arrives, owners = self._arrivals(start)
        kind, chances, costs = self._natures(len(arrives), owners)
        luck = self._chance.random((3, len(arrives)))
        values = np.stack(
            [self._results(track, arrives, chances, costs, luck) for track in (STABLE, CANARY)], 1
        )
        finishes = arrives[:, None] + np.nan_to_num(values[:, :, 3], nan=self.workload.seconds)
        return Tasks(
            arrives, owners.draw, owners.cell, kind, values, finishes, self._shown(finishes)
        )

    def _arrivals(self, start: float) -> tuple[Floats, _Owners]:
        """With one row of owners for each task."""
        chance, keys = self._chance, self.workload.keys
        size = keys.conversation_tasks if keys and not keys.tenants else 1
        count = chance.poisson(self.rate * self._minutes / size)
        arrives = start + 60 * self._minutes * chance.random(count)
        if not keys:
            same = np.ones(count)
            return arrives, _Owners(100 * chance.random(count), np.full(count, UNNAMED), same, same)
        if owners := self._tenants:
            shares = 1 / np.arange(1, len(owners.draw) + 1)
            of = chance.choice(len(shares), count, p=shares / shares.sum())
        else:
            owners = self._owners(keys, count)
            of = np.repeat(np.arange(count), chance.geometric(1 / size, count))
            waited = np.cumsum(chance.exponential(keys.turn_seconds, len(of)))
            arrives = arrives[of] + waited - waited[np.searchsorted(of, of)]
        return arrives, _Owners(*(getattr(owners, field.name)[of] for field in fields(owners)))

    def _owners(self, keys: Keys, count: int) -> _Owners:
        chance = self._chance
        return _Owners(
            draw=100 * chance.random(count),
            cell=np.array([key_cell(str(name)) for name in chance.integers(2**62, size=count)]),
            cost=_lognormal(chance.standard_normal(count), keys.cost_spread),
            failure=chance.gamma(keys.failure_shape, 1 / keys.failure_shape, count),
        )

    def _natures(self, count: int, owners: _Owners) -> tuple[Integers, Floats, Floats]:
        """Each task's kind, chances of the three outcomes, and seconds and tokens, on stable."""
        chance, load = self._chance, self.workload
        kind = np.full(count, UNNAMED)
        if load.recorded:
            rows = self._recorded[chance.integers(len(self._recorded), size=count)].T
            return kind, rows[:3], rows[3:]
        first, second = chance.standard_normal((2, count))
        second = load.correlation * first + math.sqrt(1 - load.correlation**2) * second
        costs = owners.cost * np.array(
            [
                load.seconds * _lognormal(first, load.duration_spread),
                load.tokens * _lognormal(second, load.token_spread),
            ]
        )
        if load.kinds:
            shares, multiples = np.array(load.kinds).T
            of = chance.choice(len(shares), count, p=shares)
            costs *= multiples[of]
            if load.names_kinds:
                kind = np.array([kind_cell(f"kind-{n}") for n in range(len(shares))])[of]
        usual = np.outer([1 - load.completed, load.errored, load.escalated], owners.failure)
        return kind, np.array([np.maximum(1 - usual[0], 0), usual[1], usual[2]]), costs

    def _results(
        self, track: int, arrives: Floats, chances: Floats, costs: Floats, luck: Floats
    ) -> Floats:
        load, change = self.workload, self.change if track == CANARY else Change()
        errors = chances[1] * change.errors + change.added_errors
        if track == CANARY and load.minute_correlation:
            errors = errors * self._luck_of_the_minute(arrives)
        escalations = chances[2] * change.escalation
        completions = chances[0] * change.completion
        if change.completion == 1:
            completions = completions - (errors - chances[1]) - (escalations - chances[2])
        errored = luck[0] < errors
        if load.spells:
            is_in, _, strength = self._spells[track].at(arrives)
            errored |= is_in & (luck[1] < np.interp(strength, (0, 1), load.spells.errors))
        escalated = ~errored & (luck[0] < errors + escalations)
        completed = ~errored & ~escalated & (luck[0] < errors + escalations + completions)
        seconds, tokens = costs * np.where(luck[2] < load.loops + change.loops, load.loop_cost, 1)
        if load.error_seconds is not None:
            seconds = np.where(errored, seconds * load.error_seconds / load.seconds, seconds)
        context = np.full(len(arrives), np.nan if load.recorded else change.context or load.context)
        spent = (seconds * change.duration, np.rint(tokens * change.tokens))
        return np.column_stack([completed, errored, escalated, *spent, context])

    def _luck_of_the_minute(self, arrives: Floats) -> Floats:
        mean, size = self.workload.errored, 1 / self.workload.minute_correlation - 1
        minutes, of = np.unique(arrives // 60, return_inverse=True)
        return self._chance.beta(mean * size, (1 - mean) * size, len(minutes))[of] / mean

    def _shown(self, finishes: Floats) -> Floats:
        """All of a track's pods are scraped together, which is the worst case."""
        if not (scrapes := self.workload.scrapes):
            return finishes
        ready = finishes.copy()
        for track, gaps in enumerate(self._gaps):
            is_in, ends, _ = gaps.at(finishes[:, track])
            ready[is_in, track] = ends[is_in]
        return (np.ceil(ready / scrapes.seconds - self._phases) + self._phases) * scrapes.seconds


def _lognormal(normal: Floats, spread: float) -> Floats:
    """With a mean of 1."""
    return np.exp(spread * normal - spread**2 / 2)
