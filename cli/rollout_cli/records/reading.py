"""One file of records, in either format, with every fault named by file and line."""

import codecs
import contextlib
import csv
import io
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from pydantic import ValidationError

from rollout_api.metrics import Definition
from rollout_cli.errors import InputError
from rollout_cli.records import csv_rows, json_lines
from rollout_cli.records.cells import DecimalMark
from rollout_cli.records.fields import FileRecord, Position, RecordError, describe

MAX_LINE = 16 * 1024 * 1024
# Past this it is a percentage or a count of tokens, not a window that overflowed.
_MOST_CONTEXT = 5


@contextlib.contextmanager
def opened(path: Path, position: Position) -> Iterator[tuple[bool, Iterator[str]]]:
    """Whether it is JSON Lines, and its lines. A fault within is named by file and line."""
    try:
        with path.open("rb") as data:
            is_wide = data.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            # A stray byte is refused where a field needs it, and harmless elsewhere.
            encoding = "utf-16" if is_wide else "utf-8-sig"
            with io.TextIOWrapper(data, encoding, errors="surrogateescape") as text:
                lines = _lines(text, position)
                first = next((line for line in lines if not line.isspace()), None)
                if first is None:
                    raise InputError(f"{path}: has no records.")
                csv.field_size_limit(MAX_LINE)
                yield _is_json(first), itertools.chain([first], lines)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path}: is neither UTF-8 nor UTF-16.") from None
    except (RecordError, ValidationError, csv.Error) as error:
        cause = describe(error) if isinstance(error, ValidationError) else str(error)
        message = f"{path}, line {position.line}: {cause}"
        raise InputError(message if message.endswith(".") else f"{message}.") from None


def _is_json(first_line: str) -> bool:
    if "\0" in first_line or first_line.startswith(("PK\x03\x04", "\x1f\udc8b")):
        raise RecordError("this is not text. Export it as JSON Lines or CSV, uncompressed")
    start = "".join(first_line[:100].split())
    return start[:1] == "{" or start[:2] in ("[", "[{", "[]")


def _lines(text: TextIO, position: Position) -> Iterator[str]:
    while line := text.readline(MAX_LINE + 1):
        position.line += 1
        if len(line) > MAX_LINE:
            raise RecordError(f"the line is longer than {MAX_LINE // 2**20} MiB")
        yield line


def plain_task_id(task_id: str) -> str:
    """One spelling, whichever program saved it."""
    if task_id[-2:] == ".0" and task_id[:-2].isdecimal():  # a number, by way of a float
        return task_id[:-2]
    return task_id if task_id.isascii() else unicodedata.normalize("NFC", task_id)


class RecordFile:
    """Yields each task's id and its first record. It may be a pipe, so it is read once."""

    def __init__(
        self,
        path: Path,
        decimal: DecimalMark | None = None,
        custom: Sequence[Definition] = (),
        *,
        keeps_repeats: bool = False,
    ) -> None:
        """With `keeps_repeats`, also a task's later records."""
        self._keeps_repeats = keeps_repeats
        self.path = path
        self.tasks = 0
        self.duplicates = 0
        self.redelivered = 0
        self._decimal = decimal
        self._custom = custom
        self._position = Position()

    @property
    def ignored_fields(self) -> tuple[str, ...]:
        return self._position.ignored

    def __iter__(self) -> Iterator[tuple[str, FileRecord]]:
        with opened(self.path, self._position) as (is_json, lines):
            read = json_lines.records if is_json else csv_rows.records
            yield from self._first_of_each(read(lines, self._position, self._decimal, self._custom))
        if not self.tasks:
            raise InputError(f"{self.path}: has no records.")

    def _first_of_each(self, records: Iterator[FileRecord]) -> Iterator[tuple[str, FileRecord]]:
        seen: set[str] = set()
        for record in records:
            if (context := record.context_utilization) and context > _MOST_CONTEXT:
                raise RecordError(f"context_utilization is a share such as 0.41, not {context:g}")
            task_id = plain_task_id(record.task_id)
            if task_id in seen and not self._keeps_repeats:
                self.duplicates += 1
                continue
            seen.add(task_id)
            self.tasks += 1
            self.redelivered += record.delivery > 1
            yield task_id, record
