"""Tasks that the server has sent, kept until they are taken."""

import asyncio
import contextlib

from nats.aio.msg import Msg


class Inflow:
    def __init__(self) -> None:
        self._received: list[Msg] = []
        self._changed = asyncio.Event()

    async def take(self, limit: int, expires: float) -> list[Msg]:
        """Wait up to `expires` for tasks. Returns all that have come, whatever the `limit`."""
        if not self._received:
            await self._wait(expires)
        self._changed.clear()
        return self._take_all()

    def interrupt(self) -> None:
        """Make `take` return now."""
        self._changed.set()

    async def _wait(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def _take_all(self) -> list[Msg]:
        received, self._received = self._received, []
        return received
