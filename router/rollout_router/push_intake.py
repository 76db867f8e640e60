"""Taking tasks as a member of the deliver group of the user's push consumer."""

import asyncio
import logging
import time

from nats.aio.msg import Msg

from agentrollout.pulling import pull_subject
from agentrollout.receiving import Receiver
from rollout_backends.consumer_readers import STAND_ASIDE_SECONDS
from rollout_backends.jetstream import NANOSECONDS, Document
from rollout_backends.names import ROUTER_INBOX
from rollout_router.credit import Credit
from rollout_router.intake import TAKE_SECONDS, Intake
from rollout_router.line import MAX_BATCH, Line
from rollout_router.rescuing import Rescuer
from rollout_router.spares import Spares, StayConnected

# Nobody listens there. A member of a deliver group can be told from another only by its acks.
_SIGNATURE = f"{ROUTER_INBOX}.signature"
_ROOM_LOOK_SECONDS = 0.25
_SPARES_SECONDS = 5.0
_SPARES_LOOK_SECONDS = 0.05
_SHORTEST_WATCH_SECONDS = 0.5
_LONGEST_WATCH_SECONDS = 10.0

logger = logging.getLogger(__name__)


class PushIntake(Intake):
    """A push consumer stops only when its group is empty. What it has sent by then is stored
    past the lane's room: held instead, each task would spend a delivery on every crash."""

    _source: Receiver
    _signature = _SIGNATURE

    def __init__(self, line: Line, stable: Credit, stay_connected: StayConnected | None) -> None:
        super().__init__(line, stable)
        route = self._route = line.leased.route
        assert route.deliver_subject
        assert route.deliver_group
        self._source = Receiver(
            line.client, route.stream, route.consumer, route.deliver_subject, route.deliver_group
        )
        self._spares = Spares(stay_connected)
        self._returns_at = 0.0
        self._room_look: asyncio.Task[bool] | None = None
        self._rescuer = Rescuer(line, self._hand_over)
        self._rescued: list[Msg] = []
        self._rescued_are_taken = asyncio.Event()
        self._watch_seconds = _SHORTEST_WATCH_SECONDS
        self._has_watched = asyncio.Event()
        self._watching = asyncio.create_task(self._keep_watching())

    async def may_take(self) -> bool:
        if look := self._room_look:
            self._room_look = None
            await look
        if time.monotonic() < self._returns_at:
            return False
        pods = self._line.leased.route.stable_pods
        if self._stable.room(pods) <= 0:
            self._room_look = asyncio.create_task(self._stable.refresh())
            # Tasks keep coming during a slow look, and nothing keeps them alive.
            await asyncio.wait([self._room_look], timeout=_ROOM_LOOK_SECONDS)
        return self._stable.room(pods) > 0

    async def take(self) -> list[Msg]:
        # Joining brings the backlog, and the rescuer must know how things stood before.
        await self._has_watched.wait()
        await self._spread()
        messages = await self._source.take(MAX_BATCH, 0 if self._rescued else TAKE_SECONDS)
        rescued, self._rescued = self._rescued, []
        self._rescued_are_taken.set()
        return self._noted(messages) + rescued

    async def pause(self) -> list[Msg]:
        return await self.cancel()

    async def answer_probe(self) -> None:
        """A push consumer refuses the pull, which is only a sign."""
        self._stay_out(STAND_ASIDE_SECONDS)
        subject = pull_subject(self._route.stream, self._route.consumer)
        await self._line.client.publish(subject, b'{"batch": 1, "no_wait": true}', _SIGNATURE)

    async def close(self) -> None:
        tasks = [task for task in (self._watching, self._room_look) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(self._spares.close(), *tasks, return_exceptions=True)

    def note_stored(self, message: Msg) -> None:
        self._rescuer.note_stored(message)

    def _noted(self, messages: list[Msg]) -> list[Msg]:
        if messages:
            self.largest_order = max(len(messages), self.largest_order // 2)
        return messages

    def _stay_out(self, seconds: float) -> None:
        self._returns_at = max(self._returns_at, time.monotonic() + seconds)

    async def _spread(self) -> None:
        """If spare clients cannot be had, it goes on without them."""
        wanted = self._line.leased.route.spare_clients
        if not wanted:
            await self._source.spread_over([])
            await self._spares.close()
            return
        give_up_at = time.monotonic() + (0 if self._source.is_member else _SPARES_SECONDS)
        while (spares := self._spares.connected(wanted)) is None:
            if time.monotonic() >= give_up_at:
                break
            await asyncio.sleep(_SPARES_LOOK_SECONDS)
        await self._source.spread_over(spares or self._spares.connected(0) or [])

    async def _keep_watching(self) -> None:
        """With no pulse: rescued tasks wait for room in the lane, for as long as that takes."""
        while True:
            await self._line.attempt(self._watch)
            self._has_watched.set()
            await asyncio.sleep(self._watch_seconds)

    async def _watch(self) -> None:
        """For the two ways in which a send that fails leaves tasks undelivered."""
        consumer = await self._read_consumer()
        ack_wait = consumer["config"]["ack_wait"] / NANOSECONDS
        self._watch_seconds = min(max(ack_wait, _SHORTEST_WATCH_SECONDS), _LONGEST_WATCH_SECONDS)
        if await self._is_overlooked(consumer):
            logger.warning("%s: NATS has stopped pushing. Joining anew.", self._line.names)
            # Only an empty group wakes it, so every other router must look meanwhile, and leave.
            self._stay_out(self._watch_seconds + 2 * STAND_ASIDE_SECONDS)
            self.interrupt()
        await self._rescuer.follow(consumer)

    async def _is_overlooked(self, consumer: Document) -> bool:
        """After one failed send, servers before 2.10.28 can take a group with members for empty."""
        if consumer.get("push_bound") or not (joined_at := self._source.joined_at):
            return False
        await asyncio.sleep(STAND_ASIDE_SECONDS)  # It may only just have joined.
        is_bound = (await self._read_consumer()).get("push_bound")
        return not is_bound and self._source.joined_at == joined_at

    async def _read_consumer(self) -> Document:
        route = self._route
        return await self._line.jetstream.call(f"CONSUMER.INFO.{route.stream}.{route.consumer}")

    async def _hand_over(self, rescued: list[Msg]) -> None:
        self._rescued = rescued
        self._has_watched.set()
        self._rescued_are_taken.clear()
        self.interrupt()
        await self._rescued_are_taken.wait()
