"""Finding the tasks that a lane will not finish: those that have used up their deliveries, and,
with no live share, all of the canary's."""

import contextlib
import json
import time
from typing import NamedTuple

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from rollout_api.keys import TRACKS, Track
from rollout_backends.errors import UnavailableError
from rollout_router.line import MAX_BATCH, Line
from rollout_router.moving import Mover
from rollout_router.reclaiming import Reclaimer
from rollout_router.share import LeasedRoute

_SWEEP_SECONDS = 10.0
_SWEEPS_SKIPPED_WHEN_QUIET = 5
_SECOND_LOOK_SECONDS = 1.0
_MAX_EXHAUSTED = 10_000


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
        self._mover = Mover(line)
        line.on_change.append(line.sweep_alarm.ring)
        self._reclaimer = Reclaimer(line, self._mover)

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
        reclaiming = not line.leased.live_share and await self._reclaimer.reclaim()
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
            stored = await self._mover.next_stored(track, sequence + 1)
            if not stored or (sequence := stored.sequence) > last:
                break
            suspects.append(_Suspect(sequence, track, sequence <= lane.settled_sequence))
        return suspects

    async def _move_exhausted(self, track: Track) -> bool:
        """False if one could not be stored in its next place."""
        for sequence in sorted(n for n, lane in self._exhausted if lane == track)[:MAX_BATCH]:
            stored = await self._mover.next_stored(track, sequence)
            is_there = stored and stored.sequence == sequence
            if stored and is_there and not all(await self._mover.move_stored(track, [stored])):
                return False
            self._exhausted.discard((sequence, track))
        return True
