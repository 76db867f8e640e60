"""Whether anyone reads a stream's tasks. One that nobody reads would be run later, unwatched."""

import asyncio
import contextlib
import time

from rollout_api.subjects import covers
from rollout_backends.errors import UnavailableError
from rollout_backends.jetstream import Document, JetStream
from rollout_backends.origin import delivered_subjects

# An agent that is idle may be between two pulls.
PATIENCE_SECONDS = 3.0
_LOOK_SECONDS = 0.05


async def stream_of(jetstream: JetStream, subject: str) -> str | None:
    """None also where JetStream is off, or its API is closed to us."""
    with contextlib.suppress(UnavailableError):
        streams = (await jetstream.call("STREAM.NAMES", {"subject": subject}))["streams"]
        return str(streams[0]) if streams else None
    return None


async def is_unread(jetstream: JetStream, stream: str, subject: str) -> bool:
    """False also where its consumers cannot be listed."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    with contextlib.suppress(UnavailableError):
        while not any(_reads(each, subject) for each in await _consumers(jetstream, stream)):
            if time.monotonic() > deadline:
                return True
            await asyncio.sleep(_LOOK_SECONDS)
    return False


async def _consumers(jetstream: JetStream, stream: str) -> list[Document]:
    consumers: list[Document] = []
    while True:
        page = await jetstream.call(f"CONSUMER.LIST.{stream}", {"offset": len(consumers)})
        consumers += page["consumers"] or []
        if not page["consumers"] or len(consumers) >= page["total"]:
            return consumers


def _reads(consumer: Document, subject: str) -> bool:
    is_active = any(map(consumer.get, ("num_waiting", "push_bound", "num_ack_pending")))
    patterns = delivered_subjects({}, consumer["config"])
    return is_active and any(covers(pattern, subject) for pattern in patterns)
