"""A header that names the fields, then one record a row."""

import csv
import itertools
from collections.abc import Iterator, Sequence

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

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50


def records(
    lines: Iterator[str],
    position: Position,
    decimal: DecimalMark | None,
    custom: Sequence[Definition],
) -> Iterator[FileRecord]:
    header, delimiter = find_header(lines, position, REQUIRED)
    fields = fields_named(header)
    position.ignored = unknown(header, custom)
    cells = Cells(decimal, custom, expects_point=delimiter == ",")
    columns = [(field, at, cells.readers[field]) for at, field in enumerate(fields) if field]
    others = [
        (header[at], at) for at, field in enumerate(fields) if header[at].strip() and not field
    ]
    validate = FileRecord.__pydantic_validator__.validate_python
    for row in rows_under(header, lines, delimiter, position):
        try:
            values = {field: read(row[at]) for field, at, read in columns}
        except ValueError:
            # Again, the slower way that names the field.
            values = {field: cells.read(field, row[at]) for field, at, _ in columns}
        if custom:
            values["metrics"] = cells.metrics(values, ((name, row[at]) for name, at in others))
        yield validate(values)


def rows_under(
    header: list[str], lines: Iterator[str], delimiter: str, position: Position
) -> Iterator[list[str]]:
    width = max(at for at, name in enumerate(header) if name.strip()) + 1
    for row in _rows(lines, delimiter, position):
        if len(row) != width or not row[0].strip():
            if not "".join(row).strip():
                continue
            if len(row) < width or "".join(row[width:]).strip():
                raise RecordError(f"the header has {width} cells, and this row has {len(row)}")
        if row == header:  # files that were joined end to end
            continue
        yield row


def _rows(lines: Iterator[str], delimiter: str, position: Position) -> Iterator[list[str]]:
    last_whole = position.line
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            last_whole = position.line
            yield row
    except csv.Error as error:
        position.line = last_whole + 1
        raise RecordError(f"the row is not CSV ({error}). Check its quotes") from None


def find_header(
    lines: Iterator[str], position: Position, required: Sequence[str]
) -> tuple[list[str], str]:
    nearest = None
    filled = (line for line in lines if not line.isspace())
    for line in itertools.islice(filled, _MOST_TITLE_LINES):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            missing = [name for name in required if name not in map(field_named, header)]
            if not missing:
                return header, delimiter
            if len(missing) == 1 and not nearest:
                nearest = position.line, f"the header has no {missing[0]} column"
    position.line, cause = nearest or (
        1,
        f"the line is not a JSON record, and no CSV header with {' and '.join(required)} follows",
    )
    raise RecordError(cause)
