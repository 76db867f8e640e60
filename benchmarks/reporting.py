"""The Markdown that `make bench` prints."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.verdicts.figures import table


class Goal(NamedTuple):
    measure: str
    result: str
    baseline: str
    target: str
    is_met: bool


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"{title}\n\n{table(header, rows)}\n", flush=True)


def show_goals(title: str, goals: Iterable[Goal]) -> None:
    rows = ((*goal[:4], "met" if goal.is_met else "**missed**") for goal in goals)
    show(title, ("Measure", "Result", "Baseline", "Target", ""), rows)
