"""The Markdown that the benchmarks print."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Goal(NamedTuple):
    measure: str
    result: str
    baseline: str
    target: str
    is_met: bool


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"{title}\n\n{table(header, rows)}\n", flush=True)


def show_goals(title: str, goals: Iterable[Goal]) -> None:
    rows = ((*goal[:4], "met" if goal.is_met else "**missed**") for goal in goals)
    show(title, ("Measure", "Result", "Baseline", "Target", ""), rows)
