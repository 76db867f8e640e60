"""Taking the canary's tasks back for stable, once it has no live share."""

from agentrollout.pulling import Puller
from agentrollout.receiving import Receiver
from rollout_backends.lanes import Lane
from rollout_backends.stored_messages import StoredMessage
from rollout_router.line import MAX_BATCH, Line
from rollout_router.moving import Mover

_RECLAIM_SECONDS = 0.25
_MOVED_AT_ONCE = 16


class Reclaimer:
    def __init__(self, line: Line, mover: Mover) -> None:
        self._line = line
        self._mover = mover
        stream, pushed_to = line.names.lanes_stream, line.names.deliver_subject("canary")
        self._puller = Puller(line.client, stream, "canary")
        self._stand_in = Receiver(line.client, stream, "canary", pushed_to, "canary")
        line.on_change += [self._puller.interrupt, self._stand_in.interrupt]

    async def reclaim(self) -> bool:
        """One step. Returns whether there may be more to do."""
        line = self._line
        lane = await line.lanes.read("canary")
        if not lane or line.leased.live_share:
            return False
        if not lane.work:
            # A consumer hears of a task a moment after its stream has stored it.
            unheard = await self._mover.next_stored("canary", lane.delivered_sequence + 1)
            if unheard:
                await line.sweep_alarm.sleep(_RECLAIM_SECONDS)
            return unheard is not None
        if not lane.is_pushed:
            await self._take_over(self._puller, lane)
            return True
        if lane.queued and await self._move_unpushed(lane):
            return True
        if lane.in_hand and not lane.waiting_pulls:
            # Only with its pods gone: in their group, we would get just a part of the tasks.
            await self._take_over(self._stand_in, lane)
        # Out of the group for a while, so that other routers and the operator can see who is in it.
        await line.sweep_alarm.sleep(_RECLAIM_SECONDS)
        return True

    async def _move_unpushed(self, lane: Lane) -> bool:
        """False if none moved. One that is pushed in the midst of its move runs on both tracks."""
        queued: list[StoredMessage] = []
        sequence = lane.delivered_sequence
        while len(queued) < _MOVED_AT_ONCE and (
            stored := await self._mover.next_stored("canary", sequence + 1)
        ):
            queued.append(stored)
            sequence = stored.sequence
        latest = await self._line.lanes.read("canary")
        if not latest or self._line.leased.live_share:
            return False
        unpushed = [stored for stored in queued if stored.sequence > latest.delivered_sequence]
        return any(await self._mover.move_stored("canary", unpushed))

    async def _take_over(self, source: Puller | Receiver, lane: Lane) -> None:
        """As the canary's pods do, so that a task goes to them or to us, never to both."""
        # A request that stayed open would go on taking tasks once the share is back.
        messages = []
        try:
            messages += await source.take(min(lane.work, MAX_BATCH), _RECLAIM_SECONDS)
        finally:
            messages += await source.cancel()
        await self._mover.move_taken(messages)
