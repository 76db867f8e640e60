"""Giving an isolated track its copies on core NATS.

The router pulls from the mirror and acks in the agent's place. So the consumer's limits on copies
in hand and on deliveries hold as they do for an agent that pulls.
"""

import contextlib
from functools import partial

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from agentrollout.pulling import Puller
from rollout_api.keys import Track
from rollout_backends.core import CoreLanes
from rollout_router.dispatching import Dispatcher
from rollout_router.line import Alarm, Line
from rollout_router.parcel import Parcel, lines_of

_BATCH = 8
_PULL_SECONDS = 5.0
_LOOK_SECONDS = 0.5


class Feeder:
    def __init__(self, line: Line, dispatcher: Dispatcher, track: Track) -> None:
        self._line = line
        self._dispatcher = dispatcher
        self._track: Track = track
        self._lanes = CoreLanes(line.jetstream, line.names)
        self._puller = Puller(line.client, line.names.mirror_stream, track)
        self._alarm = Alarm()
        self._ungiven: list[Msg] = []
        line.on_change += [self._alarm.ring, self._puller.interrupt]

    async def run(self) -> None:
        await self._line.repeat(self._step, self._alarm)
        await self._hand_back()

    async def _step(self) -> None:
        core = self._line.leased.route.core
        if not core or self._track not in core.fed_tracks:
            await self._hand_back()
            await self._alarm.sleep(30)
            return
        # A pull is also how the operator sees that the track has subscribed.
        must_look = self._ungiven or not self._puller.has_order
        if must_look and not await self._lanes.has_subscriber(self._track):
            withdrawn = await self._puller.cancel()
            self._ungiven += withdrawn
            for copy in list(self._ungiven):
                await copy.in_progress()  # A nak would spend one of its two deliveries.
            await self._alarm.sleep(_LOOK_SECONDS)
            return
        copies, self._ungiven = self._ungiven, []
        if copies:
            await self._alarm.sleep(_LOOK_SECONDS)
        for copy in copies or await self._puller.take(_BATCH, _PULL_SECONDS):
            parcel = Parcel.from_mirror(copy.data, lines_of(copy), copy.metadata.num_delivered)
            await self._dispatcher.give(self._track, parcel, "", partial(self._end, copy))

    async def _end(self, copy: Msg, is_done: bool) -> None:
        if is_done:
            await copy.ack()
        else:
            self._ungiven.append(copy)
            self._puller.interrupt()

    async def _hand_back(self) -> None:
        withdrawn = await self._puller.cancel()
        copies, self._ungiven = self._ungiven + withdrawn, []
        with contextlib.suppress(NatsError):
            for copy in copies:
                await copy.nak()
