"""Keeping a shadow run's mirror in place, and turning its results into a tally of pairs."""

import contextlib
import time
from datetime import UTC, datetime, timedelta

from rollout_api.keys import Track
from rollout_backends.buckets import Version
from rollout_backends.errors import BackendError
from rollout_backends.jetstream import JetStream
from rollout_backends.lanes import Lane, Lanes
from rollout_backends.names import Names
from rollout_backends.shadow import opening
from rollout_backends.shadow.bucket import CheckpointEntry
from rollout_backends.shadow.checkpoint import Checkpoint
from rollout_backends.shadow.ending import end_run
from rollout_backends.shadow.history import history_bytes
from rollout_backends.shadow.ledger import Ledger
from rollout_backends.shadow.mirror import Look, Mirror, require_same
from rollout_backends.shadow.run import Progress, Run
from rollout_backends.stores.interface import ResultStore

__all__ = ["Collector", "Progress", "Run", "end_run"]

WORK_SECONDS = 2.0
FULL_AT_TASKS = 10_000
"""Live copies that wait. A replay has its own room."""

RESTART = timedelta(seconds=10)
"""A gap between two collectors that is too short to hide an outage."""


class Collector:
    """Only a cache: a new one goes on from the checkpoint, and comes to the same result."""

    def __init__(self, jetstream: JetStream, names: Names) -> None:
        self._jetstream = jetstream
        self._names = names
        self._entry = CheckpointEntry(jetstream, names)
        self._mirror = Mirror(jetstream, names)
        self._version = Version()
        self._ledger: Ledger | None = None
        self._has_failed = False
        self._is_new = True
        self._reconnects = jetstream.client.stats["reconnects"]

    async def collect(self, run: Run, store: ResultStore, *, is_running: bool) -> Progress:
        """Works for about two seconds at most. Raises BackendError, or SchemaError."""
        deadline = time.monotonic() + WORK_SECONDS
        try:
            ledger = await self._open(run, store)
            while True:
                look, lanes, has_more = await self._step(run, store, ledger, is_running)
                if not has_more or time.monotonic() > deadline:
                    break
        except BackendError:
            await self._note_outage(run)
            raise
        waiting = max(0, look.last + 1 - ledger.next_sequence)
        replay_left = max(0, ledger.opening.last_replayed + 1 - ledger.next_sequence)
        ledger.is_full = _is_full(run, ledger, look, waiting - replay_left)
        saved = await self._save(run, ledger.checkpoint())
        return Progress(
            tally=saved.tally,
            irregularities=saved.irregularities,
            tokens=saved.tokens,
            waiting=waiting,
            replay_left=replay_left,
            replayed=saved.replayed,
            is_full=saved.is_full,
            lanes=lanes,
        )

    async def _open(self, run: Run, store: ResultStore) -> Ledger:
        """Each change is saved before NATS is changed, so that a restart can finish it."""
        if (version := await self._entry.read()) != self._version:
            self._version, self._ledger = version, None
        stored = opening.parse_checkpoint(version.value)
        history, mirror = await self._mirror.history(run), await self._mirror.extent()
        if stored is None or not opening.belongs_to(stored, run):
            stored = await opening.start(run, store, self._mirror, history, stored)
            self._ledger = None
        elif stored.history != history.description:
            last_copy = mirror.last if mirror and mirror.description == stored.mirror else 0
            stored, self._ledger = opening.with_new_history(stored, history, last_copy), None
        if self._is_new:
            self._is_new = False
            self._has_failed |= _may_have_missed_an_outage(run, stored)
        has_mirror = mirror is not None and mirror.description == stored.mirror
        if self._ledger and self._ledger.custom != run.custom:
            # The results that it holds lack the new metrics, so they are reread.
            self._ledger = None
        ledger = self._ledger if self._ledger and has_mirror else Ledger(run, stored)
        consumers = await self._mirror.consumers(run) if has_mirror else {}
        if missing := [track for track in run.tracks if track not in consumers]:
            for track in missing:
                ledger.forget_deliveries(track)
            await self._save(run, ledger.checkpoint())
        self._ledger = ledger
        if not has_mirror:
            await self._mirror.replace(run, stored.mirror, ledger.next_sequence)
        await self._mirror.configure(run, consumers, ledger.next_sequence)
        return ledger

    async def _step(
        self, run: Run, store: ResultStore, ledger: Ledger, is_running: bool
    ) -> tuple[Look, dict[Track, Lane], bool]:
        """Results are read before copies, so that the copy of every result is in the index."""
        has_more = False
        for feed in ledger.feeds.values():
            has_more |= await feed.read(store)
            ledger.note_loss(feed)
        look = await self._mirror.look(run, ledger.next_sequence)
        require_same(look, ledger.opening.history, ledger.opening.mirror)
        is_behind = ledger.copies.indexed_to < look.mirror.last
        copies = await self._mirror.copies(ledger.copies.indexed_to) if is_behind else []
        ledger.index(copies, look.mirror.first)
        reader = Lanes(self._jetstream, self._names)
        lanes = {track: await reader.read(track) or Lane() for track in run.tracks}
        if not look.is_level or (copies and ledger.copies.indexed_to < look.mirror.last):
            return look, lanes, True
        reconnects = self._jetstream.client.stats["reconnects"]
        ledger.in_outage |= self._has_failed or reconnects != self._reconnects
        self._has_failed, self._reconnects = False, reconnects
        has_more |= ledger.take_results(look.at)
        ledger.see_deliveries(run, lanes, datetime.now(UTC), is_running=is_running)
        return look, lanes, ledger.judge(run, lanes) or has_more

    async def _note_outage(self, run: Run) -> None:
        """Agents may have been unable to write their results too."""
        self._has_failed = True
        if self._ledger:
            self._ledger.in_outage = True
            with contextlib.suppress(BackendError):
                await self._save(run, self._ledger.checkpoint())

    async def _save(self, run: Run, checkpoint: Checkpoint) -> Checkpoint:
        value = checkpoint.model_dump_json().encode()
        self._version = await self._entry.replace(self._version, value, run.origin.replicas)
        return checkpoint


def _may_have_missed_an_outage(run: Run, stored: Checkpoint) -> bool:
    """While nobody looked, NATS or the store may have been down for much of a copy's patience."""
    sightings = [each.time for track in stored.deliveries.values() for each in track.sightings]
    return bool(sightings) and datetime.now(UTC) - max(sightings) > max(run.patience / 2, RESTART)


def _is_full(run: Run, ledger: Ledger, look: Look, live: int) -> bool:
    """From half the history's bytes or the limit on tasks, until both are down to half of that."""
    unindexed = look.last - max(ledger.copies.indexed_to, ledger.next_sequence - 1)
    mean_size = look.history.bytes / max(look.history.messages, 1)
    size = ledger.copies.waiting_bytes + max(0, unindexed) * mean_size
    load = max(live / FULL_AT_TASKS, 2 * size / history_bytes(run.shadow))
    return load > 0.5 if ledger.is_full else load >= 1
