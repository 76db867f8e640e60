"""Making a Stage, with its breakdowns, from the results of both tracks, and keeping it small."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, Protocol

from rollout_analyzers.samples import Measured, SampleBuilder, Totals, measures_of
from rollout_analyzers.violations.inspecting import UNINSPECTED, Inspection, RuleCountsBuilder
from rollout_api.breakdown import Breakdown, Cells
from rollout_api.evidence import Sample, Stage
from rollout_api.metrics import RULE_VIOLATIONS, Definition, Metric

KEY_CELLS = 32
# In `by_key`, beside the metrics: the tasks that the routers gave each track. No metric's name.
ROUTED = "-routed"

# Over all of an attempt's stages, which are at most 16. They bound the size of status.
_MOST_CELLS = {"by_time": 64, "by_key": 3 * KEY_CELLS, "by_kind": 64}
# Past this many kinds in one reading, `kind` is being used as an id, and is hashed to fewer.
_KIND_BITS = 12
_NONE: Totals = (0, 0, 0)


class Labelled(Measured, Protocol):
    @property
    def kind(self) -> str | None: ...
    @property
    def key(self) -> str | None: ...


def key_cell(key: str) -> int:
    """The router and the results must agree on it. It is unrelated to the hash that routes."""
    return _hash(key) % KEY_CELLS


@lru_cache(maxsize=1024)
def kind_cell(kind: str) -> int:
    return _hash(kind) >> (32 - _KIND_BITS)


def _hash(text: str) -> int:
    # Not a checksum, which spreads `tenant-1` to `tenant-32` so evenly that they look like many.
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=4).digest())


_Tracks = dict[str, SampleBuilder]


class StageBuilder:
    """The stage does not depend on the order of the results, or on how they are split up."""

    def __init__(self, custom: Sequence[Definition] = ()) -> None:
        def tracks() -> _Tracks:
            return {track: SampleBuilder(custom=custom) for track in ("stable", "canary")}

        self._custom = custom
        self._means = {Metric.TASK_DURATION, Metric.TOKEN_USAGE} | {
            own.name for own in custom if own.shape == "Mean"
        }
        self._whole = tracks()
        has_rules = any(own.rulebook for own in custom)
        self._rules = {track: RuleCountsBuilder() for track in self._whole if has_rules}
        self._by_time: dict[int, _Tracks] = defaultdict(tracks)
        self._by_key: dict[int, _Tracks] = defaultdict(tracks)
        self._by_kind: dict[int, _Tracks] = defaultdict(tracks)

    def add(
        self,
        track: Literal["stable", "canary"],
        result: Labelled,
        second: int | None = None,
        inspection: Inspection = UNINSPECTED,
    ) -> None:
        """`second` is when it was reported, counted from any moment that stays the same."""
        measures = measures_of(result, self._custom, inspection.violates)
        self._whole[track].add_measures(measures)
        if self._rules:
            self._rules[track].add(inspection)
        if second is not None:
            self._by_time[second][track].add_measures(measures)
        if result.key is not None:
            self._by_key[key_cell(result.key)][track].add_measures(measures)
        if result.kind is not None:
            self._by_kind[kind_cell(result.kind)][track].add_measures(measures)

    def build(self) -> Stage:
        return Stage(
            stable=self._sample("stable"),
            canary=self._sample("canary"),
            by_time=_breakdown(_totals(self._by_time)),
            by_key=_breakdown(_totals(self._by_key)),
            by_kind=_breakdown(_totals(self._by_kind), only=self._means),
        )

    def _sample(self, track: str) -> Sample:
        sample, rules = self._whole[track].build(), self._rules.get(track)
        return sample.model_copy(update={"rules": rules.build()}) if rules else sample


def only_violations(stage: Stage) -> Stage:
    """For a stage whose tasks and other metrics come from another source."""

    def of_rules(sample: Sample) -> Sample:
        sums = {name: its for name, its in sample.sums.items() if name == RULE_VIOLATIONS}
        return Sample(sums=sums, rules=sample.rules)

    def row(part: Breakdown | None) -> Breakdown | None:
        cells = part.cells.get(RULE_VIOLATIONS) if part else None
        return Breakdown.model_construct(cells={RULE_VIOLATIONS: cells}) if cells else None

    return Stage(
        stable=of_rules(stage.stable),
        canary=of_rules(stage.canary),
        by_time=row(stage.by_time),
        by_key=row(stage.by_key),
    )


_Cell = tuple[int, dict[str, Totals], dict[str, Totals]]


def _totals(cells: Mapping[int, _Tracks]) -> Iterator[_Cell]:
    for number, tracks in cells.items():
        yield number, tracks["stable"].totals(), tracks["canary"].totals()


def _breakdown(totals: Iterable[_Cell], only: set[str] | None = None) -> Breakdown | None:
    cells: Cells = defaultdict(dict)
    for number, stable, canary in totals:
        for metric in stable | canary:
            if metric != Metric.CONTEXT_UTILIZATION and (only is None or metric in only):
                cells[metric][number] = stable.get(metric, _NONE) + canary.get(metric, _NONE)
    return Breakdown.model_construct(cells=dict(cells)) if cells else None


def at_second(stage: Stage, second: int) -> Stage:
    """For a source that has only sums: all of them count as reported in this second."""

    def totals(sample: Sample) -> dict[str, Totals]:
        return {metric: (s.count, s.total, s.squares) for metric, s in sample.sums.items()}

    by_time = _breakdown([(second, totals(stage.stable), totals(stage.canary))])
    return stage.model_copy(update={"by_time": by_time})


def routed_keys(stable: Mapping[int, int], canary: Mapping[int, int]) -> Stage:
    """The routers' counts by `key_cell`. They show how few keys there are, whatever the source."""
    row = {n: (stable.get(n, 0), 0, 0, canary.get(n, 0), 0, 0) for n in {*stable, *canary}}
    return Stage(by_key=Breakdown(cells={ROUTED: row}) if row else None)


def compacted(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """With neighbouring cells pooled until there are few enough, in all the stages alike."""
    changes: list[dict[str, Breakdown]] = [{} for _ in stages]
    for field, most in _MOST_CELLS.items():
        parts: dict[int, Breakdown] = {
            at: part for at, stage in enumerate(stages) if (part := getattr(stage, field))
        }
        level = max((part.level for part in parts.values()), default=0)
        numbers = [(part.numbers(), part.level) for part in parts.values()]
        most = max(most, 2 * len(parts))
        while sum(len({n >> (level - own) for n in cells}) for cells, own in numbers) > most:
            level += 1
        for at, part in parts.items():
            if part.level < level:
                changes[at][field] = part.at_level(level)
    return tuple(
        stage.model_copy(update=change) if change else stage
        for stage, change in zip(stages, changes, strict=True)
    )
