"""Measured shares and means, with how sure they are."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rollout_evals.judging.agreement import wilson

_DEVIATIONS = 1.96


@dataclass(frozen=True)
class Figure:
    value: float
    least: float
    """The lower end of its 95% interval."""
    text: str


def share(flags: Sequence[bool]) -> Figure | None:
    """With Wilson's interval."""
    if not (found := wilson(sum(flags), len(flags))):
        return None
    text = f"{percent(found.value)}% ({percent(found.low)}-{percent(found.high)}; {len(flags):,})"
    return Figure(found.value, found.low, text)


def share_text(flags: Iterable[bool], least: float = 0, most: float = 1) -> str:
    figure = share(list(flags))
    assert figure
    return figure.text + ("" if least <= figure.value <= most else " **missed**")


def mean(values: Sequence[float]) -> Figure | None:
    if not values:
        return None
    value = statistics.fmean(values)
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.inf
    text = f"{amount(value)} ± {amount(error)} ({len(values):,})"
    return Figure(value, value - _DEVIATIONS * error, text)


def percent(fraction: float) -> str:
    return amount(100 * fraction)


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}".removesuffix(".0")
