"""Moving tasks out of a lane that will not finish them.

With no live share, the canary's queued tasks go to stable. A task that has used up its deliveries
goes from the canary to stable, and from stable to the dead letters. It leaves its lane only once
it is stored in the next place.
"""

import asyncio
import base64
import contextlib
import json
import time
from itertools import compress
from typing import NamedTuple

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from agentrollout.pulling import Puller
from agentrollout.receiving import Receiver
from rollout_api.keys import TRACKS, Track
from rollout_backends.errors import UnavailableError
from rollout_backends.jetstream import Document, JetStreamError
from rollout_backends.lanes import Lane
from rollout_router.line import MAX_BATCH, Line
from rollout_router.parcel import Parcel, lines_of
from rollout_router.share import LeasedRoute
from rollout_router.storing import Receipt
from rollout_router.verbatim import header_lines

_SWEEP_SECONDS = 10.0
_SWEEPS_SKIPPED_WHEN_QUIET = 5
_SECOND_LOOK_SECONDS = 1.0
_RECLAIM_SECONDS = 0.25
_MAX_EXHAUSTED = 10_000
_MOVED_AT_ONCE = 16


class _Suspect(NamedTuple):
    """A stored task that its lane's consumer may have given up on."""

    sequence: int
    track: Track
    is_settled: bool


class Sweeper:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._stream = line.names.lanes_stream
        self._exhausted: set[tuple[int, Track]] = set()
        self._guilty_at: dict[_Suspect, float] = {}
        self._sweep_at = 0.0
        self._stored_at_last_sweep: dict[Track, int] = {}
        self._empty_under: LeasedRoute | None = None
        self._reclaimer = Puller(line.client, self._stream, "canary")
        self._stand_in = Receiver(
            line.client, self._stream, "canary", line.names.deliver_subject("canary"), "canary"
        )
        line.on_change += [
            line.sweep_alarm.ring,
            self._reclaimer.interrupt,
            self._stand_in.interrupt,
        ]

    async def run(self) -> None:
        advisories = await self._line.client.subscribe(
            f"$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.{self._stream}.*",
            queue="agentrollout",
            cb=self._note_exhausted,
        )
        await self._line.repeat(self._step, self._line.sweep_alarm)
        with contextlib.suppress(NatsError):
            await advisories.unsubscribe()

    async def _note_exhausted(self, message: Msg) -> None:
        advisory = json.loads(message.data)
        if advisory["consumer"] in TRACKS and len(self._exhausted) < _MAX_EXHAUSTED:
            self._exhausted.add((advisory["stream_seq"], advisory["consumer"]))
            self._line.sweep_alarm.ring()

    async def _step(self) -> None:
        line = self._line
        if self._is_quiet and not self._exhausted and time.monotonic() < self._next_sweep:
            await line.sweep_alarm.sleep(_SWEEP_SECONDS)
            return
        reclaiming = not line.leased.live_share and await self._reclaim()
        if time.monotonic() >= self._next_sweep:
            await self._sweep()
        # Each lane for itself: dead letters that cannot be stored must not hold up the canary's.
        if stuck := [track for track in TRACKS if not await self._move_exhausted(track)]:
            raise UnavailableError("NatsError", f"Could not move a task from the {stuck[0]} lane.")
        if not reclaiming and not self._exhausted:
            wake_at = min(self._next_sweep, time.monotonic() + _SWEEP_SECONDS)
            if line.leased.live_share:
                wake_at = min(wake_at, line.leased.lease_ends)
            await line.sweep_alarm.sleep(wake_at - time.monotonic())

    async def _reclaim(self) -> bool:
        line = self._line
        lane = await line.lanes.read("canary")
        if not lane or line.leased.live_share:
            return False
        if not lane.work:
            # A consumer hears of a task a moment after its stream has stored it.
            if is_unheard := bool(await self._next_stored("canary", lane.delivered_sequence + 1)):
                await line.sweep_alarm.sleep(_RECLAIM_SECONDS)
            return is_unheard
        if not lane.is_pushed:
            await self._take_over(self._reclaimer, lane)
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
        queued: list[Document] = []
        sequence = lane.delivered_sequence
        while len(queued) < _MOVED_AT_ONCE and (
            stored := await self._next_stored("canary", sequence + 1)
        ):
            queued.append(stored)
            sequence = stored["seq"]
        latest = await self._line.lanes.read("canary")
        if not latest or self._line.leased.live_share:
            return False
        unpushed = [stored for stored in queued if stored["seq"] > latest.delivered_sequence]
        return any(await self._move_stored("canary", unpushed))

    async def _take_over(self, source: Puller | Receiver, lane: Lane) -> None:
        """As the canary's pods do, so that a task goes to them or to us, never to both."""
        # A request that stayed open would go on taking tasks once the share is back.
        messages = []
        try:
            messages += await source.take(min(lane.work, MAX_BATCH), _RECLAIM_SECONDS)
        finally:
            messages += await source.cancel()
        parcels = [
            self._parcel(m.subject, lines_of(m), m.data, m.metadata.sequence.stream)
            for m in messages
        ]
        for message, is_stored in zip(messages, await self._move("canary", parcels), strict=True):
            if is_stored:
                await message.ack()

    async def _sweep(self) -> None:
        """Advisories are not stored, so one that no router heard must be made up for."""
        suspects: list[_Suspect] = []
        stored, before = dict(self._line.totals.stored), self._stored_at_last_sweep
        self._stored_at_last_sweep, self._empty_under, leased = stored, None, self._line.leased
        if not await self._line.lanes.stored():
            self._empty_under = leased if stored == before else None
        else:
            for track in TRACKS:
                suspects += await self._suspects(track)
        now = time.monotonic()
        earlier, self._guilty_at = self._guilty_at, {}
        for suspect in suspects:
            guilty_at = earlier.get(suspect, now + self._grace_seconds(suspect))
            if guilty_at <= now:
                self._exhausted.add((suspect.sequence, suspect.track))
            else:
                self._guilty_at[suspect] = guilty_at
        self._sweep_at = min([now + _SWEEP_SECONDS, *self._guilty_at.values()])

    @property
    def _is_quiet(self) -> bool:
        """Most lanes of a fleet are empty, and have had no task or route since the last sweep."""
        has_news = self._line.totals.stored != self._stored_at_last_sweep
        leased = self._line.leased
        return self._empty_under is leased and not has_news and not leased.route.canary

    @property
    def _next_sweep(self) -> float:
        return self._sweep_at + self._is_quiet * _SWEEPS_SKIPPED_WHEN_QUIET * _SWEEP_SECONDS

    def _grace_seconds(self, suspect: _Suspect) -> float:
        if suspect.is_settled:
            return _SECOND_LOOK_SECONDS  # An acked task leaves its stream after its consumer.
        # A busy consumer's ack floor stops below an exhausted task, so only time tells it from one
        # in hand. Not the time since it was stored: it may have queued for hours.
        return max(self._line.leased.route.patience_seconds, _SECOND_LOOK_SECONDS)

    async def _suspects(self, track: Track) -> list[_Suspect]:
        lane = await self._line.lanes.read(track)
        if lane is None:
            return []
        suspects, sequence = [], 0
        last = lane.delivered_sequence if lane.limits_deliveries else lane.settled_sequence
        for _ in range(min(await self._line.lanes.stored(track) - lane.work, MAX_BATCH)):
            stored = await self._next_stored(track, sequence + 1)
            if not stored or (sequence := stored["seq"]) > last:
                break
            suspects.append(_Suspect(sequence, track, sequence <= lane.settled_sequence))
        return suspects

    async def _next_stored(self, track: Track, sequence: int) -> Document | None:
        found = await self._line.jetstream.find(
            f"STREAM.MSG.GET.{self._stream}",
            {"seq": sequence, "next_by_subj": self._line.names.lane_subject(track)},
        )
        return found["message"] if found else None

    def _parcel(self, subject: str, lines: tuple[bytes, ...], data: bytes, sequence: int) -> Parcel:
        return Parcel.from_lane(self._line.names.original_subject(subject), lines, data, sequence)

    async def _move_exhausted(self, track: Track) -> bool:
        """False if one could not be stored in its next place."""
        for sequence in sorted(n for n, lane in self._exhausted if lane == track)[:MAX_BATCH]:
            stored = await self._next_stored(track, sequence)
            is_there = stored and stored["seq"] == sequence
            if stored and is_there and not all(await self._move_stored(track, [stored])):
                return False
            self._exhausted.discard((sequence, track))
        return True

    async def _move_stored(self, track: Track, tasks: list[Document]) -> list[bool]:
        parcels = []
        for stored in tasks:
            block, data = (base64.b64decode(stored.get(key, "")) for key in ("hdrs", "data"))
            lines = header_lines(block)
            parcels.append(self._parcel(stored["subject"], lines, data, stored["seq"]))
        moved = await self._move(track, parcels)
        await asyncio.gather(*(self._delete(stored["seq"]) for stored in compress(tasks, moved)))
        return moved

    async def _delete(self, sequence: int) -> None:
        # Another router, or a late ack, may have been first. Otherwise the next sweep finds it.
        with contextlib.suppress(JetStreamError):
            await self._line.jetstream.call(
                f"STREAM.MSG.DELETE.{self._stream}", {"seq": sequence, "no_erase": True}
            )

    async def _move(self, source: Track, parcels: list[Parcel]) -> list[bool]:
        """Returns whether each is now stored in its next place."""
        line = self._line
        is_requeued = source == "stable" and await self._stable_gave_up_in_error()
        if source == "canary":
            await line.tallier.announce_moves([parcel.task_id for parcel in parcels])
            moves = [
                (line.names.lane_subject("stable", p.subject), p.marked_as_moved()) for p in parcels
            ]
        elif is_requeued:
            moves = [(line.names.lane_subject("stable", p.subject), p) for p in parcels]
        else:
            moves = [(line.names.dead_subject(p.subject), p) for p in parcels]
        receipts = await line.publisher.publish(moves)
        refused = [at for at, receipt in enumerate(receipts) if receipt is Receipt.REFUSED]
        again = [(moves[at][0], moves[at][1].with_new_message_id()) for at in refused]
        for at, receipt in zip(refused, await line.publisher.publish(again), strict=True):
            receipts[at] = receipt
        if not is_requeued:
            line.totals.moved_from[source] += receipts.count(Receipt.STORED)
        return [receipt.is_stored for receipt in receipts]

    async def _stable_gave_up_in_error(self) -> bool:
        """With no limit on deliveries, only a failed send can be the cause. See `rescuing`."""
        lane = await self._line.lanes.read("stable")
        return bool(lane and lane.is_pushed and not lane.limits_deliveries)
