"""Taking tasks from a push consumer, as one member of its deliver group.

The server sends as many as the consumer's `max_ack_pending` allows, wanted or not. A task that a
client drops has spent a delivery, so none is dropped here.
"""

import contextlib
import time

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from agentrollout.inflow import Inflow
from agentrollout.pulling import leave, let_settle

_CONTROL = "100"  # the status of a heartbeat, and of a request for flow control
_STALLED = "Nats-Consumer-Stalled"


class Receiver(Inflow):
    """Used like a `Puller`. It is in the group from `take` until `cancel`."""

    def __init__(
        self, client: Client, stream: str, consumer: str, subject: str, group: str
    ) -> None:
        super().__init__()
        self._client = client
        self._source = f".{stream}.{consumer}."
        self._subject, self._group = subject, group
        self._subscription: Subscription | None = None
        self._active_at = 0.0
        self._resume_subject = ""

    async def take(self, limit: int, expires: float) -> list[Msg]:
        if not self._subscription:
            self._subscription = await self._client.subscribe(
                self._subject, self._group, self._receive, pending_bytes_limit=0
            )
        if not self._received:
            await self._resume()
        return await super().take(limit, expires)

    async def cancel(self) -> list[Msg]:
        """Leave the group. Returns what arrived first, which the caller now holds."""
        self._active_at = time.monotonic()  # Each ack that was just sent brings another task.
        await let_settle(lambda: self._active_at if self._subscription else None)
        subscription, self._subscription = self._subscription, None
        await leave(self._client, subscription)
        await self._resume()  # Or the rest of the group would wait for a heartbeat.
        return self._take_all()

    async def _resume(self) -> None:
        """Flow control is answered only once the tasks before it have been taken."""
        subject, self._resume_subject = self._resume_subject, ""
        if subject:
            with contextlib.suppress(NatsError):
                await self._client.publish(subject)

    async def _receive(self, message: Msg) -> None:
        headers = message.headers or {}
        # Anyone may publish to a deliver subject, and so may another consumer.
        if message.reply.startswith("$JS.ACK.") and self._source in message.reply:
            self._received.append(message)
            self._active_at = time.monotonic()
        elif headers.get("Status") == _CONTROL and (
            subject := message.reply or headers.get(_STALLED, "")
        ).startswith("$JS.FC."):
            self._resume_subject = subject
        else:
            return
        self._changed.set()
