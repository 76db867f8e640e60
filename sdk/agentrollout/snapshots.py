"""Values as JSON, copied before the agent's code can change them."""

import dataclasses
import datetime
import enum
import inspect
import math
import numbers
import re
import uuid
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel
from pydantic_core import to_jsonable_python

# Well within what JSON parsers take, so that the record around the value can be read.
MAX_DEPTH = 64

_WRITTEN_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, uuid.UUID, PurePath, AnyUrl)
# What Strands and LangChain pass by themselves: the whole conversation, and often credentials.
_INJECTED = re.compile(
    r"\b(ToolContext|ToolRuntime|RunnableConfig|Injected(State|Store|ToolArg|ToolCallId))\b"
)


def snapshot(value: Any, _inside: tuple[int, ...] = ()) -> Any:
    """What has no JSON form is null. Pydantic's own conversion would use up an iterator or a file,
    and refuse the whole value for one bad part."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, enum.Enum):
        return snapshot(value.value, _inside)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # A lone surrogate is not JSON.
    if isinstance(value, int | numbers.Integral):
        return int(value)
    if isinstance(value, float | Decimal | numbers.Real):
        return float(value) if math.isfinite(value) else None
    if len(_inside) >= MAX_DEPTH or id(value) in _inside:
        return None
    inside = (*_inside, id(value))
    if isinstance(value, list | tuple | set | frozenset):
        return [snapshot(item, inside) for item in value]
    if (fields := _fields(value)) is not None:
        keyed = ((snapshot(key, inside), item) for key, item in fields.items())
        return {str(key): snapshot(item, inside) for key, item in keyed if key is not None}
    return to_jsonable_python(value) if isinstance(value, _WRITTEN_AS_TEXT) else None


def _fields(value: object) -> Mapping[Any, Any] | None:
    """Without those that their class keeps out of sight."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        declared = type(value).model_fields
        hidden = {name for name, field in declared.items() if field.exclude or not field.repr}
        return {name: item for name, item in value if name not in hidden}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
    return None


class Parameters:
    """A function's parameters, for naming the arguments of its calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # Some built-in functions have none.
            self._signature = inspect.Signature()
        parameters = self._signature.parameters
        self._left_out = {"self", "cls"}.intersection(list(parameters)[:1]) | {
            name for name, each in parameters.items() if _INJECTED.search(str(each.annotation))
        }

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Never raises: recording a call must not change what the call does."""
        arguments = {}
        for name, value in self._named(args, kwargs).items():
            if name not in self._left_out:
                try:
                    arguments[name] = snapshot(value)
                except Exception:
                    arguments[name] = None
        return arguments

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError:
            return kwargs
        bound.apply_defaults()
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            is_rest = self._signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= value if is_rest else {name: value}
        return named
