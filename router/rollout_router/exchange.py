"""Keeping a set of loops running for each route that one NATS client serves."""

import asyncio
import logging

from rollout_backends.names import Names
from rollout_router.forwarding import Forwarder
from rollout_router.line import Line
from rollout_router.relaying import Relay
from rollout_router.share import LeasedRoute
from rollout_router.spares import StayConnected
from rollout_router.storing import Publisher
from rollout_router.sweeping import Sweeper
from rollout_router.tallying import FLUSH_SECONDS

_CONNECTION_LOOK_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Exchange:
    def __init__(self, publisher: Publisher, stay_connected: StayConnected | None = None) -> None:
        self._stay_connected = stay_connected
        self.lines: dict[Names, Line] = {}
        self._publisher = publisher
        self._loops: set[asyncio.Task[None]] = set()
        self._abandon = asyncio.Event()
        self._chores = [
            asyncio.create_task(chore)
            for chore in (self._send_tallies(), self._announce_reconnects())
        ]

    def serve(self, names: Names, leased: LeasedRoute) -> None:
        if names not in self.lines:
            line = self.lines[names] = Line(self._publisher, names, leased)
            loops = (
                [Relay(line, self._abandon).run()]
                if leased.route.core
                else [Forwarder(line, self._stay_connected).run(), Sweeper(line).run()]
            )
            for loop in loops:
                running = asyncio.create_task(loop)
                self._loops.add(running)
                running.add_done_callback(self._loops.discard)
            logger.info("%s: routing %s", names, leased.route.consumer)
        self.lines[names].follow(leased)

    def drop(self, names: Names) -> None:
        if line := self.lines.pop(names, None):
            line.stop()

    async def close(self, linger: float | None) -> None:
        """The tasks in hand are stored and acked. Core answers are awaited for up to `linger`."""
        for chore in self._chores:
            chore.cancel()
        if linger is not None:
            asyncio.get_running_loop().call_later(linger, self._abandon.set)
        lines = list(self.lines.values())
        for line in lines:
            self.drop(line.names)
        await asyncio.gather(*self._loops, return_exceptions=True)
        for line in lines:
            await line.tallier.flush(None)

    async def _send_tallies(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            for line in list(self.lines.values()):
                if line.leased.route.canary or line.tallier.has_counts:
                    share = line.leased.live_share
                    await line.tallier.flush(share.attempt if share else None)

    async def _announce_reconnects(self) -> None:
        """A server that restarts forgets every pull. One loop looks, in place of one a line."""
        client, seen = self._publisher.client, None
        while True:
            if seen != (state := (client.is_connected, client.stats["reconnects"])):
                seen = state
                for line in self.lines.values():
                    line.follow(line.leased)
            await asyncio.sleep(_CONNECTION_LOOK_SECONDS)
