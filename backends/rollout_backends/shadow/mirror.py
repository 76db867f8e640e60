"""A run's mirror of the history, and the consumers that the isolated pods take copies from."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from nats.aio.msg import Msg

from agentrollout.contract import HEADER_TASK_ID, default_task_id
from rollout_api.keys import Track
from rollout_backends.errors import UnavailableError
from rollout_backends.jetstream import Document, JetStream
from rollout_backends.lanes import delivery_settings
from rollout_backends.names import Names
from rollout_backends.shadow.copies import Copy
from rollout_backends.shadow.history import copy_limits, ensure_history, history_bytes
from rollout_backends.shadow.run import DELIVERIES, Run
from rollout_backends.stored_messages import (
    next_message,
)
from rollout_backends.stream_reading import read_stream

# A replay can fill the history, and copies keep coming until the routers are told to stop.
_HEADROOM = 1.25
_CATCH_UP_SECONDS = 0.25
_INDEX_PAGE = 5000
_STORAGE_BYTES = 34  # what JetStream adds to each message


@dataclass(frozen=True)
class Extent:
    """What a stream holds."""

    description: str
    first: int
    last: int
    messages: int
    bytes: int

    @classmethod
    def of(cls, info: Document) -> Self:
        state, description = info["state"], info["config"].get("description", "")
        first = max(state["first_seq"], 1)
        return cls(description, first, state["last_seq"], state["messages"], state["bytes"])


@dataclass(frozen=True)
class Look:
    history: Extent
    mirror: Extent
    at: float
    is_level: bool
    """The mirror has all that the history had at that time."""

    @property
    def last(self) -> int:
        return max(self.history.last, self.mirror.last)


class Mirror:
    def __init__(self, jetstream: JetStream, names: Names) -> None:
        self._jetstream = jetstream
        self._names = names
        self._stream = names.mirror_stream

    async def history(self, run: Run) -> Extent:
        """Made again if it is missing."""
        stream = self._names.history_stream
        if info := await self._jetstream.find_own(stream):
            return Extent.of(info)
        await ensure_history(self._jetstream, self._names, run.origin, run.shadow)
        return Extent.of(await self._jetstream.call(f"STREAM.INFO.{stream}"))

    async def copied_at(self, sequence: int) -> datetime | None:
        found = await next_message(self._jetstream, self._names.history_stream, ">", sequence)
        return datetime.fromisoformat(found.time) if found else None

    async def extent(self) -> Extent | None:
        info = await self._jetstream.find_own(self._stream)
        return Extent.of(info) if info else None

    async def replace(self, run: Run, description: str, start: int) -> None:
        await self._jetstream.delete_own(self._stream)
        source = {"name": self._names.history_stream, "opt_start_seq": start}
        # No max_age: a copy keeps its time, so a replayed one could expire as it arrives.
        config = self._limits(run) | {"description": description, "mirror": source}
        await self._jetstream.call(f"STREAM.CREATE.{self._stream}", config)

    async def consumers(self, run: Run) -> dict[Track, Document]:
        """The configuration of each that exists. One of the wrong kind is deleted."""
        found = {}
        for track in run.tracks:
            if not (info := await self._jetstream.find(f"CONSUMER.INFO.{self._stream}.{track}")):
                continue
            wanted = delivery_settings(self._names, run.origin, track)
            if all(info["config"].get(name, "") == value for name, value in wanted.items()):
                found[track] = info["config"]
            else:
                await self._jetstream.find(f"CONSUMER.DELETE.{self._stream}.{track}")
        return found

    async def configure(self, run: Run, consumers: dict[Track, Document], start: int) -> None:
        await self._jetstream.ensure_stream(self._limits(run))
        for track in run.tracks:
            new = delivery_settings(self._names, run.origin, track) | {
                "durable_name": track,
                "ack_policy": "explicit",
                "deliver_policy": "by_start_sequence",
                "opt_start_seq": start,
                "max_deliver": DELIVERIES,
            }
            wanted = consumers.get(track, new) | {
                "ack_wait": run.origin.ack_wait,
                "max_ack_pending": run.shadow.concurrency,
            }
            if wanted != consumers.get(track):
                await self._jetstream.create_durable(self._stream, wanted)

    async def look(self, run: Run, next_sequence: int) -> Look:
        at = time.monotonic()
        history = await self.history(run)
        needed = history.last if history.messages and history.last >= next_sequence else 0
        while True:
            mirror = Extent.of(await self._jetstream.call(f"STREAM.INFO.{self._stream}"))
            if mirror.last >= needed or time.monotonic() > at + _CATCH_UP_SECONDS:
                return Look(history, mirror, at, mirror.last >= needed)
            await asyncio.sleep(_CATCH_UP_SECONDS / 10)

    async def copies(self, after: int) -> list[Copy]:
        """One page. No payload is read."""
        jetstream = JetStream(self._jetstream.client, reads_payloads=False)
        messages = read_stream(jetstream, self._stream, after, limit=_INDEX_PAGE)
        return [_copy(message) async for message in messages]

    def _limits(self, run: Run) -> Document:
        max_bytes = int(history_bytes(run.shadow) * _HEADROOM)
        return copy_limits(run.origin, run.shadow) | {"name": self._stream, "max_bytes": max_bytes}


def require_same(look: Look, history: str, mirror: str) -> None:
    if (look.history.description, look.mirror.description) != (history, mirror):
        message = "The shadow's history or mirror was just replaced. It is set up again."
        raise UnavailableError("MirrorChanged", message)


def _copy(message: Msg) -> Copy:
    headers, metadata = message.headers or {}, message.metadata
    sequence = metadata.sequence.stream
    size = _STORAGE_BYTES + len(message.subject) + int(headers.get("Nats-Msg-Size", 0))
    size += sum(len(name) + len(value) + 4 for name, value in headers.items())
    task_id = headers.get(HEADER_TASK_ID) or default_task_id(metadata.stream, sequence)
    return Copy(sequence, task_id, metadata.timestamp, size)
