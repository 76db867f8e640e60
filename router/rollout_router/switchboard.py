"""Following one connection's routes, and keeping a set of loops running for each."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from agentrollout.pulling import Puller, PullError
from agentrollout.stopping import run_until
from rollout_backends.errors import BackendError
from rollout_backends.jetstream import JetStream, JetStreamError
from rollout_backends.names import Names
from rollout_backends.routes import ROUTES_PREFIX, ROUTES_STREAM, parse_route
from rollout_router.forwarding import Forwarder
from rollout_router.line import MAX_BATCH, Line
from rollout_router.metrics import METRICS
from rollout_router.pulse import Pulse
from rollout_router.relaying import Relay
from rollout_router.share import LeasedRoute
from rollout_router.storing import Publisher
from rollout_router.sweeping import Sweeper
from rollout_router.tallying import FLUSH_SECONDS

_WATCH_PULL_SECONDS = 5.0
# How long a router that is told to exit stays for core answers, in case it is the only one.
_LINGER_SECONDS = 15.0
_CONNECTION_LOOK_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Switchboard:
    def __init__(self, publisher: Publisher, has_read_routes: asyncio.Event) -> None:
        self._has_read_routes = has_read_routes
        self._pulse = Pulse()
        self._publisher = publisher
        self._jetstream = JetStream(publisher.client)
        self._lines: dict[Names, Line] = {}
        self._loops: set[asyncio.Task[None]] = set()
        self._abandon = asyncio.Event()

    def stuck_loops(self) -> list[str]:
        if not self._publisher.client.is_connected:
            return []
        pulses = {str(names): line.pulse for names, line in self._lines.items()}
        pulses["the watch on routes"] = self._pulse
        return [name for name, pulse in pulses.items() if pulse.has_stopped]

    async def run(self, stop: asyncio.Event) -> None:
        """Until cancelled or stopped. Then the tasks in hand are stored and acked."""
        tallies = asyncio.create_task(self._send_tallies())
        reconnects = asyncio.create_task(self._announce_reconnects())
        try:
            with METRICS.showing(self._publisher.client, self._lines):
                await run_until(stop, self._keep_watching())
        finally:
            tallies.cancel()
            # A connection that is replaced has a successor, which must not be kept waiting.
            linger = 0 if stop.is_set() else _LINGER_SECONDS
            asyncio.get_running_loop().call_later(linger, self._abandon.set)
            reconnects.cancel()
            lines = list(self._lines.values())
            for line in lines:
                self._close(line.names)
            await asyncio.gather(*self._loops, return_exceptions=True)
            for line in lines:
                await line.tallier.flush(None)

    async def _keep_watching(self) -> None:
        complaint = ""
        while True:
            self._pulse.beat()
            try:
                await self._watch()
            except (BackendError, PullError, NatsError) as error:
                if isinstance(error, JetStreamError) and error.is_not_found:
                    self._has_read_routes.set()  # There are none before the first rollout.
                if complaint != str(error):
                    complaint = str(error)
                    logger.info("Waiting for routes: %s", complaint)
                await asyncio.sleep(0.5)

    async def _watch(self) -> None:
        """Read every route, then each change. Any doubt starts it again from the beginning."""
        reader = await self._jetstream.create_reader(ROUTES_STREAM)
        puller = Puller(self._publisher.client, ROUTES_STREAM, reader["name"])
        existing, received = reader["num_pending"], 0
        unconfirmed = set(self._lines)
        try:
            while True:
                self._pulse.beat()
                if received >= existing:
                    self._has_read_routes.set()
                while unconfirmed and received >= existing:
                    self._close(unconfirmed.pop())
                for message in await puller.take(MAX_BATCH, _WATCH_PULL_SECONDS):
                    received += 1
                    if message.metadata.sequence.consumer != received:
                        raise PullError("a change to a route went missing")
                    unconfirmed.discard(self._follow(message, is_new=received > existing))
        finally:
            await puller.cancel()

    def _follow(self, message: Msg, *, is_new: bool) -> Names | None:
        key = message.subject.removeprefix(ROUTES_PREFIX)
        names = None
        try:
            names = Names.from_route_key(key)
            route = parse_route(message.data)
        except ValueError as error:
            logger.error("Keeping what was known of route %s, which is unreadable: %s", key, error)
            return names
        if route is None:
            self._close(names)
            return names
        lease = 0.0
        if share := route.canary:
            age = 0.0 if is_new else (datetime.now(UTC) - share.renewed_at).total_seconds()
            lease = share.lease_seconds - max(age, 0)
        self._serve(names, LeasedRoute(route, time.monotonic() + lease))
        return names

    def _serve(self, names: Names, leased: LeasedRoute) -> None:
        old = self._lines.get(names)
        if old and bool(old.leased.route.core) != bool(leased.route.core):
            self._close(names)  # It is another rollout, of the same name.
        if names not in self._lines:
            line = self._lines[names] = Line(self._publisher, names, leased)
            loops = (
                [Relay(line, self._abandon).run()]
                if leased.route.core
                else [Forwarder(line).run(), Sweeper(line).run()]
            )
            for loop in loops:
                running = asyncio.create_task(loop)
                self._loops.add(running)
                running.add_done_callback(self._loops.discard)
            logger.info("%s: routing %s", names, leased.route.consumer)
        self._lines[names].follow(leased)

    def _close(self, names: Names) -> None:
        if line := self._lines.pop(names, None):
            line.stop()

    async def _send_tallies(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            for line in list(self._lines.values()):
                if line.leased.route.canary or line.tallier.has_counts:
                    share = line.leased.live_share
                    await line.tallier.flush(share.attempt if share else None)

    async def _announce_reconnects(self) -> None:
        """A server that restarts forgets every pull. One loop looks, in place of one a line."""
        client, seen = self._publisher.client, None
        while True:
            if seen != (state := (client.is_connected, client.stats["reconnects"])):
                seen = state
                for line in self._lines.values():
                    line.follow(line.leased)
            await asyncio.sleep(_CONNECTION_LOOK_SECONDS)
