"""A forecast's numbers in words, no more exact than they are."""

import math

from rollout_analyzers.wording import format_count

_SPANS = ((365 * 86_400, "year"), (86_400, "day"), (3600, "hour"), (60, "minute"))
_LONGEST_HOURS = 99_999


def roughly(number: float) -> int:
    return round(float(f"{number:.2g}"))


def format_span(seconds: float) -> str:
    for length, unit in _SPANS:
        if seconds >= 2 * length:
            count = seconds / length
            return f"{count:.2g} {unit}s" if count < 9.9 else f"{round(count):,} {unit}s"
    return format_count(max(1, round(seconds)), "second")


def format_rate(tasks_a_second: float) -> str:
    """As `--rate` takes it."""
    if tasks_a_second >= 1 / 60:
        return f"{float(f'{60 * tasks_a_second:.3g}'):.10g}/min"
    return f"{float(f'{86_400 * tasks_a_second:.3g}'):g}/day"


def as_deadline(seconds: float) -> str | None:
    """Rounded up, as the spec takes it. None if it cannot hold so long a time."""
    if seconds > _LONGEST_HOURS * 3600:
        return None
    if seconds < 3600:
        return f"{math.ceil(seconds / 60)}m"
    hours = math.ceil(seconds / 3600)
    return f"{min(hours if hours < 48 else 24 * math.ceil(hours / 24), _LONGEST_HOURS)}h"
