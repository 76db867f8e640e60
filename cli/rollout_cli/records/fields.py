"""A record's fields as files spell them."""

import ast
import contextlib
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import from_json

from agentrollout.contract import Outcome, ResultRecord
from rollout_api.metrics import Definition

REQUIRED = ("task_id", "outcome")
_LONGEST_SHOWN = 40


class RecordError(Exception):
    """The cause alone. Whoever reads the file adds its name and the line."""


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


# Strict, because pydantic would read `true` as 1, and "8.000" as 8.
_Count = Annotated[int, Field(strict=True, ge=0, le=10**15)]
_Amount = Annotated[float, Field(strict=True, ge=0, le=1e15, allow_inf_nan=False)]


def list_in(text: str) -> Any:
    """None unless the text spells out a list."""
    if text.lstrip().startswith("["):
        for parse in (from_json, ast.literal_eval):  # The second is how pandas writes a list.
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return parse(text.strip())
    return None


class FileRecord(ResultRecord):
    task_id: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    outcome: Annotated[Outcome, BeforeValidator(_lowered)]
    duration_ms: _Amount | None = None
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None
    context_utilization: _Amount | None = None

    @field_validator("calls", "context", mode="before")
    @classmethod
    def _from_text(cls, value: Any, info: ValidationInfo) -> Any:
        """Exports often hold a list as the text of one. Any other text is one passage."""
        if not isinstance(value, str):
            return value
        if (items := list_in(value)) is not None:
            return items
        return (value,) if info.field_name == "context" and value.strip() else None


@dataclass
class Position:
    """Where a reader is, for messages."""

    line: int = 0
    ignored: tuple[str, ...] = ()
    """The columns, or the first record's fields, that are none of ours."""


def squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


_FIELDS = {squeezed(name): name for name in FileRecord.model_fields}


@functools.lru_cache(1024)
def field_named(name: str) -> str | None:
    """`Task ID`, `taskId` and `task_id` are one field."""
    return _FIELDS.get(squeezed(name))


@functools.lru_cache(1024)
def custom_named(name: str, custom: tuple[str, ...]) -> str | None:
    """`metrics.judge_score` and `Judge Score` are one metric."""
    if name in custom:
        return name
    plain = squeezed(name)
    spellings = (plain, plain.removeprefix("metrics"))
    return next((own for each in spellings for own in custom if squeezed(own) == each), None)


def unknown(names: Iterable[str], custom: Sequence[Definition]) -> tuple[str, ...]:
    own = tuple(each.name for each in custom)
    others = (name.strip() for name in names if not field_named(name))
    return tuple(name for name in others if name and not custom_named(name, own))


def fields_named(names: Iterable[str]) -> list[str | None]:
    fields = [field_named(name) for name in names]
    if twice := next((field for field in fields if field and fields.count(field) > 1), None):
        raise RecordError(f"{twice} is given twice")
    return fields


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def describe(error: ValidationError) -> str:
    first = error.errors(include_url=False)[0]
    name = first["loc"][0] if first["loc"] else "the record"
    if first["type"] == "string_unicode":
        return f"{name} is not UTF-8. Save the file as UTF-8"
    if first["type"] == "missing" or first["input"] in (None, ""):
        return f"{name} is missing"
    if name in ("tools", "writing_tools"):
        return f"{name} should be a list of names"
    return f"{name} {first['msg'].removeprefix('Input ')}, not {shown(first['input'])}"
