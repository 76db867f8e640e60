"""Values that were written as text: a CSV's cells, or a JSON string where a number belongs."""

import ast
import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from pydantic_core import from_json

from rollout_api.metrics import Definition
from rollout_cli.records.fields import RecordError, custom_named, shown

DecimalMark = Literal["point", "comma"]

_ABSENT = frozenset(("", "-", "null", "none", "n/a", "na", "\\n"))
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(
    ("false", "f", "no", "n"), False
)
_SPACED_THOUSANDS = re.compile("[1-9][0-9]{0,2}([ '\u2019\u00a0\u202f][0-9]{3})+([.,][0-9]+)?")
_MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_NUMBERS = {
    name: re.compile(
        rf"[-+]?([1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+|[0-9]+|(?=[{mark}][0-9]))"
        rf"([{mark}][0-9]*)?([eE][-+]?[0-9]+)?"
    )
    for name, (mark, group) in _MARKS.items()
}
_TOOL_SEPARATOR = re.compile(r"[,;|\n\u2192]|-?>")


class Cells:
    """One file's cells. A number is read only if the file leaves it one meaning."""

    def __init__(
        self, decimal: DecimalMark | None, custom: Sequence[Definition], *, expects_point: bool
    ) -> None:
        self._custom = {own.name: own for own in custom}
        self._decimal = decimal
        self._expects_point = expects_point
        # Values repeat, and the mark never changes once it is known.
        count, share = (functools.lru_cache(16384)(read) for read in (self._count, self._share))
        self.readers: dict[str, Callable[[str], Any]] = {
            "task_id": str,
            "outcome": str,
            "tools": _tools,
            "writing_tools": _writing_tools,
            "duration_ms": self._amount,
            "input_tokens": count,
            "output_tokens": count,
            "context_utilization": share,
            "output_valid": _flag,
            "output": _output,
            "delivery": lambda text: 1 if (number := count(text)) is None else number,
            "moved": lambda text: _flag(text) or False,
            "kind": _label,
            "key": _label,
            "metrics": _output,
            "input": _output,
            "calls": _present,
            "context": _present,
            "retries": _retries,
            "model": _label,
        }

    def read(self, field: str, text: str) -> Any:
        try:
            return self.readers[field](text)
        except ValueError as error:
            raise RecordError(f"{field} {shown(text)} {error}") from None

    def metrics(self, values: dict[str, Any], beside: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        """The custom metrics, from the record's `metrics` and from the fields beside it."""
        nested = values.get("metrics")
        found: dict[str, Any] = {}
        for spelled, value in (*beside, *(nested.items() if isinstance(nested, dict) else ())):
            name = custom_named(spelled, tuple(self._custom))
            if not name or (measured := self._metric(self._custom[name], value)) is None:
                continue
            if found.setdefault(name, measured) != measured:
                raise RecordError(f"{name} is given twice")
        return found

    def _metric(self, metric: Definition, value: Any) -> Any:
        wanted = "true or false" if metric.shape == "Rate" else "a number from 0 to 1e15"
        number = value
        try:
            if isinstance(value, str):
                word = value.strip().lower()
                number = _TRUTHS[word] if word in _TRUTHS else self._share(value)
        except ValueError as error:
            cause = f"is not {wanted}" if metric.shape == "Rate" else error
            raise RecordError(f"{metric.name} {shown(value)} {cause}") from None
        is_amount = isinstance(number, int | float) and 0 <= number <= 1e15
        if number is None or (is_amount and (metric.shape == "Mean" or number in (0, 1))):
            return number
        raise RecordError(f"{metric.name} {shown(value)} is not {wanted}")

    def _count(self, text: str) -> float | None:
        if text.isdecimal() and len(text) < 20:
            return int(text)
        number = self._number(text, whole=True)
        return int(number) if number is not None and number.is_integer() else number

    def _amount(self, text: str) -> float | None:
        if self._decimal == "point" and text.replace(".", "", 1).isdecimal():
            return float(text)
        return self._number(text, whole=False)

    def _share(self, text: str) -> float | None:
        if "%" not in text:
            return self._amount(text)
        percent = self._amount(text.strip().removesuffix("%"))
        return None if percent is None else percent / 100

    def _number(self, text: str, whole: bool) -> float | None:
        if text.isdecimal():
            return float(text)
        text = text.strip()
        if text.lower() in _ABSENT:
            return None
        if _SPACED_THOUSANDS.fullmatch(text):
            text = re.sub(r"[^0-9.,]", "", text)
        readings = {
            name: float(text.replace(group, "").replace(mark, "."))
            for name, (mark, group) in _MARKS.items()
            if _NUMBERS[name].fullmatch(text)
        }
        if not readings or not all(map(math.isfinite, readings.values())):
            raise ValueError("is not a finite number")
        if len(readings) == 2 and readings["point"] == readings["comma"]:
            return readings["point"]
        if self._decimal is None:
            self._decimal = self._mark_shown_by(text, readings, whole)
        if self._decimal not in readings:
            raise ValueError(f"is not a number with a decimal {self._decimal}, as the others have")
        return readings[self._decimal]

    def _mark_shown_by(
        self, text: str, readings: dict[DecimalMark, float], whole: bool
    ) -> DecimalMark:
        possible = [name for name, value in readings.items() if not whole or value.is_integer()]
        if len(possible) < 2:
            return (possible or list(readings))[0]
        if self._expects_point and "." in text and not whole:
            return "point"
        raise ValueError(
            f"may be {readings['point']:g} or {readings['comma']:g}. "
            "Say which, with --decimal point or --decimal comma"
        )


@functools.lru_cache(256)
def _flag(text: str) -> str | None:
    return None if text.strip().lower() in _ABSENT else text.strip()


@functools.lru_cache(1024)
def _label(text: str) -> str | None:
    """Only which labels are equal matters, so a stray byte is kept as an escape."""
    return _flag(text.encode(errors="backslashreplace").decode())


def _output(text: str) -> Any:
    if not text.strip():
        return None
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return text


def _present(text: str) -> str | None:
    return None if text.strip().lower() in _ABSENT else text


def _retries(text: str) -> int | None:
    """Like a record on NATS, a file may mean something else by this name."""
    found = re.fullmatch(r"([0-9]{1,15})([.,]0+)?", text.strip())
    return int(found[1]) if found else None


def _writing_tools(text: str) -> Any:
    return _tools(text) if text.strip() else None


def _tools(text: str) -> Any:
    try:
        return from_json(text) if text[:1] == "[" else _spelled_tools(text)
    except (ValueError, TypeError):  # TypeError: a stray byte
        return _spelled_tools(text)


@functools.lru_cache(1024)
def _spelled_tools(text: str) -> Any:
    text = text.strip()
    if text and text.lower() in _ABSENT:
        return None
    if text.startswith(("[", "('")):
        return _listed(text)
    text = text.removeprefix("{").removesuffix("}")  # as PostgreSQL writes an array
    names = _TOOL_SEPARATOR.split(text) if _TOOL_SEPARATOR.search(text) else text.split()
    return tuple(filter(None, (name.strip().strip('"') for name in names)))


def _listed(text: str) -> Any:
    try:
        return tuple(ast.literal_eval(text))  # as pandas writes a list
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError("is not a list of names") from None
