"""Outputs that someone has labelled pass or fail, by criterion, as JSON Lines or CSV."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rollout_analyzers.wording import format_list
from rollout_cli.errors import InputError
from rollout_cli.records.cells import Cells
from rollout_cli.records.csv_rows import find_header, rows_under
from rollout_cli.records.fields import Position, RecordError, list_in, shown, squeezed
from rollout_cli.records.json_lines import parse_object
from rollout_cli.records.reading import opened
from rollout_evals.judging.calibrating import Example
from rollout_evals.judging.interface import Exhibit
from rollout_evals.judging.prompts import UnjudgeableError, digest, prompt_for
from rollout_evals.suites.model import Criterion

MAX_LABELS = 10_000

_REQUIRED = ("input", "output")
_NAMES = ("id", "taskid", "name")
_OURS = (*Exhibit.model_fields, *_NAMES, "model")
_LABELS: dict[str, bool | None] = {
    **dict.fromkeys(("pass", "passed", "true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("fail", "failed", "false", "f", "no", "n", "0"), False),
    **dict.fromkeys(("", "-", "n/a", "na", "null", "none", "nan", "\\n"), None),
}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class LabelFile:
    def __init__(self, path: Path, criteria: Sequence[Criterion]) -> None:
        self.examples: list[Example] = []
        self.agent_models: set[str] = set()
        self.duplicates = 0
        self._by_spelling = _spellings(criteria)
        self._position = Position()
        self._first_seen: dict[str, tuple[int, bool]] = {}
        with opened(path, self._position) as (is_json, lines):
            for fields in self._objects(lines) if is_json else self._rows(lines):
                self._add(fields)
        if not self.examples:
            names = format_list([criterion.name for criterion in criteria])
            raise InputError(
                f"{path}: has no labels. Put pass or fail in a column or field that is named "
                f"after a criterion. The suite has {names}."
            )

    def _objects(self, lines: Iterator[str]) -> Iterator[list[tuple[str, Any]]]:
        for line in lines:
            if not line.isspace():
                fields = []
                for name, value in parse_object(line).items():
                    if squeezed(name) in ("label", "labels") and isinstance(value, dict):
                        fields += [(f"label {inner}", label) for inner, label in value.items()]
                    else:
                        fields.append((name, value))
                yield fields

    def _rows(self, lines: Iterator[str]) -> Iterator[list[tuple[str, Any]]]:
        header, delimiter = find_header(lines, self._position, _REQUIRED)
        cells = Cells(None, (), expects_point=True)
        payloads = [squeezed(name) in (*_REQUIRED, "expected") for name in header]
        for row in rows_under(header, lines, delimiter, self._position):
            # As `eval` reads recorded results, so that the judge is shown the same.
            yield [
                (name, cells.read("output", cell) if is_payload else cell)
                for name, is_payload, cell in zip(header, payloads, row, strict=False)
            ]

    def _add(self, fields: list[tuple[str, Any]]) -> None:
        ours, labels = self._sorted_out(fields)
        if not labels:
            return
        exhibit = _exhibit(ours)
        given = next((ours[key] for key in _NAMES if ours.get(key) not in (None, "")), None)
        name = f"line {self._position.line}" if given is None else str(given).strip()
        if isinstance(model := ours.get("model"), str):
            self.agent_models.add(model)
        for criterion, label in labels.items():
            if self._is_new(criterion, exhibit, label):
                self.examples.append(Example(name, criterion, exhibit, label))
        if len(self.examples) > MAX_LABELS:
            raise RecordError(f"there are more than {MAX_LABELS:,} labels. Use a sample")

    def _sorted_out(
        self, fields: list[tuple[str, Any]]
    ) -> tuple[dict[str, Any], dict[Criterion, bool]]:
        ours: dict[str, Any] = {}
        labels: dict[Criterion, bool | None] = {}
        for name, value in fields:
            if (plain := squeezed(name)) in _OURS:
                if plain in ours:
                    raise RecordError(f"{name} is given twice")
                ours[plain] = value
            elif criterion := self._by_spelling.get(name) or self._by_spelling.get(plain):
                if criterion in labels:
                    raise RecordError(f"{criterion.name} is given twice")
                labels[criterion] = _label(criterion, value)
        return ours, {criterion: label for criterion, label in labels.items() if label is not None}

    def _is_new(self, criterion: Criterion, exhibit: Exhibit, label: bool) -> bool:
        """A copy would narrow the intervals without adding evidence."""
        try:
            key = digest(criterion.name, prompt_for(criterion, exhibit).data)
        except UnjudgeableError as error:
            raise RecordError(str(error)) from None
        if key not in self._first_seen:
            self._first_seen[key] = self._position.line, label
            return True
        line, earlier = self._first_seen[key]
        if earlier != label:
            raise RecordError(f"line {line} has this example with the other {criterion.name} label")
        self.duplicates += 1
        return False


def _spellings(criteria: Sequence[Criterion]) -> dict[str, Criterion]:
    """`No promises`, `no_promises` and `labels.noPromises` name one criterion."""
    spellings = {
        form.format(squeezed(criterion.name)): criterion
        for form in ("label{}", "labels{}", "{}label", "{}")
        for criterion in criteria
    }
    alone = {"label": criteria[0]} if len(criteria) == 1 else {}
    return alone | spellings | {criterion.name: criterion for criterion in criteria}


def _label(criterion: Criterion, value: object) -> bool | None:
    word = re.sub(r"(?<=^[01])[.,]0+$", "", str(value).strip().lower())
    if word not in _LABELS:
        raise RecordError(
            f"{criterion.name} {shown(value)} is no label. Use pass or fail, true or false, 1 or 0"
        )
    return _LABELS[word]


def _exhibit(fields: dict[str, Any]) -> Exhibit:
    values = {name: fields[name] for name in Exhibit.model_fields if fields.get(name) is not None}
    for name in _REQUIRED:
        if name not in fields:
            raise RecordError(f"{name} is missing")
    for name, value in values.items():
        if _STRAY_BYTE.search(json.dumps(value, ensure_ascii=False)):
            raise RecordError(f"{name} is not UTF-8. Save the file as UTF-8")
    for name in ("context", "conversation"):
        if isinstance(text := values.get(name), str):
            items = list_in(text)
            values[name] = [text] if items is None else items
            if not text.strip():
                del values[name]
    return Exhibit.model_validate({"input": "", "output": ""} | values)
