"""A result record as a message that the server will take."""

import contextlib

from pydantic_core import from_json

from agentrollout.contract import ResultRecord
from agentrollout.snapshots import MAX_DEPTH

# The most useful first: a canary is judged by its metrics, a shadow by its tools, and a rule reads
# what the agent did more often than what it was given.
_PARTS = ({"metrics"}, {"tools", "writing_tools"}, {"calls"}, {"output"}, {"input"}, {"context"})


def encode(record: ResultRecord, limit: int) -> bytes:
    """A record that is too large, or not JSON, keeps the parts that fit and is still counted."""
    if whole := _within(limit, record, None):
        return whole
    left_out = set[str]().union(*_PARTS)
    encoded = record.model_dump_json(exclude_none=True, exclude=left_out).encode()
    for part in _PARTS:
        if fuller := _within(limit, record, left_out - part):
            encoded, left_out = fuller, left_out - part
    return encoded


def _within(limit: int, record: ResultRecord, left_out: set[str] | None) -> bytes | None:
    with contextlib.suppress(ValueError):
        encoded = record.model_dump_json(exclude_none=True, exclude=left_out).encode()
        if len(encoded) <= limit:
            if encoded.count(b"[") + encoded.count(b"{") > MAX_DEPTH:
                from_json(encoded)  # Pydantic writes deeper nesting than it reads.
            return encoded
    return None
