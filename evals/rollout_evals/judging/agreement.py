"""How well a judge agrees with labels, with 95% intervals."""

import math
from typing import Annotated

from pydantic import Field

from rollout_api.model import Stored

_Z = 1.959964
_Count = Annotated[int, Field(ge=0, le=10**9)]


class Figure(Stored):
    value: float
    low: float
    high: float


class Confusion(Stored):
    """The examples that the judge answered. A false pass is one that is labelled fail."""

    true_passes: _Count
    false_passes: _Count
    true_fails: _Count
    false_fails: _Count

    @property
    def labelled_pass(self) -> int:
        return self.true_passes + self.false_fails

    @property
    def labelled_fail(self) -> int:
        return self.true_fails + self.false_passes

    @property
    def total(self) -> int:
        return self.labelled_pass + self.labelled_fail

    @property
    def agreement(self) -> Figure | None:
        return wilson(self.true_passes + self.true_fails, self.total)

    @property
    def false_pass_rate(self) -> Figure | None:
        return wilson(self.false_passes, self.labelled_fail)

    @property
    def false_fail_rate(self) -> Figure | None:
        return wilson(self.false_fails, self.labelled_pass)

    @property
    def kappa(self) -> Figure | None:
        """Cohen's. With labels of one class it says nothing of the judge."""
        if not self.labelled_pass or not self.labelled_fail:
            return None
        cells = self.true_passes, self.false_passes, self.false_fails, self.true_fails
        value, _ = kappa_with_error(*cells)
        # The plain interval has no width at full agreement, and is too narrow near it.
        centre, error = kappa_with_error(*(cell + 0.5 for cell in cells))
        low, high = max(centre - _Z * error, -1), min(centre + _Z * error, 1)
        return Figure(value=value, low=min(low, value), high=max(high, value))


def wilson(events: int, trials: int) -> Figure | None:
    if not trials:
        return None
    centre = (events + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * math.sqrt(events * (trials - events) / trials + _Z**2 / 4) / (trials + _Z**2)
    low = centre - margin if events else 0
    return Figure(value=events / trials, low=low, high=centre + margin if events < trials else 1)


def kappa_with_error(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """Of the table [[a, b], [c, d]], with Fleiss, Cohen and Everitt's standard error."""
    # From the counts, so that a kappa of exactly 0.6 is not rounded to just under it.
    kappa = 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d))
    total = a + b + c + d
    a, b, c, d = a / total, b / total, c / total, d / total
    row, column = a + b, a + c
    chance = row * column + (1 - row) * (1 - column)
    spread = (
        a * (1 - (row + column) * (1 - kappa)) ** 2
        + d * (1 - (2 - row - column) * (1 - kappa)) ** 2
        + (1 - kappa) ** 2 * (b * (column + 1 - row) ** 2 + c * (1 - column + row) ** 2)
        - (kappa - chance * (1 - kappa)) ** 2
    )
    return kappa, math.sqrt(max(spread, 0) / total) / (1 - chance)
