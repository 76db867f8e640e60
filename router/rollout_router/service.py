"""The router process: every rollout, on every NATS connection."""

import asyncio
from functools import partial
from typing import Any

from rollout_api.connections import Connections, NatsConnection
from rollout_backends.names import ROUTER_INBOX
from rollout_backends.reconnecting import stay_connected
from rollout_backends.running import Address, listening, stop_on_signals
from rollout_router.branch import Branch
from rollout_router.storing import Publisher
from rollout_router.switchboard import Switchboard
from rollout_router.verbatim import VerbatimClient


class _RouterClient(VerbatimClient):
    """By its inbox, the operator tells a router's pulls from a trespasser's."""

    async def connect(self, *args: Any, **options: Any) -> None:
        options["inbox_prefix"] = ROUTER_INBOX
        await super().connect(*args, **options)


class Router:
    def __init__(self) -> None:
        self._switchboards: dict[str, Switchboard] = {}
        self._has_read_routes = asyncio.Event()

    def why_stuck(self) -> str | None:
        stuck = [loop for board in self._switchboards.values() for loop in board.stuck_loops()]
        return f"No progress in routing: {', '.join(stuck)}." if stuck else None

    def why_unready(self) -> str | None:
        """One connection is enough: a tenant's dead server must not hold up an upgrade."""
        if self._has_read_routes.is_set():
            return None
        return "Has not read the routes of any NATS connection yet."

    async def serve(self, name: str, connection: NatsConnection) -> None:
        """Route until cancelled."""
        route = partial(self._route, name, connection)
        await stay_connected(name, connection, _RouterClient, route)

    async def _route(
        self, name: str, connection: NatsConnection, client: VerbatimClient, closed: asyncio.Event
    ) -> None:
        def open_branch(namespace: str) -> Branch:
            label = f"{name} (for {namespace})"
            return Branch(partial(stay_connected, label, connection, _RouterClient))

        publisher = Publisher(client)
        await publisher.start()
        self._switchboards[name] = Switchboard(publisher, self._has_read_routes, open_branch)
        try:
            await self._switchboards[name].run(closed)
        finally:
            del self._switchboards[name]


def run(connections: Connections, listen: Address | None) -> None:
    """Route until SIGTERM or SIGINT."""

    async def main() -> None:
        router, stop = Router(), asyncio.Event()
        stop_on_signals(stop)
        async with listening(listen, router), asyncio.TaskGroup() as group:
            servers = [group.create_task(router.serve(*item)) for item in connections.nats.items()]
            await stop.wait()
            for server in servers:
                server.cancel()

    asyncio.run(main())
