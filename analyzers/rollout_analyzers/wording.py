"""Numbers and lists as every message writes them."""

from collections.abc import Sequence

from rollout_api.metrics import SHAPES, Metric, Shape


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_multiple(limit: float) -> str:
    return f"{limit:.2f}" if round(limit, 2) == limit else f"{limit:g}"


def format_value(metric: str, value: float, shape: Shape | None = None) -> str:
    """`shape` is needed for a metric of the user's own."""
    if (shape or SHAPES.get(metric)) == "Rate":
        return f"{_number(100 * value, decimals=1)}%"
    if metric == Metric.TASK_DURATION:
        return f"{_number(value, decimals=1)}s"
    return _number(value, decimals=0 if metric == Metric.TOKEN_USAGE else 2)


def _number(value: float, decimals: int) -> str:
    """With more decimals where the usual ones would leave fewer than two digits."""
    return f"{value:#.2g}" if 0 < value < 9.95 / 10**decimals else f"{value:,.{decimals}f}"
