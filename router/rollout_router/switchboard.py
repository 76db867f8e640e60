"""Following one connection's routes, and giving each to the client that is to serve it."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from agentrollout.pulling import Puller, PullError
from agentrollout.stopping import run_until
from rollout_backends.errors import BackendError
from rollout_backends.jetstream import JetStream, JetStreamError
from rollout_backends.names import Names
from rollout_backends.routes import ROUTES_PREFIX, ROUTES_STREAM, Route, parse_route
from rollout_router.branch import Branch
from rollout_router.exchange import Exchange
from rollout_router.line import MAX_BATCH, Line
from rollout_router.metrics import METRICS
from rollout_router.pulse import Pulse
from rollout_router.share import LeasedRoute
from rollout_router.storing import Publisher

_WATCH_PULL_SECONDS = 5.0
# How long a router that is told to exit stays for core answers, in case it is the only one.
_LINGER_SECONDS = 15.0

logger = logging.getLogger(__name__)


class Switchboard:
    def __init__(
        self,
        publisher: Publisher,
        has_read_routes: asyncio.Event,
        open_branch: Callable[[str], Branch],
    ) -> None:
        self._has_read_routes = has_read_routes
        self._open_branch = open_branch
        self._pulse = Pulse()
        self._publisher = publisher
        self._jetstream = JetStream(publisher.client)
        self._routes: dict[Names, Route] = {}
        self._shared = Exchange(publisher)
        self._branches: dict[str, Branch] = {}
        self._closing: dict[asyncio.Task[None], Branch] = {}

    def stuck_loops(self) -> list[str]:
        lines = self._lines().values()
        pulses = {str(line.names): line.pulse for line in lines if line.client.is_connected}
        if self._publisher.client.is_connected:
            pulses["the watch on routes"] = self._pulse
        return [name for name, pulse in pulses.items() if pulse.has_stopped]

    async def run(self, stop: asyncio.Event) -> None:
        """Until cancelled or stopped. Then the tasks in hand are stored and acked."""
        try:
            with METRICS.showing(self._publisher.client, self._lines):
                await run_until(stop, self._keep_watching())
        finally:
            # A connection that is replaced has a successor, which must not be kept waiting.
            linger = 0 if stop.is_set() else _LINGER_SECONDS
            branches = (*self._branches.values(), *self._closing.values())
            await asyncio.gather(
                self._shared.close(linger), *(branch.close(linger) for branch in branches)
            )

    def _lines(self) -> dict[Names, Line]:
        # Copies, because a scrape may run on another thread.
        exchanges = [self._shared, *(b.exchange for b in self._branches.copy().values())]
        return {n: line for e in filter(None, exchanges) for n, line in e.lines.copy().items()}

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
        unconfirmed = set(self._routes)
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
        route, old = leased.route, self._routes.get(names)
        if old and (bool(old.core), _is_paced(old)) != (bool(route.core), _is_paced(route)):
            self._close(names)  # It is another kind of source, under the same name.
        self._routes[names] = route
        if _is_paced(route):
            self._shared.serve(names, leased)
            return
        if names.namespace not in self._branches:
            self._branches[names.namespace] = self._open_branch(names.namespace)
        self._branches[names.namespace].serve(names, leased)

    def _close(self, names: Names) -> None:
        route = self._routes.pop(names, None)
        if not route or _is_paced(route):
            self._shared.drop(names)
            return
        branch = self._branches[names.namespace]
        branch.drop(names)
        if not branch.routes:
            closing = asyncio.create_task(branch.close(linger=None))
            self._closing[closing] = self._branches.pop(names.namespace)
            closing.add_done_callback(self._closing.pop)


def _is_paced(route: Route) -> bool:
    """Whether its tasks come only when they are asked for."""
    return not route.core and not route.deliver_subject
