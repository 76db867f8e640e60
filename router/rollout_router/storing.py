"""Publishing tasks to JetStream until it is certain that they are stored."""

import asyncio
import contextlib
import itertools
import json
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from agentrollout.complaints import Complaints
from rollout_router.parcel import Parcel
from rollout_router.verbatim import VerbatimClient

_ANSWER_SECONDS = 2.0
_SLOW_SECONDS = 0.25

logger = logging.getLogger(__name__)


class Receipt(Enum):
    STORED = auto()
    DUPLICATE = auto()
    """It was stored before."""
    REFUSED = auto()
    """It is not stored, and the server may remember its id all the same."""
    UNKNOWN = auto()

    @property
    def is_stored(self) -> bool:
        return self in (Receipt.STORED, Receipt.DUPLICATE)


@dataclass
class _Batch:
    receipts: list[Receipt]
    unanswered: int
    done: asyncio.Event
    refusal: str = ""

    async def is_done_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.done.wait()
        return self.done.is_set()


def read_receipt(answer: bytes) -> tuple[Receipt, str]:
    try:
        document = json.loads(answer)
    except ValueError:
        return Receipt.UNKNOWN, "no stream takes its subject"
    if "error" in document:
        return Receipt.REFUSED, document["error"].get("description", "")
    # After a refusal, some servers call a retry a duplicate, with sequence 0, and store nothing.
    if document.get("seq", 0) <= 0:
        return Receipt.REFUSED, "it was refused before"
    return (Receipt.DUPLICATE if document.get("duplicate") else Receipt.STORED), ""


class Publisher:
    """One reply subscription a connection, and one timer a batch."""

    def __init__(self, client: VerbatimClient) -> None:
        self.client = client
        self._inbox = client.new_inbox()
        self._batches: dict[str, _Batch] = {}
        self._numbers = itertools.count()
        self._complaints = Complaints()

    async def start(self) -> None:
        await self.client.subscribe(f"{self._inbox}.*.*", cb=self._receive)

    async def publish(
        self,
        parcels: Sequence[tuple[str, Parcel]],
        while_slow: Callable[[], Awaitable[None]] | None = None,
    ) -> list[Receipt]:
        """Publish each parcel to its subject, once. `while_slow` runs often if answers are late."""
        batch = _Batch([Receipt.UNKNOWN] * len(parcels), len(parcels), asyncio.Event())
        if not parcels or not self.client.is_connected:
            return batch.receipts
        number = str(next(self._numbers))
        self._batches[number] = batch
        try:
            with contextlib.suppress(NatsError, TimeoutError):
                for position, (subject, parcel) in enumerate(parcels):
                    reply = f"{self._inbox}.{number}.{position}"
                    headers = parcel.headers(self.client.max_payload)
                    await self.client.publish_verbatim(subject, reply, headers, parcel.data)
                deadline = time.monotonic() + _ANSWER_SECONDS
                while not await batch.is_done_within(_SLOW_SECONDS) and time.monotonic() < deadline:
                    if while_slow:
                        await while_slow()
        finally:
            del self._batches[number]
        if batch.refusal or batch.unanswered:
            cause = batch.refusal or "no answer"
            if self._complaints.is_due(cause):
                logger.warning("Could not store on %s: %s", parcels[0][0], cause)
        return batch.receipts

    async def _receive(self, message: Msg) -> None:
        _, number, position = message.subject.rsplit(".", 2)
        if batch := self._batches.get(number):
            batch.receipts[int(position)], refusal = read_receipt(message.data)
            batch.refusal = batch.refusal or refusal
            batch.unanswered -= 1
            if batch.unanswered == 0:
                batch.done.set()
