"""Pairs by their place in the run and by sticky key, to tell one piece of luck from many."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from rollout_analyzers.outages import without_outages
from rollout_analyzers.shadow.betting import scored
from rollout_analyzers.staging import key_cell
from rollout_api.breakdown import Breakdown, Cell
from rollout_api.evidence import Stage
from rollout_api.metrics import Metric
from rollout_api.pair_tally import Counts, PairTally, Strata, Table

_MOST_BLOCKS = 64

_Rows = dict[str, dict[int, list[int]]]


class StrataBuilder:
    def __init__(self, start: Strata, dropped: Iterable[str]) -> None:
        self._level = start.level
        self._blocks, self._keys = _rows(start.blocks, 0), _rows(start.keys, 0)
        for name in dropped:
            self._blocks.pop(name, None)
            self._keys.pop(name, None)

    def add(self, indices: Mapping[str, int], position: int, key: str | None) -> None:
        """By name, the index into `Counts` that one pair adds to."""
        block = position >> self._level
        for name, index in indices.items():
            self._blocks[name][block][index] += 1
        if key is not None:
            cell = key_cell(key)
            for name, index in indices.items():
                self._keys[name][cell][index] += 1
        while len(self._blocks[Metric.ERROR_RATE]) > _MOST_BLOCKS:
            self._blocks, self._level = _rows(self._blocks, 1), self._level + 1

    def build(self) -> Strata:
        return Strata.model_validate(
            {"level": self._level, "blocks": self._blocks, "keys": self._keys}
        )


def _rows(rows: Mapping[str, Mapping[int, Iterable[int]]], shift: int) -> _Rows:
    pooled: _Rows = defaultdict(lambda: defaultdict(lambda: [0, 0, 0, 0]))
    for name, row in rows.items():
        for number, counts in row.items():
            cell = pooled[name][number >> shift]
            for index, count in enumerate(counts):
                cell[index] += count
    return pooled


def table_of(cells: Iterable[Counts]) -> Table:
    neither, gained, lost, both = map(sum, zip((0, 0, 0, 0), *cells, strict=True))
    return Table(both=both, lost=lost, gained=gained, neither=neither)


def blocks_of(tally: PairTally, name: str) -> dict[int, Counts]:
    return tally.strata.blocks.get(name, {})


def calm_blocks(tally: PairTally) -> list[int]:
    """In order, all but those in which an outage took the baseline.

    The shadow may have been at other tasks by then, so its own errors have no say in this.
    """
    row: dict[int, Cell] = {
        number: (sum(counts), counts[2] + counts[3], 0) * 2
        for number, counts in blocks_of(tally, Metric.ERROR_RATE).items()
    }
    by_time = Breakdown.model_construct(cells={Metric.ERROR_RATE: row})
    calm = without_outages([Stage(by_time=by_time)])[0].by_time
    return sorted(calm.numbers()) if calm else []


def design_effect(
    tally: PairTally, name: str, multiple: float = 1, blocks: Iterable[int] | None = None
) -> float:
    """How many pairs count as one, in a test of whether the shadow has this multiple of events."""

    def score(before: int, after: int) -> float:
        return after - multiple * before

    row = blocks_of(tally, name)
    by_block = row.values() if blocks is None else [row[n] for n in blocks if n in row]
    by_key = tally.strata.keys.get(name, {}).values()
    return max(1, _excess_variance(by_block, score), _excess_variance(by_key, score))


def _excess_variance(cells: Iterable[Counts], score: Callable[[int, int], float]) -> float:
    """Of the cells' scores, over what independent pairs would give."""
    cells = sorted(cells)
    if len(cells) < 2:
        return 1
    whole = table_of(cells)
    centre = sum(value * n for value, n in scored(whole, score)) / whole.pairs
    independent = sum((value - centre) ** 2 * n for value, n in scored(whole, score))
    if independent < 1e-9:
        return 1
    values = [score(before, after) - centre for before in (0, 1) for after in (0, 1)]
    # A big cell pulls the mean towards itself, which hides part of its residual.
    seen = sum(
        sum(value * n for value, n in zip(values, cell, strict=True)) ** 2
        / (1 - sum(cell) / whole.pairs)
        for cell in cells
    )
    # Less one standard error, so that independent pairs do not pay for the estimate's own noise.
    return seen / independent - math.sqrt(2 / (len(cells) - 1))
