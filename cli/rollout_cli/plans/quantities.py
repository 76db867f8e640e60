"""Rates, shares and amounts as people type them."""

import re
from collections.abc import Callable

from rollout_api.model import parse_duration

_NUMBER = r"(?P<digits>\d{1,3}(?:,\d{3})+|\d*\.?\d+)\s*(?P<thousands>k)?"
_RATE = re.compile(
    rf"{_NUMBER}\s*(?:tasks?)?\s*(?:/|per\b|an?\b)\s*(?P<unit>[a-z]+)", re.IGNORECASE | re.ASCII
)
_UNITS = {
    name: seconds
    for names, seconds in (
        ("s sec second", 1),
        ("m min minute", 60),
        ("h hr hour", 3600),
        ("d day", 86_400),
        ("w wk week", 7 * 86_400),
        ("mo month", 30 * 86_400),
    )
    for name in names.split()
}
_SLOWEST, _FASTEST = 1 / _UNITS["month"], 100_000
_LARGEST = 1e15
_WIDEST_SPREAD = 100


def rate(text: str) -> float:
    """In tasks a second."""
    found = _RATE.fullmatch(text.strip())
    if not found or found["unit"].lower() not in _UNITS:
        raise ValueError("write a number and a unit of time, such as 150/day or 40/min")
    value = _value(found) / _UNITS[found["unit"].lower()]
    if not _SLOWEST <= value <= _FASTEST:
        raise ValueError(f"it must be from 1/month to {_FASTEST:,}/s")
    return value


def share(text: str) -> float:
    digits = text.strip().removesuffix("%")
    if digits != text.strip() and (percent := number(digits)) <= 100:
        return percent / 100
    # A bare 1 or 2 could be either a share or a percentage.
    if digits == text.strip() and (value := number(digits)) < 1:
        return value
    raise ValueError("write a percentage up to 100%, such as 2%, or a share below 1, such as 0.02")


def number(text: str) -> float:
    found = re.fullmatch(_NUMBER, text.strip(), re.IGNORECASE | re.ASCII)
    if not found or _value(found) > _LARGEST:
        raise ValueError("write a number such as 0.5, 8000 or 8k, with a point as the decimal mark")
    return _value(found)


def seconds(text: str) -> float:
    return parse_duration(re.sub(r"\s", "", text).replace("min", "m")).total_seconds()


def mean_and_spread(text: str, amount: Callable[[str], float]) -> tuple[float, float | None]:
    """Of `MEAN` or `MEAN+-SD`. The spread is the squared coefficient of variation."""
    mean, *deviation = map(amount, re.split(r"\+/?-|±", text, maxsplit=1))
    if not mean:
        raise ValueError("the mean must be above zero")
    if deviation and deviation[0] > _WIDEST_SPREAD * mean:
        raise ValueError(f"the deviation can be at most {_WIDEST_SPREAD} times the mean")
    return mean, (deviation[0] / mean) ** 2 if deviation else None


def _value(found: re.Match[str]) -> float:
    if re.match(r"0\d*,", found["digits"]):
        raise ValueError("write a point as the decimal mark")
    return float(found["digits"].replace(",", "")) * (1000 if found["thousands"] else 1)
