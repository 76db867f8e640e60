"""Taking tasks from a queue group on core NATS, where nothing is acked or delivered again."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from agentrollout.inflow import Inflow
from agentrollout.pulling import leave, round_trip

MAX_WAITING_TASKS = 10_000
MAX_WAITING_BYTES = 64 * 1024 * 1024

_HEADER_FRAME_BYTES = 12


class Answer(NamedTuple):
    data: bytes = b""
    headers: Mapping[str, str] = {}

    @property
    def size(self) -> int:
        lines = sum(len(f"{name}: {value}\r\n".encode()) for name, value in self.headers.items())
        return len(self.data) + (lines and lines + _HEADER_FRAME_BYTES)


def failure(cause: str) -> Answer:
    """In the headers of NATS's own service API."""
    return Answer(headers={"Nats-Service-Error": cause, "Nats-Service-Error-Code": "500"})


@dataclass
class CoreMessage(Msg):
    """Its `reply` only tells it from other tasks, as a JetStream message's does."""

    requester: str = ""
    arrived_at: float = field(default_factory=time.monotonic)

    @property
    def seconds_here(self) -> float:
        return time.monotonic() - self.arrived_at

    async def in_progress(self) -> None:
        """Nobody is to be told."""

    async def nak(self, delay: float | None = None) -> None:
        """It cannot be handed back."""

    async def answer(self, answer: Answer) -> None:
        if answer.size > self._client.max_payload:  # It could close the connection.
            answer = failure("the answer is larger than the server's max_payload")
        if self.requester:
            await self._client.publish(
                self.requester, answer.data, headers=dict(answer.headers) or None
            )


class WaitingRoom:
    """Bounds the tasks that wait for a slot, which nothing on core NATS holds back."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._bytes = 0

    def admit(self, message: CoreMessage) -> bool:
        if len(self._sizes) >= MAX_WAITING_TASKS or self._bytes >= MAX_WAITING_BYTES:
            return False
        self._sizes[message.reply] = Answer(message.data, message.headers or {}).size
        self._bytes += self._sizes[message.reply]
        return True

    def release(self, message: CoreMessage) -> None:
        self._bytes -= self._sizes.pop(message.reply)


class Subscriber(Inflow):
    """Used like a `Puller`. It is in the group from `join` until `cancel`."""

    def __init__(self, client: Client, subject: str, queue: str) -> None:
        super().__init__()
        self._client = client
        self._subject, self._queue = subject, queue
        self._subscription: Subscription | None = None
        self._numbers = itertools.count()

    async def join(self) -> None:
        self._subscription = await self._client.subscribe(self._subject, self._queue, self._receive)
        await round_trip(self._client)

    async def cancel(self) -> list[Msg]:
        """Leave the group. Returns what arrived first, which the caller now holds."""
        if self._subscription:
            await leave(self._client, self._subscription)
        self._subscription = None
        return self._take_all()

    async def _receive(self, message: Msg) -> None:
        self._received.append(
            CoreMessage(
                self._client,
                message.subject,
                reply=str(next(self._numbers)),
                data=message.data,
                headers=message.headers,
                requester=message.reply,
            )
        )
        self._changed.set()
