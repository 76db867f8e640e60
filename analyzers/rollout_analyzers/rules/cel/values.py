"""A record's fields as CEL can take them, and how large they are."""

import json
import re
import sys
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from agentrollout.contract import ResultRecord

MAX_DEPTH = 200
# The engine cuts a string at a NUL, and cannot take half a surrogate pair.
_UNUSABLE = re.compile("[\0\ud800-\udfff]")


class TooDeepError(Exception):
    pass


def has_field(record: ResultRecord, name: str) -> bool:
    return getattr(record, name) is not None or (name == "tools" and record.calls is not None)


def field_of(record: ResultRecord, name: str) -> Any:
    """None where the record lacks it."""
    if name == "calls" and record.calls is not None:
        return [{"name": call.name, "arguments": call.arguments} for call in record.calls]
    if name == "tools" and record.tools is None and record.calls is not None:
        return [call.name for call in record.calls]
    value = getattr(record, name)
    if name in ("input", "output") and isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return from_json(value, allow_inf_nan=False)
        except (ValueError, TypeError):
            return value
    return value


def plain(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return _UNUSABLE.sub("\ufffd", value)
    if value is None or isinstance(value, bool | float):
        return value
    if isinstance(value, int):
        if -(2**63) <= value < 2**63:
            return value
        return float(max(-sys.float_info.max, min(value, sys.float_info.max)))
    if depth >= MAX_DEPTH:
        raise TooDeepError
    if isinstance(value, dict):
        return {_key(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    return plain(to_jsonable_python(value, fallback=str, bytes_mode="base64"), depth + 1)


def _key(key: Any) -> Any:
    return plain(key) if isinstance(key, str) else json.dumps(key, default=str).strip('"')
