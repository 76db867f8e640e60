"""From the user's consumer into the lanes. A task is acked only once a lane has stored it."""

import asyncio
import contextlib
import logging
import math
import time
from dataclasses import dataclass

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from agentrollout.receiving import Receiver
from rollout_api.keys import Track
from rollout_backends.errors import BackendError
from rollout_backends.routes import Share
from rollout_router.credit import Credit
from rollout_router.fencing import Fence
from rollout_router.history import copy_to_history
from rollout_router.intake import Intake
from rollout_router.line import MAX_BATCH, Alarm, Line
from rollout_router.parcel import Parcel
from rollout_router.share import falls_in_history, falls_in_share
from rollout_router.spares import Spares
from rollout_router.storing import Receipt

_PULL_SECONDS = 30.0
_SHORTEST_WAIT_SECONDS = 0.002
_LONGEST_WAIT_SECONDS = 0.5
_RETRY_SECONDS = 0.25
_CANARY_LOOK_SECONDS = 0.5
_SPARES_SECONDS = 5.0
# A spill splits a conversation, so a task with a key waits in a longer queue first.
_STICKY_HEADROOM = 64
# The server drops a client that falls 64 MB behind, and rollouts that pull share one.
_ORDER_BYTES = 8 * 1024 * 1024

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
    def __init__(self, line: Line, spares: Spares) -> None:
        self._spares = spares
        self._line = line
        self._alarm = Alarm()
        self._fence = Fence(line.names)
        self._stable = Credit(line.lanes, "stable")
        self._canary = Credit(line.lanes, "canary")
        self._probe: str | None = None
        self._intake = Intake(line.client, line.leased.route)
        self._wait = _SHORTEST_WAIT_SECONDS
        self._largest_order = 0
        self._largest_task = 0
        self._canary_unreadable_until = 0.0
        line.on_change.append(self._wake)

    async def run(self) -> None:
        try:
            await self._line.repeat(self._step, self._alarm)
            await self._withdraw()
        finally:
            await self._spares.close()

    def _wake(self) -> None:
        self._alarm.ring()
        self._intake.source.interrupt()

    async def _step(self) -> None:
        route = self._line.leased.route
        if not self._intake.serves(route):
            await self._withdraw()
            self._intake = Intake(self._line.client, route)
        if self._probe != route.probe:
            self._probe = route.probe
            await self._withdraw()
            if route.probe:
                await self._intake.answer_probe()
        if not route.stable_pods:
            await self._withdraw()
            await self._alarm.sleep(_PULL_SECONDS)
            return
        if self._intake.is_pushed:
            await self._receive(route.stable_pods)
            return
        order = 0
        if not self._intake.has_order:
            order = await self._room_on_stable(route.stable_pods, route.max_batch or MAX_BATCH)
            if order <= 0:
                await self._wait_for_room()
                return
            self._wait = _SHORTEST_WAIT_SECONDS
            self._largest_order = max(order, self._largest_order // 2)
        expires = min(_PULL_SECONDS, route.max_expires_seconds or _PULL_SECONDS)
        await self._forward(await self._intake.source.take(max(order, 1), expires))

    async def _receive(self, pods: int) -> None:
        """A push consumer stops only when its group is empty. What it has sent by then is stored
        past the lane's room: held instead, each task would spend a delivery on every crash."""
        if (absence := self._intake.returns_at - time.monotonic()) > 0:
            await self._alarm.sleep(absence)
            return
        if self._stable.room(pods) <= 0:
            look = asyncio.create_task(self._stable.refresh())
            # Tasks keep coming during a slow look, and nothing keeps them alive.
            await asyncio.wait([look], timeout=_RETRY_SECONDS)
            if self._stable.room(pods) <= 0:
                await self._withdraw()
                await look
                await self._wait_for_room()
                return
        self._wait = _SHORTEST_WAIT_SECONDS
        await self._spread()
        await self._forward(await self._intake.source.take(MAX_BATCH, _PULL_SECONDS))

    async def _spread(self) -> None:
        """If spare clients cannot be had, it goes on without them."""
        source, wanted = self._intake.source, self._line.leased.route.spare_clients
        assert isinstance(source, Receiver)
        if not wanted:
            await source.spread_over([])
            await self._spares.close()
            return
        give_up_at = time.monotonic() + (0 if source.is_member else _SPARES_SECONDS)
        while (spares := self._spares.connected(wanted)) is None and time.monotonic() < give_up_at:
            await self._alarm.sleep(_RETRY_SECONDS / 5)
        await source.spread_over(spares or self._spares.connected(0) or [])

    async def _wait_for_room(self) -> None:
        await self._alarm.sleep(self._wait)
        self._wait = min(2 * self._wait, _LONGEST_WAIT_SECONDS)

    async def _room_on_stable(self, pods: int, max_batch: int) -> int:
        wanted = min(max_batch, MAX_BATCH, max(1, _ORDER_BYTES // (self._largest_task + 1)))
        if self._stable.room(pods) < wanted:
            await self._stable.refresh()
        return min(self._stable.room(pods), wanted)

    async def _withdraw(self) -> None:
        await self._forward(await self._intake.source.cancel())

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
        held += await self._hold(await self._intake.source.cancel())

    async def _hold(self, messages: list[Msg]) -> list[_Held]:
        route = self._line.leased.route
        messages = self._fence.admit(messages, route)
        held, share = [], route.canary
        attempt = share.attempt if share else None
        if messages:
            self._largest_task = max(self._largest_task // 2, *(len(m.data) for m in messages))
        if messages and self._intake.is_pushed:
            self._largest_order = max(len(messages), self._largest_order // 2)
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
        burst = math.ceil(2 * self._largest_order * share.weight / 100)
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
        self._count(batch, receipts)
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
        return all(receipt.is_stored for receipt in receipts)

    def _count(self, batch: list[_Held], receipts: list[Receipt]) -> None:
        totals, stored = self._line.totals, receipts.count(Receipt.STORED)
        shared = [
            task.track
            for task, receipt in zip(batch, receipts, strict=True)
            if task.in_share and receipt is Receipt.STORED
        ]
        to_canary = shared.count("canary")
        totals.stored["canary"] += to_canary
        totals.stored["stable"] += stored - to_canary
        totals.spilled += len(shared) - to_canary
        if stored < len(batch):
            totals.store_failures += sum(not receipt.is_stored for receipt in receipts)

    async def _settle(self, task: _Held, receipt: Receipt) -> None:
        with contextlib.suppress(NatsError):
            await self._intake.ack(task.message)
        to_canary = task.track == "canary"
        (self._canary if to_canary else self._stable).spend(1)
        if task.attempt is not None and receipt is Receipt.STORED:
            self._line.tallier.count(
                task.attempt, to_canary=to_canary, in_share=task.in_share, key=task.parcel.key
            )
