"""Getting and deleting single messages of a stream, with no consumer."""

import base64
import contextlib
from dataclasses import dataclass

from rollout_backends.jetstream import Document, JetStream, JetStreamError


@dataclass(frozen=True)
class StoredMessage:
    """A payload may be large and unwanted, so it is decoded only when asked for."""

    _document: Document

    @property
    def sequence(self) -> int:
        return int(self._document["seq"])

    @property
    def subject(self) -> str:
        return str(self._document["subject"])

    @property
    def time(self) -> str:
        """As the server wrote it: a `datetime` would lose the nanoseconds."""
        return str(self._document["time"])

    def data(self) -> bytes:
        return base64.b64decode(self._document.get("data", ""))

    def header_block(self) -> bytes:
        return base64.b64decode(self._document.get("hdrs", ""))


async def last_message(jetstream: JetStream, stream: str, subject: str) -> StoredMessage | None:
    return await _get(jetstream, stream, {"last_by_subj": subject})


async def next_message(
    jetstream: JetStream, stream: str, subject: str, sequence: int
) -> StoredMessage | None:
    """The first at `sequence` or after it."""
    return await _get(jetstream, stream, {"seq": sequence, "next_by_subj": subject})


async def delete_message(jetstream: JetStream, stream: str, sequence: int) -> None:
    """The server's refusal is ignored, because the message may be gone already."""
    with contextlib.suppress(JetStreamError):
        await jetstream.call(f"STREAM.MSG.DELETE.{stream}", {"seq": sequence, "no_erase": True})


async def _get(jetstream: JetStream, stream: str, which: Document) -> StoredMessage | None:
    found = await jetstream.find(f"STREAM.MSG.GET.{stream}", which)
    return StoredMessage(found["message"]) if found else None
