"""A stage's observations, split into numbered cells: by time, by sticky key or by kind of task."""

import json
from collections.abc import Iterable
from operator import add
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from rollout_api.model import Stored

Cell = tuple[float, float, float, float, float, float]
"""Stable's count, total and squares, then the canary's."""

Cells = dict[str, dict[int, Cell]]


def _from_text(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def _short(number: float) -> float:
    return float(f"{number:.10g}") if number % 1 else int(number)


def _to_text(cells: Cells) -> str:
    short = {
        metric: {number: [_short(n) for n in cell] for number, cell in row.items()}
        for metric, row in cells.items()
    }
    return json.dumps(short, separators=(",", ":"), sort_keys=True)


class Breakdown(Stored):
    level: int = 0
    """How many times neighbouring cells have been pooled in pairs, to keep their number bounded."""
    # As text, or `kubectl describe` would spend a line on each of a thousand numbers.
    cells: Annotated[
        Cells,
        BeforeValidator(_from_text),
        PlainSerializer(_to_text, return_type=str, when_used="json"),
        WithJsonSchema({"type": "string"}),
    ] = Field(default_factory=dict)
    """JSON. By metric, then by cell: stable's count, total and squares, then the canary's."""

    def numbers(self) -> set[int]:
        return set().union(*self.cells.values())

    def at_level(self, level: int) -> "Breakdown":
        if level <= self.level:
            return self
        shift = level - self.level
        cells = {
            metric: _pooled({}, ((number >> shift, cell) for number, cell in row.items()))
            for metric, row in self.cells.items()
        }
        return Breakdown.model_construct(level=level, cells=cells)

    def __add__(self, other: "Breakdown") -> "Breakdown":
        level = max(self.level, other.level)
        cells = dict(self.at_level(level).cells)
        shift = level - other.level
        for metric, row in other.cells.items():
            added = ((number >> shift, cell) for number, cell in row.items())
            cells[metric] = _pooled(dict(cells.get(metric, ())), added)
        return Breakdown.model_construct(level=level, cells=cells)


def _pooled(row: dict[int, Cell], cells: Iterable[tuple[int, Cell]]) -> dict[int, Cell]:
    for number, cell in cells:
        row[number] = add_cells(row[number], cell) if number in row else cell
    return row


def add_cells(first: Cell, second: Cell) -> Cell:
    return tuple(map(add, first, second))
