"""Result records as Firestore documents, in the user's field names and outcome words."""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from google.cloud.firestore import GeoPoint
from google.cloud.firestore_v1.base_document import BaseDocumentReference
from pydantic import ValidationError
from pydantic.alias_generators import to_pascal

from agentrollout.contract import ResultRecord
from rollout_api.stores import FirestoreStore

Fields = dict[str, Any]

# Stored, and documented for agents that write their own documents: do not change them.
_PREFIX = "agentrollout"
ROLLOUT = _PREFIX + "Rollout"
REVISION = _PREFIX + "Revision"
_WHOLE_RECORD = _PREFIX + "Record"

_MAX_DEPTH = 16
_MAX_VALUES = 1000
_STORABLE_KEY = re.compile(r"(?!__.*__$).{1,64}")


class Layout:
    def __init__(self, store: FirestoreStore) -> None:
        self.time, self.track = store.fields.time, store.fields.track
        self._paths: dict[str, str] = {
            part: getattr(store.fields, part, None) or _PREFIX + to_pascal(part)
            for part in ResultRecord.model_fields
        }
        self._outcomes = store.outcomes
        self._words = {outcome: word for word, outcome in reversed(store.outcomes.items())}

    @property
    def top_fields(self) -> list[str]:
        """All that is needed of a document, which may hold much more."""
        paths = (self.time, self.track, ROLLOUT, REVISION, _WHOLE_RECORD, *self._paths.values())
        return sorted({path.partition(".")[0] for path in paths})

    def to_record(self, fields: Fields, document_id: str) -> ResultRecord | None:
        """None if it is malformed."""
        found = {part: value_at(fields, path) for part, path in self._paths.items()}
        parts = {part: _as_json(value) for part, value in found.items() if value is not None}
        # As JSON writes it, so that `true` and `200` can be words too.
        word = parts.get("outcome")
        word = word if isinstance(word, str) else json.dumps(word)
        parts["outcome"] = self._outcomes.get(word, word.lower())
        try:
            if isinstance(whole := fields.get(_WHOLE_RECORD), str):
                return ResultRecord.model_validate_json(whole)
            return ResultRecord.model_validate({"task_id": document_id} | parts)
        except ValidationError:
            return None

    def to_fields(self, record: ResultRecord | None, track: str, time: datetime) -> Fields:
        """A malformed record becomes a document with no outcome, so that it is still counted."""
        if record is None:
            return self._place({}, track, time)
        parts = record.model_dump(exclude_defaults=True)
        parts["outcome"] = self._words.get(record.outcome, record.outcome)
        fields = self._place(parts, track, time)
        if _is_storable(fields) and self.to_record(fields, "") == record:
            return fields
        # Firestore would refuse or alter it, and one such record must not block all the others.
        fields = self._place({part: parts[part] for part in ("task_id", "outcome")}, track, time)
        return fields | {_WHOLE_RECORD: json.dumps(record.model_dump(exclude_defaults=True))}

    def _place(self, parts: Fields, track: str, time: datetime) -> Fields:
        values = [(self._paths[part], value) for part, value in parts.items()]
        fields: Fields = {}
        for path, value in (*values, (self.track, track), (self.time, time)):
            *parents, name = path.split(".")
            holder = fields
            for parent in parents:
                if not isinstance(holder.get(parent), dict):
                    holder[parent] = {}
                holder = holder[parent]
            holder[name] = value
        return fields


def value_at(fields: Fields, path: str) -> Any:
    value: Any = fields
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _as_json(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case bytes():
            return base64.b64encode(value).decode()
        case datetime():
            return value.isoformat()
        case BaseDocumentReference():
            return value.path
        case GeoPoint():
            return {"latitude": value.latitude, "longitude": value.longitude}
        case Mapping():
            return {key: _as_json(item) for key, item in value.items()}
        case Sequence():
            return [_as_json(item) for item in value]
    return str(value)


def _is_storable(fields: Fields) -> bool:
    """Well within Firestore's limits, those on a document's index entries included."""
    return all(fits and count < _MAX_VALUES for count, fits in enumerate(_each_fits(fields, 0)))


def _each_fits(value: Any, depth: int) -> Iterator[bool]:
    yield depth <= _MAX_DEPTH and (not isinstance(value, int) or -(2**63) <= value < 2**63)
    if isinstance(value, dict):
        for key, item in value.items():
            yield bool(_STORABLE_KEY.fullmatch(key)) and key.isascii()
            yield from _each_fits(item, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield not isinstance(item, list)
            yield from _each_fits(item, depth + 1)
