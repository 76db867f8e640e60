"""Measured shares and means, with how sure they are, and the Markdown tables that hold them."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_DEVIATIONS = 1.96


@dataclass(frozen=True)
class Figure:
    value: float
    least: float
    """The lower end of its 95% interval."""
    text: str


def share(flags: Sequence[bool]) -> Figure | None:
    """With Wilson's interval."""
    if not (runs := len(flags)):
        return None
    events, z = sum(flags), _DEVIATIONS
    reach = z * math.sqrt(events * (runs - events) / runs + z * z / 4)
    least, most = (max(0, events + z * z / 2 + side * reach) / (runs + z * z) for side in (-1, 1))
    text = f"{percent(events / runs)}% ({percent(least)}-{percent(most)}; {runs:,})"
    return Figure(events / runs, least, text)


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


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
