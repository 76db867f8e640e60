"""A namespace's own NATS client, for the routes whose tasks come unasked.

Whatever shares a client with a burst waits behind it, and is lost with it if the server drops the
client as a slow consumer.
"""

import asyncio

from agentrollout.stopping import run_until
from rollout_backends.names import Names
from rollout_router.exchange import Exchange
from rollout_router.share import LeasedRoute
from rollout_router.spares import StayConnected
from rollout_router.storing import Publisher
from rollout_router.verbatim import VerbatimClient


class Branch:
    def __init__(self, stay_connected: StayConnected) -> None:
        self._stay_connected = stay_connected
        self.routes: dict[Names, LeasedRoute] = {}
        self.exchange: Exchange | None = None
        self._last_exchange: Exchange | None = None
        self._hang_up = asyncio.Event()
        self._connected = asyncio.create_task(run_until(self._hang_up, stay_connected(self._use)))

    def serve(self, names: Names, leased: LeasedRoute) -> None:
        self.routes[names] = leased
        if self.exchange:
            self.exchange.serve(names, leased)

    def drop(self, names: Names) -> None:
        del self.routes[names]
        if self.exchange:
            self.exchange.drop(names)

    async def close(self, linger: float | None) -> None:
        self.routes.clear()
        try:
            if self._last_exchange:  # It may be closing already, and must not be cut short.
                await self._last_exchange.close(linger)
        finally:
            self._hang_up.set()
        await self._connected

    async def _use(self, client: VerbatimClient, closed: asyncio.Event) -> None:
        publisher = Publisher(client)
        await publisher.start()
        exchange = self.exchange = self._last_exchange = Exchange(publisher, self._stay_connected)
        try:
            for names, leased in self.routes.items():
                exchange.serve(names, leased)
            await closed.wait()
        finally:
            self.exchange = None
            await exchange.close(linger=0)
