"""What the loops that serve one rollout share."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from nats.errors import Error as NatsError

from agentrollout.complaints import Complaints
from agentrollout.pulling import PullError
from rollout_api.keys import TRACKS, Track
from rollout_backends.errors import BackendError
from rollout_backends.jetstream import JetStream
from rollout_backends.lanes import Lanes
from rollout_backends.names import Names
from rollout_router.pulse import Pulse
from rollout_router.share import LeasedRoute
from rollout_router.storing import Publisher
from rollout_router.tallying import Tallier

MAX_BATCH = 256
_RETRY_SECONDS = 0.5

logger = logging.getLogger(__name__)


class Alarm:
    """A sleep that can be cut short. A ring that comes early is not lost."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._rung.wait()
        self._rung.clear()


@dataclass(slots=True)
class Totals:
    """What this router has done for the rollout, for its metrics."""

    stored: dict[Track, int] = field(default_factory=lambda: dict.fromkeys(TRACKS, 0))
    moved_from: dict[Track, int] = field(default_factory=lambda: dict.fromkeys(TRACKS, 0))
    spilled: int = 0
    store_failures: int = 0
    turned_away: int = 0


class Line:
    def __init__(self, publisher: Publisher, names: Names, leased: LeasedRoute) -> None:
        self.publisher = publisher
        self.client = publisher.client
        self.jetstream = JetStream(self.client)
        self.names = names
        self.lanes = Lanes(self.jetstream, names)
        self.tallier = Tallier(self.client, names)
        self.totals = Totals()
        self.leased = leased
        self.stopping = False
        self.pulse = Pulse()
        self.sweep_alarm = Alarm()
        self.on_change: list[Callable[[], None]] = []
        self._complaints = Complaints()

    def follow(self, leased: LeasedRoute) -> None:
        self.leased = leased
        self._announce_change()

    def stop(self) -> None:
        self.stopping = True
        self._announce_change()

    def _announce_change(self) -> None:
        for wake in self.on_change:
            wake()

    def count(self, track: Track, attempt: int | None, key: bytes, *, in_share: bool) -> None:
        """A task has reached its track: once for the metrics, and once for the operator."""
        to_canary = track == "canary"
        self.totals.stored[track] += 1
        self.totals.spilled += in_share and not to_canary
        if attempt is not None:
            self.tallier.count(attempt, to_canary=to_canary, in_share=in_share, key=key)

    async def repeat(self, step: Callable[[], Awaitable[None]], alarm: Alarm) -> None:
        """No failure ends a loop, or reaches another rollout's."""
        while not self.stopping:
            self.pulse.beat()
            if not await self.attempt(step):
                await alarm.sleep(_RETRY_SECONDS)

    async def attempt(self, step: Callable[[], Awaitable[None]]) -> bool:
        """False if it failed, which is logged."""
        try:
            await step()
        except Exception as error:
            expected = isinstance(error, BackendError | PullError | NatsError | TimeoutError)
            if self._complaints.is_due():
                logger.warning("%s: %s", self.names, error, exc_info=not expected)
            return False
        return True
