"""One file of records, in either format, with every fault named by file and line."""

import codecs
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


class RecordFile:
    """Yields each task's id and its first record. It may be a pipe, so it is read once."""

    def __init__(
        self, path: Path, decimal: DecimalMark | None = None, custom: Sequence[Definition] = ()
    ) -> None:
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
        try:
            with self.path.open("rb") as data:
                is_wide = data.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
                # A stray byte is refused where a field needs it, and harmless elsewhere.
                encoding = "utf-16" if is_wide else "utf-8-sig"
                with io.TextIOWrapper(data, encoding, errors="surrogateescape") as text:
                    yield from self._first_of_each(self._records(text))
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}.") from None
        except UnicodeError:
            raise InputError(f"{self.path}: is neither UTF-8 nor UTF-16.") from None
        except (RecordError, ValidationError, csv.Error) as error:
            cause = describe(error) if isinstance(error, ValidationError) else str(error)
            message = f"{self.path}, line {self._position.line}: {cause}"
            raise InputError(message if message.endswith(".") else f"{message}.") from None
        if not self.tasks:
            raise InputError(f"{self.path}: has no records.")

    def _records(self, text: TextIO) -> Iterator[FileRecord]:
        lines = self._lines(text)
        first = next((line for line in lines if not line.isspace()), None)
        if first is None:
            return iter(())
        if "\0" in first or first.startswith(("PK\x03\x04", "\x1f\udc8b")):
            raise RecordError("this is not text. Export it as JSON Lines or CSV, uncompressed")
        start = "".join(first[:100].split())
        is_json = start[:1] == "{" or start[:2] in ("[", "[{", "[]")
        csv.field_size_limit(MAX_LINE)
        read = json_lines.records if is_json else csv_rows.records
        return read(itertools.chain([first], lines), self._position, self._decimal, self._custom)

    def _lines(self, text: TextIO) -> Iterator[str]:
        position = self._position
        while line := text.readline(MAX_LINE + 1):
            position.line += 1
            if len(line) > MAX_LINE:
                raise RecordError(f"the line is longer than {MAX_LINE // 2**20} MiB")
            yield line

    def _first_of_each(self, records: Iterator[FileRecord]) -> Iterator[tuple[str, FileRecord]]:
        seen: set[str] = set()
        for record in records:
            if (context := record.context_utilization) and context > _MOST_CONTEXT:
                raise RecordError(f"context_utilization is a share such as 0.41, not {context:g}")
            task_id = record.task_id
            if task_id[-2:] == ".0" and task_id[:-2].isdecimal():  # a number, by way of a float
                task_id = task_id[:-2]
            elif not task_id.isascii():
                task_id = unicodedata.normalize("NFC", task_id)
            if task_id in seen:
                self.duplicates += 1
                continue
            seen.add(task_id)
            self.tasks += 1
            self.redelivered += record.delivery > 1
            yield task_id, record
