"""Taking tasks from a push consumer, as one member of its deliver group.

The server sends as many as the consumer's `max_ack_pending` allows, wanted or not. A task that a
client drops has spent a delivery, so none is dropped here.
"""

import asyncio
import contextlib
import logging
import re
import time

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from agentrollout.complaints import Complaints
from agentrollout.inflow import Inflow
from agentrollout.pulling import leave, let_settle

_CONTROL = "100"  # the status of a heartbeat, and of a request for flow control
_STALLED = "Nats-Consumer-Stalled"
# We publish to these, and a server closes a connection for a line that is broken or over 4 KB.
_ANSWERABLE = re.compile(rb"[^\x00-\x20\x7f]{1,3072}")
_MAX_BURST_SECONDS = 5.0

logger = logging.getLogger(__name__)


class Receiver(Inflow):
    """Used like a `Puller`. It is in the group from `take` until `cancel`."""

    def __init__(
        self, client: Client, stream: str, consumer: str, subject: str, group: str
    ) -> None:
        super().__init__()
        self._client = client
        self._source = f".{stream}.{consumer}."
        self._subject, self._group = subject, group
        self._spares: list[Client] = []
        self._subscriptions: dict[Client, Subscription] = {}
        self._active_at = 0.0
        self._resume_subject = ""
        self._complaints = Complaints()
        self._joined_at = 0.0

    @property
    def is_member(self) -> bool:
        return bool(self._subscriptions)

    @property
    def joined_at(self) -> float | None:
        """None while it is not a member."""
        return self._joined_at if self.is_member else None

    async def spread_over(self, spares: list[Client]) -> None:
        """These clients join the group too, from the next `take`. Former ones leave now."""
        self._spares = spares
        if former := self._subscriptions.keys() - {self._client, *spares}:
            await self._leave(former)

    async def take(self, limit: int, expires: float) -> list[Msg]:
        for client in (*self._spares, self._client):
            if client not in self._subscriptions:
                self._joined_at = time.monotonic()
                self._subscriptions[client] = await client.subscribe(
                    self._subject, self._group, self._receive, pending_bytes_limit=0
                )
        if not self._received:
            await self._resume()
        return await super().take(limit, expires)

    async def cancel(self) -> list[Msg]:
        """Leave the group. Returns what arrived first, which the caller now holds."""
        self._active_at = time.monotonic()  # Each ack that was just sent brings another task.
        give_up_at = self._active_at + _MAX_BURST_SECONDS
        while self.is_member:
            count = len(self._received)
            await let_settle(lambda: self._active_at)
            # A backlog comes in one burst, which ends at `max_ack_pending`.
            is_burst = len(self._received) > count and self._received[-1].metadata.num_pending
            if not is_burst or time.monotonic() > give_up_at:
                await self._leave(set(self._subscriptions))
        await self._resume()  # Or the rest of the group would wait for a heartbeat.
        return self._take_all()

    async def _leave(self, clients: set[Client]) -> None:
        await asyncio.gather(*(leave(c, self._subscriptions.pop(c)) for c in clients))

    async def _resume(self) -> None:
        """Flow control is answered only once the tasks before it have been taken."""
        subject, self._resume_subject = self._resume_subject, ""
        if subject:
            with contextlib.suppress(NatsError):
                await self._client.publish(subject)

    async def _receive(self, message: Msg) -> None:
        headers = message.headers or {}
        # Anyone may publish to a deliver subject, and so may another consumer.
        if self._is_own(message.reply, "$JS.ACK."):
            self._received.append(message)
            self._active_at = time.monotonic()
        elif headers.get("Status") == _CONTROL and self._is_own(
            subject := message.reply or headers.get(_STALLED, ""), "$JS.FC."
        ):
            self._resume_subject = subject
        else:
            if message.reply.startswith("$JS.ACK."):
                self._complain()
            return
        self._changed.set()

    def _is_own(self, subject: str, prefix: str) -> bool:
        is_named = subject.startswith(prefix) and self._source in subject
        return is_named and bool(_ANSWERABLE.fullmatch(subject.encode()))

    def _complain(self) -> None:
        if self._complaints.is_due():
            logger.error(
                "Another consumer than %s pushes to %s. Its tasks are not taken, which can spend "
                "their deliveries. Give each consumer a deliver_subject of its own.",
                self._source.strip("."),
                self._subject,
            )
