"""Pulling from a JetStream consumer without ever holding a task that nobody is watching.

nats-py's `fetch` leaves its request open when it is cancelled or times out. A task that then
arrives sits in a buffer and spends a delivery. Here a request is always ended on the server first.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from agentrollout.inflow import Inflow

_QUIET_ENDINGS = ("404", "408")  # no messages; the request expired
# The server drops a client that falls 64 MB behind, with all else that uses its connection.
_MAX_ORDER_BYTES = 16 * 1024 * 1024
_ORDER_ENDINGS = ("Batch Completed", "Message Size Exceeds MaxBytes")
_BYTES_REFUSED = "Exceeded MaxRequestMaxBytes"
_CHECK_SECONDS = 2.0
_LOST_AFTER_SECONDS = 1.0
_QUIET_SECONDS = 0.1
_MAX_SETTLE_SECONDS = 0.5
_NO_ANSWER = "the consumer does not answer"


def pull_subject(stream: str, consumer: str) -> str:
    return f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"


async def let_settle(active_at: Callable[[], float | None]) -> None:
    """The server drops what it is in the middle of sending when we unsubscribe, and those tasks
    may then wait out their ack wait. `active_at` is None once nothing more can come."""
    give_up_at = time.monotonic() + _MAX_SETTLE_SECONDS
    while (last := active_at()) is not None:
        if time.monotonic() >= min(last + _QUIET_SECONDS, give_up_at):
            return
        await asyncio.sleep(_QUIET_SECONDS / 10)


async def round_trip(client: Client) -> bool:
    """Twice, because nats-py sends a ping ahead of the commands that wait in its buffer."""
    with contextlib.suppress(NatsError, TimeoutError):
        for _ in range(2):
            await client.flush(int(_CHECK_SECONDS))
        return True
    return False


async def leave(client: Client, subscription: Subscription | None) -> None:
    """Unsubscribe, and handle all that the server had sent by then.

    `drain` alone is not enough: its ping overtakes its own UNSUB, and it then drops what the
    server sent between the two.
    """
    if subscription and client.is_connected:
        with contextlib.suppress(NatsError):
            await client._send_unsubscribe(subscription._id)
        await round_trip(client)
    if subscription:
        with contextlib.suppress(NatsError, TimeoutError):
            async with asyncio.timeout(_CHECK_SECONDS):
                if client.is_connected:
                    await subscription.drain()  # type: ignore[no-untyped-call]
                else:
                    await subscription.unsubscribe()


class PullError(Exception):
    """The server refused the request: the consumer is gone, or has a new leader."""


class Puller(Inflow):
    def __init__(
        self, client: Client, stream: str, consumer: str, check_seconds: float = _CHECK_SECONDS
    ) -> None:
        """Whoever calls `interrupt` on a reconnect has no need for a short `check_seconds`."""
        super().__init__()
        self._client = client
        self._check_seconds = check_seconds
        self._request_subject = pull_subject(stream, consumer)
        self._subscription: Subscription | None = None
        self._inbox = ""
        self._requests = 0
        self._may_limit_bytes = True
        self._outstanding = 0
        self._lost_at = 0.0
        self._active_at = 0.0
        self._reconnects = 0
        self._refusal: str | None = None

    @property
    def has_order(self) -> bool:
        """Whether `take` will go on with an earlier request, whatever its `limit`."""
        return bool(self._received) or self._request_is_open()

    async def take(self, limit: int, expires: float) -> list[Msg]:
        """Wait briefly for tasks. What has not come of `limit` stays on order for `expires`."""
        if self._outstanding > 0 and not self._request_is_open():
            # The server may still hold it, and would serve it beside the next one.
            await self._unsubscribe()
            if self._outstanding > 0 and self._is_same_connection():
                self._refusal = _NO_ANSWER
            self._outstanding = 0
        if not self._received and not self._refusal:
            if not self._request_is_open():
                await self._request(limit, expires)
            await self._wait(min(self._check_seconds, self._lost_at - time.monotonic()))
        self._changed.clear()
        received = self._take_all()
        refusal, self._refusal = self._refusal, None
        if refusal and not received:
            raise PullError(refusal)
        return received

    async def cancel(self) -> list[Msg]:
        """Withdraw the open request. Returns what arrived first, which the caller now holds."""
        await let_settle(lambda: self._active_at if self._request_is_open() else None)
        await self._unsubscribe()
        self._outstanding, self._refusal = 0, None
        return self._take_all()

    async def _unsubscribe(self) -> None:
        subscription, self._subscription = self._subscription, None
        await leave(self._client, subscription)

    def _request_is_open(self) -> bool:
        is_current = self._is_same_connection() and time.monotonic() < self._lost_at
        return self._outstanding > 0 and is_current

    def _is_same_connection(self) -> bool:
        # A server that restarts forgets its requests and says nothing.
        return self._client.is_connected and self._reconnects == self._client.stats["reconnects"]

    async def _request(self, limit: int, expires: float) -> None:
        self._lost_at = time.monotonic() + expires + _LOST_AFTER_SECONDS
        if not self._client.is_connected:
            return  # Requests that queued up meanwhile would all be served at once.
        if not self._subscription:
            self._inbox = self._client.new_inbox()
            self._subscription = await self._client.subscribe(
                f"{self._inbox}.*", cb=self._receive, pending_bytes_limit=0
            )
        self._requests += 1
        order = self._order(limit)
        self._outstanding, self._active_at = order["batch"], time.monotonic()
        self._reconnects = self._client.stats["reconnects"]
        body = json.dumps(order | {"expires": int(expires * 1e9)}).encode()
        await self._client.publish(self._request_subject, body, f"{self._inbox}.{self._requests}")

    def _order(self, limit: int) -> dict[str, int]:
        surely_fit = max(1, _MAX_ORDER_BYTES // self._client.max_payload)
        if limit > surely_fit > 1 and self._may_limit_bytes:
            return {"batch": limit, "max_bytes": _MAX_ORDER_BYTES}
        return {"batch": min(limit, surely_fit)}

    async def _receive(self, message: Msg) -> None:
        if message.reply:
            self._received.append(message)
            self._outstanding -= 1
            self._active_at = time.monotonic()
        elif message.subject == f"{self._inbox}.{self._requests}":
            self._outstanding = 0
            headers = message.headers or {}
            cause = headers.get("Description") or _NO_ANSWER
            if cause.startswith(_BYTES_REFUSED):
                self._may_limit_bytes = False
            elif headers.get("Status") not in _QUIET_ENDINGS and cause not in _ORDER_ENDINGS:
                self._refusal = cause
        self._changed.set()
