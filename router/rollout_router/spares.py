"""More clients in a deliver group, among which the server divides a large backlog.

It pushes all that it may at once, and drops a client that falls 64 MB behind. Some servers never
again deliver what they were sending just then.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from nats.aio.client import Client

from rollout_router.verbatim import VerbatimClient

Use = Callable[[VerbatimClient, asyncio.Event], Awaitable[None]]
StayConnected = Callable[[Use], Coroutine[Any, Any, None]]


class Spares:
    def __init__(self, stay_connected: StayConnected | None) -> None:
        self._stay_connected = stay_connected
        self._clients: list[Client] = []
        self._connections: list[asyncio.Task[None]] = []

    def connected(self, wanted: int) -> list[Client] | None:
        """None until that many are up. Those beyond stay until `close`."""
        while self._stay_connected and len(self._connections) < wanted:
            self._connections.append(asyncio.create_task(self._stay_connected(self._use)))
        clients = [client for client in self._clients if client.is_connected]
        return clients if len(clients) >= wanted else None

    async def close(self) -> None:
        connections, self._connections = self._connections, []
        for connection in connections:
            connection.cancel()
        await asyncio.gather(*connections, return_exceptions=True)

    async def _use(self, client: VerbatimClient, closed: asyncio.Event) -> None:
        self._clients.append(client)
        try:
            await closed.wait()
        finally:
            self._clients.remove(client)
