"""What is known about the tasks of each track. Every source gives this, and analyzers take it."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import TypeVar

from pydantic import Field

from rollout_api.breakdown import Breakdown
from rollout_api.model import Stored

DEFAULT_BURST = timedelta(minutes=1)

_Part = TypeVar("_Part", Breakdown, "RuleCounts")


class Sums(Stored):
    """One metric's observations. For a rate, `count` is the tasks and `total` the events."""

    count: float = 0
    """How many there are."""
    total: float = 0
    """Their sum."""
    squares: float = 0
    """The sum of squares, for a mean."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            count=self.count + other.count,
            total=self.total + other.total,
            squares=self.squares + other.squares,
        )


class RuleCounts(Stored):
    """What lies behind one track's `ruleViolations`."""

    records: int = 0
    """The result records that were read."""
    completed: int = 0
    """Those of completed tasks."""
    undecided: int = 0
    """Of these, the ones that lack a field which a rule needed."""
    broken: dict[str, int] = Field(default_factory=dict)
    """Tasks, by the place of the broken rule's name in sorted order, from 0."""
    lacking: dict[str, int] = Field(default_factory=dict)
    """Completed tasks, by the field that they lack and a rule reads."""

    def __add__(self, other: "RuleCounts") -> "RuleCounts":
        return RuleCounts(
            records=self.records + other.records,
            completed=self.completed + other.completed,
            undecided=self.undecided + other.undecided,
            broken=Counter(self.broken) + Counter(other.broken),
            lacking=Counter(self.lacking) + Counter(other.lacking),
        )


class Sample(Stored):
    """The tasks that one track finished in some period. Durations are in seconds."""

    tasks: int = 0
    """How many, counting first attempts only."""
    sums: dict[str, Sums] = Field(default_factory=dict)
    """A metric that the track does not report is absent, or has a count of zero."""
    token_parts: dict[str, int] | None = None
    """How many tasks reported `input` tokens, and how many `output` tokens."""
    rules: RuleCounts | None = None
    """Only where a suite's rules apply."""

    def of(self, metric: str) -> Sums:
        return self.sums.get(metric) or Sums()

    def __add__(self, other: "Sample") -> "Sample":
        sums = {m: self.of(m) + other.of(m) for m in self.sums | other.sums}
        parts = Counter(self.token_parts) + Counter(other.token_parts)
        return Sample(
            tasks=self.tasks + other.tasks,
            sums=sums,
            token_parts=dict(parts) or None,
            rules=_sum(self.rules, other.rules),
        )


class Stage(Stored):
    """Both tracks over a period in which the share of tasks stayed the same."""

    stable: Sample = Sample()
    """The tasks that stable finished. Durations are in seconds."""
    canary: Sample = Sample()
    """The tasks that the canary finished."""
    by_time: Breakdown | None = None
    """The same tasks by the second in which they were reported. It shows bursts and outages."""
    by_key: Breakdown | None = None
    """Those with a sticky key, by a hash of it. `-routed` holds the routers' counts."""
    by_kind: Breakdown | None = None
    """The means of those that name a kind, by a hash of it."""

    def __add__(self, other: "Stage") -> "Stage":
        return Stage(
            stable=self.stable + other.stable,
            canary=self.canary + other.canary,
            by_time=_sum(self.by_time, other.by_time),
            by_key=_sum(self.by_key, other.by_key),
            by_kind=_sum(self.by_kind, other.by_kind),
        )


def pooled(stages: Iterable[Stage]) -> Stage:
    """Each track's totals, without the breakdowns."""
    stable, canary = Sample(), Sample()
    for stage in stages:
        stable, canary = stable + stage.stable, canary + stage.canary
    return Stage(stable=stable, canary=canary)


def _sum(first: _Part | None, second: _Part | None) -> _Part | None:
    return first + second if first and second else first or second
