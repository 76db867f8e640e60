"""Pushed tasks, between the subscription that gets them and the loop that takes them."""

import asyncio
import contextlib

from nats.aio.msg import Msg


class Arrivals:
    def __init__(self) -> None:
        self._received: list[Msg] = []
        self._changed = asyncio.Event()

    def interrupt(self) -> None:
        """Make `take` return now."""
        self._changed.set()

    async def _wait(self, seconds: float) -> list[Msg]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        self._changed.clear()
        return self._hand_over()

    def _hand_over(self) -> list[Msg]:
        received, self._received = self._received, []
        return received
