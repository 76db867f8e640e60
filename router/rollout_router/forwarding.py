"""From the user's consumer into the lanes. A task is acked only once a lane has stored it."""

import asyncio
import contextlib
import logging
import math
import time
from dataclasses import dataclass

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from rollout_api.keys import Track
from rollout_backends.errors import BackendError
from rollout_backends.routes import Share
from rollout_router.credit import Credit
from rollout_router.fencing import Fence
from rollout_router.history import copy_to_history
from rollout_router.intake import TAKE_SECONDS, Intake, PullIntake
from rollout_router.line import Alarm, Line
from rollout_router.parcel import Parcel
from rollout_router.push_intake import PushIntake
from rollout_router.share import falls_in_history, falls_in_share
from rollout_router.spares import StayConnected
from rollout_router.storing import Receipt

_SHORTEST_WAIT_SECONDS = 0.002
_LONGEST_WAIT_SECONDS = 0.5
_RETRY_SECONDS = 0.25
_CANARY_LOOK_SECONDS = 0.5
# A spill splits a conversation, so a task with a key waits in a longer queue first.
_STICKY_HEADROOM = 64

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Held:
    message: Msg
    parcel: Parcel
    attempt: int | None
    lot: bytes
    """What is hashed to choose its lane, and whether it is copied to the history."""
    track: Track = "stable"
    in_share: bool = False
    is_first_try: bool = True


class Forwarder:
    def __init__(self, line: Line, stay_connected: StayConnected | None) -> None:
        self._line = line
        self._stay_connected = stay_connected
        self._alarm = Alarm()
        self._fence = Fence(line.names)
        self._stable = Credit(line.lanes, "stable")
        self._canary = Credit(line.lanes, "canary")
        self._probe: str | None = None
        self._intake = self._new_intake()
        self._wait = _SHORTEST_WAIT_SECONDS
        self._canary_unreadable_until = 0.0
        line.on_change.append(self._wake)

    async def run(self) -> None:
        try:
            await self._line.repeat(self._step, self._alarm)
            await self._withdraw()
        finally:
            await self._intake.close()

    def _new_intake(self) -> Intake:
        route = self._line.leased.route
        if route.deliver_subject and route.deliver_group:
            return PushIntake(self._line, self._stable, self._stay_connected)
        return PullIntake(self._line, self._stable)

    def _wake(self) -> None:
        self._alarm.ring()
        self._intake.interrupt()

    async def _step(self) -> None:
        if not self._intake.is_current:
            await self._withdraw()
            await self._intake.close()
            self._intake = self._new_intake()
        route = self._line.leased.route
        if self._probe != route.probe:
            self._probe = route.probe
            await self._withdraw()
            if route.probe:
                await self._intake.answer_probe()
        if not route.stable_pods:
            await self._withdraw()
            await self._alarm.sleep(TAKE_SECONDS)
        elif await self._intake.may_take():
            self._wait = _SHORTEST_WAIT_SECONDS
            await self._forward(await self._intake.take())
        else:
            await self._forward(await self._intake.pause())
            await self._wait_for_room()

    async def _wait_for_room(self) -> None:
        await self._alarm.sleep(self._wait)
        self._wait = min(2 * self._wait, _LONGEST_WAIT_SECONDS)

    async def _withdraw(self) -> None:
        await self._forward(await self._intake.cancel())

    async def _forward(self, messages: list[Msg]) -> None:
        held = await self._hold(messages)
        while held:
            self._line.pulse.beat()
            if await self._store(held):
                continue
            await self._keep_alive(held)
            if self._line.stopping:
                return  # The origin still has them, and delivers them again.
            await asyncio.sleep(_RETRY_SECONDS)

    async def _keep_alive(self, held: list[_Held]) -> None:
        """Never nak to wait: that spends one of the origin's deliveries."""
        if not self._line.client.is_connected:
            return
        with contextlib.suppress(NatsError):
            for task in held:
                await self._intake.keep_alive(task.message)
        held += await self._hold(await self._intake.cancel())

    async def _hold(self, messages: list[Msg]) -> list[_Held]:
        route = self._line.leased.route
        messages = self._fence.admit(messages, route)
        held, share = [], route.canary
        attempt = share.attempt if share else None
        for message in messages:
            if len(message.data) <= self._line.client.max_payload:
                parcel = Parcel.from_origin(message, route)
                held.append(_Held(message, parcel, attempt, parcel.key or parcel.message_id))
            else:
                logger.error(
                    "%s: task %d stays in its stream: it is larger than the server's max_payload",
                    self._line.names,
                    message.metadata.sequence.stream,
                )
        if share:
            await self._choose_lanes(held, share)
        return held

    async def _choose_lanes(self, held: list[_Held], share: Share) -> None:
        chosen = [
            task
            for task in held
            if falls_in_share(share.salt, task.lot, share.weight)
            and task.parcel.may_go_to_canary(self._line.client.max_payload)
        ]
        for task in chosen:
            task.in_share = True
        if chosen and self._line.leased.live_share:
            room = await self._room_on_canary(share, len(chosen))
            # A rollback may have come meanwhile.
            if room is not None and self._line.leased.live_share:
                for task in chosen:
                    if room + (_STICKY_HEADROOM if task.parcel.key else 0) > 0:
                        task.track = "canary"
                        room -= 1

    async def _room_on_canary(self, share: Share, wanted: int) -> int | None:
        """None if the lane cannot be read."""
        if time.monotonic() < self._canary_unreadable_until:
            return None
        if self._canary.room(share.pods) >= wanted:
            return wanted
        exists = False
        with contextlib.suppress(BackendError, TimeoutError):
            async with asyncio.timeout(_CANARY_LOOK_SECONDS):
                exists = await self._canary.refresh()
        if not exists:
            self._canary_unreadable_until = time.monotonic() + 10 * _CANARY_LOOK_SECONDS
            return None
        # A burst that stable's lane may take whole must not spill the canary's part of it.
        burst = math.ceil(2 * self._intake.largest_order * share.weight / 100)
        return self._canary.room(share.pods) + burst

    async def _store(self, held: list[_Held]) -> bool:
        """Leaves in `held` what is not known to be stored. False if the lanes failed any task."""
        line, batch = self._line, list(held)
        receipts = await line.publisher.publish(
            [(line.names.lane_subject(t.track, t.parcel.subject), t.parcel) for t in batch],
            while_slow=lambda: self._keep_alive(held),
        )
        if not line.leased.live_share and any(task.track == "canary" for task in batch):
            line.sweep_alarm.ring()
        left, copies, rate = [], [], line.leased.route.history_rate
        for task, receipt in zip(batch, receipts, strict=True):
            # A first delivery that is known already is no repeat: the user is replaying tasks.
            is_replay = (
                receipt is Receipt.DUPLICATE
                and task.is_first_try
                and task.message.metadata.num_delivered == 1
            )
            if receipt.is_stored and not is_replay:
                await self._settle(task, receipt)
                if receipt is Receipt.STORED and falls_in_history(line.names, task.lot, rate):
                    copies.append(task.parcel)
                continue
            if receipt is not Receipt.UNKNOWN:
                task.parcel = task.parcel.with_new_message_id()
            if not is_replay:
                task.track = "stable"  # A fault of the canary's lane alone must not stall stable.
            task.is_first_try = False
            left.append(task)
        held[: len(batch)] = left
        await copy_to_history(line, copies)
        failures = sum(not receipt.is_stored for receipt in receipts)
        line.totals.store_failures += failures
        return not failures

    async def _settle(self, task: _Held, receipt: Receipt) -> None:
        (self._canary if task.track == "canary" else self._stable).spend(1)
        if receipt is Receipt.STORED:
            self._line.count(task.track, task.attempt, task.parcel.key, in_share=task.in_share)
            self._intake.note_stored(task.message)
        with contextlib.suppress(NatsError):
            await self._intake.ack(task.message)
