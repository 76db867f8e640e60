"""A task's own id and its sticky key, as the producer gave them."""

import hashlib
import json
import re

_MAX_ID_BYTES = 256
# Anything that some client could take for the end of a header line, or that is not Unicode.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


def own_id(header: bytes, pointer: str | None, data: bytes) -> str | None:
    """From a header's value, or else from the payload. None if neither can be used."""
    if found := _as_id(_text(header)):
        return found
    return _as_id(_pointed_at(pointer, data)) if pointer else None


def safe_key(value: bytes) -> bytes:
    """A value that is unsafe in a header is replaced by its digest."""
    return hashlib.sha256(value).hexdigest().encode() if _UNSAFE.search(_text(value)) else value


def key_digest(key: str) -> str:
    """For a result record, which is kept for weeks and must not name a customer."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:8]


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")


def _as_id(value: object) -> str | None:
    text = str(value) if type(value) is int else value
    # A header loses the spaces around its value, which would make two ids one.
    if not isinstance(text, str) or text != text.strip() or _UNSAFE.search(text):
        return None
    return text if 0 < len(text.encode()) <= _MAX_ID_BYTES else None


def _pointed_at(pointer: str, data: bytes) -> object:
    """RFC 6901."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return None
    for token in pointer.split("/")[1:]:
        if isinstance(value, dict):
            value = value.get(token.replace("~1", "/").replace("~0", "~"))
        elif isinstance(value, list) and _ARRAY_INDEX.fullmatch(token) and int(token) < len(value):
            value = value[int(token)]
        else:
            return None
    return value
