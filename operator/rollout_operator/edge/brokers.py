"""The operator's NATS connections. Each connects by itself, so a dead one delays no other."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from functools import partial

from nats.aio.client import Client

from agentrollout.domains import DomainClient
from rollout_api.connections import Connections
from rollout_backends.binding import PullListener
from rollout_backends.jetstream import JetStream
from rollout_backends.reconnecting import stay_connected
from rollout_backends.shadow.trespass import TrespassWatch

_FIRST_TRY_SECONDS = 2.0


class Broker:
    def __init__(self, client: Client) -> None:
        self.jetstream = JetStream(client)
        self.listener = PullListener(client)
        self.trespass = TrespassWatch(client)


@contextlib.asynccontextmanager
async def open_brokers(connections: Connections) -> AsyncIterator[Mapping[str, Broker]]:
    """The mapping stays current: a connection that is made again is a new Broker."""
    brokers = {name: Broker(Client()) for name in connections.nats}
    unconnected, all_connected = set(brokers), asyncio.Event()

    async def use(name: str, client: Client, closed: asyncio.Event) -> None:
        brokers[name] = Broker(client)
        unconnected.discard(name)
        if not unconnected:
            all_connected.set()
        await closed.wait()

    loops = [
        asyncio.create_task(stay_connected(name, connection, DomainClient, partial(use, name)))
        for name, connection in connections.nats.items()
    ]
    try:
        # Otherwise every restart would report an outage.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(all_connected.wait(), _FIRST_TRY_SECONDS)
        yield brokers
    finally:
        for loop in loops:
            loop.cancel()
        await asyncio.gather(*loops, return_exceptions=True)
