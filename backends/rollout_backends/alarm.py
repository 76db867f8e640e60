"""Hearing at once that a new canary fails most of its tasks, between two looks.

What is heard is only a hint to look. It is never evidence, so a record that is missed or heard
twice changes no verdict.
"""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import UTC, datetime

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError
from pydantic import ValidationError

from agentrollout.contract import ResultRecord

# The server sends no more than this, so a busy canary costs no more than a quiet one.
MAX_RECORDS = 100
# Seconds of quiet after each ring. When they are used up, it rings no more.
PAUSES = (0.2, 0.2, 0.3, 0.3, 0.5, 0.5, 1.0, 1.0, 2.0, 2.0)
# No test condemns a canary on fewer.
_MIN_FAILURES = 3


class Alarm:
    """Listens to the first records on a subject, and calls `wake` while most are failures."""

    def __init__(self, client: Client, subject: str, wake: Callable[[], None]) -> None:
        self._client = client
        self._subject = subject
        self._wake = wake
        self._subscription: Subscription | None = None
        self._heard = self._failures = self._completions = 0
        self._pauses = list(PAUSES)
        self._pause: asyncio.TimerHandle | None = None
        self._has_news = False
        self._rang_at: datetime | None = None

    async def listen(self) -> None:
        """Best effort, and tried again by the next call."""
        if self._subscription or not self._client.is_connected:
            return
        with contextlib.suppress(NatsError):
            self._subscription = await self._client.subscribe(self._subject, cb=self._hear)
            await self._subscription.unsubscribe(limit=MAX_RECORDS)

    def answer(self, now: datetime) -> bool:
        """Whether it had rung by `now`. A later ring is kept for the pass that it has asked for."""
        if not self._rang_at or self._rang_at > now:
            return False
        self._rang_at = None
        return True

    async def close(self) -> None:
        self._pauses.clear()
        if self._subscription:
            with contextlib.suppress(NatsError):
                await self._subscription.unsubscribe()

    async def _hear(self, message: Msg) -> None:
        self._heard += 1
        try:
            record = ResultRecord.model_validate_json(message.data)
        except ValidationError:
            return
        if not record.is_first_attempt:
            return
        if record.outcome == "completed":
            self._completions += 1
            return
        self._failures += 1
        self._has_news = True
        if not self._pause:
            self._ring()

    def _ring(self) -> None:
        self._pause = None
        mostly_fails = self._failures >= max(_MIN_FAILURES, self._completions + 1)
        if not (self._has_news and mostly_fails and self._pauses):
            return
        # Once no more is sent, what goes unheard is taken to be more of the same.
        self._has_news = self._heard >= MAX_RECORDS
        self._rang_at = self._rang_at or datetime.now(UTC)
        self._pause = asyncio.get_running_loop().call_later(self._pauses.pop(0), self._ring)
        self._wake()
