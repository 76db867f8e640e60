"""One JSON object a line."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from rollout_api.metrics import Definition
from rollout_cli.records.cells import Cells, DecimalMark
from rollout_cli.records.fields import (
    REQUIRED,
    FileRecord,
    Position,
    RecordError,
    field_named,
    fields_named,
    unknown,
)

_COUNTS = ("input_tokens", "output_tokens")
_AS_WRITTEN = (*REQUIRED, "input", "output")


def records(
    lines: Iterable[str],
    position: Position,
    decimal: DecimalMark | None,
    custom: Sequence[Definition],
) -> Iterator[FileRecord]:
    cells = Cells(decimal, custom, expects_point=True)
    from_json = FileRecord.__pydantic_validator__.validate_json
    spelled_as_ours = None
    for line in lines:
        if line.isspace():
            continue
        if spelled_as_ours is None:
            names = list(parse_object(line))
            # A custom metric may be spelled another way on any line, and must not be missed.
            spelled_as_ours = not custom and all(
                field_named(name) in (name, None) for name in names
            )
            position.ignored = unknown(names, custom)
        try:
            record = from_json(line) if spelled_as_ours else None
        except ValidationError:
            record = None
        yield record or _tidied(parse_object(line), cells)


def parse_object(line: str) -> dict[str, Any]:
    try:
        # Files that were joined end to end have a byte-order mark in the middle.
        value = json.loads(line.lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        cause = f"is not JSON ({error.msg}, column {error.pos + 1})"
    except (ValueError, RecursionError):
        cause = "is nested too deeply, or has too long a number"
    else:
        if isinstance(value, dict):
            return value
        cause = "is not a JSON object"
    if line.strip() == "{" or line.lstrip().startswith("["):
        raise RecordError(
            "each line must be one whole record. Convert an array with jq -c '.[]', "
            "and indented records with jq -c ."
        )
    raise RecordError(f"the line {cause}")


def _tidied(values: dict[str, Any], cells: Cells) -> FileRecord:
    fields: dict[str, Any] = {}
    for field, value in zip(fields_named(values), values.values(), strict=True):
        if field is None or value is None:
            continue
        if isinstance(value, str) and field not in _AS_WRITTEN:
            value = cells.read(field, value)
        elif field in _COUNTS and isinstance(value, float) and value.is_integer():
            value = int(value)
        fields[field] = value
    beside = ((name, value) for name, value in values.items() if not field_named(name))
    fields["metrics"] = cells.metrics(fields, beside) or None
    return FileRecord.model_validate(fields)
