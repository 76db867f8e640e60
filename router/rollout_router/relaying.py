"""From the user's queue group on core NATS straight to a track's. No task is stored on the way,
so none can go stale, and none is given to two pods."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass
from functools import partial

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from agentrollout.complaints import Complaints
from agentrollout.pulling import leave
from rollout_api.keys import SHADOW_TRACKS, Track
from rollout_backends.core import CoreLanes
from rollout_backends.errors import BackendError
from rollout_router.answering import may_answer_on, pass_answers_on, turn_away
from rollout_router.dispatching import Dispatcher
from rollout_router.feeding import Feeder
from rollout_router.history import copy_to_history
from rollout_router.line import Alarm, Line
from rollout_router.marking import Markers
from rollout_router.parcel import Parcel
from rollout_router.presence import LOOK_SECONDS, Presence
from rollout_router.share import falls_in_history, falls_in_share

_TICK_SECONDS = 0.1
_IDLE_SECONDS = 30.0
_TURN_SECONDS = 0.005
# A task waits so long at most, to learn whether the canary is there.
_CANARY_PATIENCE_SECONDS = 0.1
_MAX_WAITING_TASKS = 100_000
_MAX_WAITING_BYTES = 64 * 1024 * 1024

logger = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class _Relayed:
    requester: str
    attempt: int | None
    in_share: bool
    track: Track


class Relay:
    def __init__(self, line: Line, abandon: asyncio.Event) -> None:
        """Once stopped, it goes on passing answers until none is awaited, or `abandon` is set."""
        self._line = line
        self._abandon = abandon
        lanes = CoreLanes(line.jetstream, line.names)
        self._stable = Presence(lanes, "stable", patience=1)
        self._canary = Presence(lanes, "canary", _CANARY_PATIENCE_SECONDS)
        self._dispatcher = Dispatcher(line)
        self._markers = Markers(line)
        self._membership: Subscription | None = None
        self._must_look = False
        self._turn_ends_at = 0.0
        self._unconfirmed: dict[_Relayed, Parcel] = {}
        self._membership_alarm, self._tick_alarm = Alarm(), Alarm()
        self._complaints = Complaints()
        line.on_change += [self._membership_alarm.ring, self._tick_alarm.ring]

    async def run(self) -> None:
        line = self._line
        await self._dispatcher.start()
        passing = await pass_answers_on(line)
        await asyncio.gather(
            self._be_member(),
            line.repeat(self._tick, self._tick_alarm),
            self._markers.run(),
            *(Feeder(line, self._dispatcher, track).run() for track in SHADOW_TRACKS),
        )
        while line.client.is_connected:
            with contextlib.suppress(BackendError, NatsError):
                await self._confirm_tasks()
                await self._markers.write()
            if not self._dispatcher or self._abandon.is_set():
                break
        for subscription in (*passing, *self._dispatcher.subscriptions):
            await leave(line.client, subscription)
        with contextlib.suppress(BackendError):
            await self._markers.write()

    async def _be_member(self) -> None:
        await self._line.repeat(self._follow_route, self._membership_alarm)
        if self._membership:
            await leave(self._line.client, self._membership)

    async def _follow_route(self) -> None:
        """Outside the group, tasks go to its other members, or NATS tells the requester."""
        if self._line.leased.route.stable_pods:
            await self._look_for_stable()
        route, client, old = self._line.leased.route, self._line.client, self._membership
        is_open = route.stable_pods and self._stable.listens
        wanted = (route.stream, route.consumer) if is_open else None
        if wanted != ((old.subject, old.queue) if old else None):
            self._membership = await client.subscribe(*wanted, cb=self._take) if wanted else None
            if old:
                await leave(client, old)
        is_waiting = route.stable_pods and not is_open
        await self._membership_alarm.sleep(LOOK_SECONDS if is_waiting else _IDLE_SECONDS)

    async def _look_for_stable(self) -> None:
        # Twice before leaving the group: a detector that has just moved may not know yet.
        if self._must_look and self._stable.listens and not await self._stable.look():
            await asyncio.sleep(LOOK_SECONDS)
        if not self._stable.listens:
            await self._stable.look()
        self._must_look = False

    async def _canary_listens(self) -> bool:
        return await self._canary.look() if self._canary.is_stale else self._canary.listens

    async def _let_others_run(self) -> None:
        """Nothing else that a backlog of tasks passes through gives up the event loop."""
        if time.monotonic() > self._turn_ends_at:
            await asyncio.sleep(0)
            self._turn_ends_at = time.monotonic() + _TURN_SECONDS

    async def _take(self, message: Msg) -> None:
        if (waiting := self._membership) and (
            waiting.pending_msgs > _MAX_WAITING_TASKS or waiting.pending_bytes > _MAX_WAITING_BYTES
        ):
            await self._turn_away(self._requester(message))
            return
        await self._let_others_run()
        if self._stable.is_stale and not self._must_look:
            self._must_look = True
            self._membership_alarm.ring()
        leased = self._line.leased
        parcel, share = Parcel.from_core(message, leased.route), leased.route.canary
        in_share = bool(
            share
            and falls_in_share(share.salt, parcel.key or parcel.message_id, share.weight)
            and parcel.may_go_to_canary(self._line.client.max_payload)
        )
        may_go = in_share and leased.live_share and await self._canary_listens()
        # A rollback may have come meanwhile.
        track: Track = "canary" if may_go and self._line.leased.live_share else "stable"
        attempt = share.attempt if share else None
        await self._give(_Relayed(self._requester(message), attempt, in_share, track), parcel)

    def _requester(self, message: Msg) -> str:
        if not message.reply or may_answer_on(message.reply, self._line.leased.route):
            return message.reply
        if self._complaints.is_due():
            logger.warning(
                "%s: a request gets no answer, because its reply subject is neither an inbox nor "
                "among the connection's subjects",
                self._line.names,
            )
        return ""

    async def _give(self, task: _Relayed, parcel: Parcel) -> None:
        if not self._unconfirmed:
            self._tick_alarm.ring()
        self._unconfirmed[task] = parcel
        on_end, on_expiry = partial(self._end, task), partial(self._markers.remove, task)
        await self._dispatcher.give(task.track, parcel, task.requester, on_end, on_expiry)

    async def _end(self, task: _Relayed, is_done: bool) -> None:
        self._markers.remove(task)
        if is_done:
            await self._count(task)
        elif parcel := self._unconfirmed.pop(task, None):
            if task.track == "canary":
                await self._give(_Relayed(task.requester, task.attempt, True, "stable"), parcel)
                return
            self._stable.listens = False
            self._membership_alarm.ring()
            await self._turn_away(task.requester)

    async def _turn_away(self, requester: str) -> None:
        self._line.totals.turned_away += 1
        if requester:
            await turn_away(self._line, requester)

    async def _tick(self) -> None:
        await self._confirm_tasks()
        if not self._unconfirmed:
            await self._tick_alarm.sleep(1 if self._dispatcher else _IDLE_SECONDS)

    async def _confirm_tasks(self) -> None:
        """A task counts once a pod is known to have it. A quick one never needs a marker."""
        self._dispatcher.expire()
        given = list(self._unconfirmed)
        await asyncio.sleep(_TICK_SECONDS)
        given = [task for task in given if task in self._unconfirmed]
        if not given or not await self._dispatcher.hear_refusals():
            return
        for task in given:
            await self._let_others_run()
            if task in self._unconfirmed:
                self._markers.add(task, task.track)
                await self._count(task)

    async def _count(self, task: _Relayed) -> None:
        if not (parcel := self._unconfirmed.pop(task, None)):
            return
        line = self._line
        await line.client.publish(line.names.subject("count", task.track))
        line.count(task.track, task.attempt, parcel.key, in_share=task.in_share)
        lot = parcel.key or parcel.message_id
        if falls_in_history(line.names, lot, line.leased.route.history_rate):
            await copy_to_history(line, [parcel])
