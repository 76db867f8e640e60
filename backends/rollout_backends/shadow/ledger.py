"""Matching results to copies, and judging the copies in the mirror's order.

No method waits, so whenever a collector is interrupted, the ledger gives a true checkpoint.
"""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import cast

from rollout_analyzers.shadow import UNANSWERED, Answer, Pairing
from rollout_api.keys import Track
from rollout_api.shadow_verdict import Irregularities
from rollout_backends.lanes import Lane
from rollout_backends.results import RULE_SECONDS_AT_ONCE
from rollout_backends.shadow.checkpoint import Checkpoint
from rollout_backends.shadow.copies import Copies, Copy
from rollout_backends.shadow.deliveries import Deliveries
from rollout_backends.shadow.feeds import Arrival, FeedReader
from rollout_backends.shadow.run import Run
from rollout_backends.stores.interface import Feed

_JUDGED_AT_ONCE = 5000
_REMEMBERED_MISSES = 1000


class Ledger:
    def __init__(self, run: Run, checkpoint: Checkpoint) -> None:
        self.opening = checkpoint
        self.next_sequence = checkpoint.next_sequence
        self.in_outage = checkpoint.in_outage
        self.is_full = checkpoint.is_full
        self.custom = run.custom
        self.copies = Copies()
        self.feeds = {feed: FeedReader(feed, cursors) for feed, cursors in checkpoint.feeds.items()}
        self._pairing = Pairing(run.shadow, checkpoint.tally, run.custom, run.inspector)
        self._has_rules = run.inspector is not None or run.shadow.output_schema is not None
        self._counts: Counter[str] = Counter(dict(checkpoint.irregularities))
        self._tokens = checkpoint.tokens
        self._whole_since = checkpoint.whole_since
        self._deliveries = dict(checkpoint.deliveries)
        self._missed = dict.fromkeys(checkpoint.missed)

    def checkpoint(self) -> Checkpoint:
        changes = {
            "next_sequence": self.next_sequence,
            "feeds": {feed: reader.cursors for feed, reader in self.feeds.items()},
            "tally": self._pairing.tally(),
            "irregularities": Irregularities(**self._counts),
            "tokens": self._tokens,
            "whole_since": self._whole_since,
            "deliveries": dict(self._deliveries),
            "missed": tuple(self._missed),
            "in_outage": self.in_outage,
            "is_full": self.is_full,
        }
        return self.opening.model_copy(update=changes)

    def index(self, copies: list[Copy], first_kept: int) -> None:
        """What the mirror has dropped is forgotten here too, as it would be by a restart."""
        for copy in copies:
            self.copies.add(copy)
        self._skip_to(first_kept)
        while (first := self.copies.first_waiting) and first.sequence < self.next_sequence:
            self._pass_first()
        self.copies.forget_before(first_kept)

    def note_loss(self, reader: FeedReader) -> None:
        lost_until = reader.lost_until
        if reader.feed != "production" and lost_until and lost_until > self._whole_since:
            self._whole_since, self.in_outage = lost_until, True

    def forget_deliveries(self, track: Track) -> None:
        self._deliveries.pop(track, None)

    def see_deliveries(
        self, run: Run, lanes: Mapping[Track, Lane], now: datetime, *, is_running: bool
    ) -> None:
        for track, lane in lanes.items():
            deliveries = self._deliveries.get(track, Deliveries())
            if self.in_outage:
                deliveries = Deliveries(excused=lane.delivered_sequence)
            if not is_running:
                deliveries = Deliveries(excused=deliveries.excused)
            else:
                deliveries = deliveries.seen(lane.started_sequence, now, run.patience)
            if complete_until := self.feeds[cast(Feed, track)].complete_until:
                deliveries = deliveries.merged_until(complete_until - run.patience)
            self._deliveries[track] = deliveries
        self.in_outage = False

    def take_results(self, indexed_at: float) -> bool:
        """Returns whether some were left, because a tenant's rules must not hold up the others."""
        has_more = False
        for feed, reader in self.feeds.items():
            deadline = time.monotonic() + RULE_SECONDS_AT_ONCE
            for taken, arrival in enumerate(reader.arrivals(self.copies, indexed_at)):
                if self._has_rules and taken and time.monotonic() > deadline:
                    has_more = True
                    break  # This arrival stays first in the reader's queue.
                if arrival.is_new:
                    self._count(feed, arrival)
                record = arrival.record
                is_needed = record and record.task_id in self.copies.waiting_ids
                if record and is_needed and reader.answer(record.task_id) is None:
                    reader.hold(record.task_id, self._pairing.answer(record), arrival)
        return has_more

    def judge(self, run: Run, lanes: Mapping[Track, Lane]) -> bool:
        """Returns whether more may be ready."""
        for _ in range(_JUDGED_AT_ONCE):
            copy = self.copies.first_waiting
            self._skip_to(copy.sequence if copy else self.copies.indexed_to + 1)
            if copy is None:
                return False
            # A repeated id is the same task, and its results cannot be told from the first copy's.
            if copy.task_id not in self.copies.judged_ids:
                if not self._is_ready(run, copy):
                    return False
                self._judge(copy, lanes)
            self.next_sequence = copy.sequence + 1
            self._pass_first()
        return True

    def _count(self, feed: Feed, arrival: Arrival) -> None:
        record = arrival.record
        if record is None:
            self._counts["malformed"] += 1
            return
        task_id = record.task_id
        if feed != "production":
            self._tokens += record.tokens or 0
        if task_id not in self.copies:
            # Production's task was not sampled. Another track's copy has left the mirror.
            self._counts["late"] += feed != "production"
        elif task_id in self.copies.judged_ids and _miss(feed, task_id) in self._missed:
            del self._missed[_miss(feed, task_id)]
            self._counts["late"] += 1
        elif record.delivery > 1:
            self._counts["redelivered"] += 1
        elif task_id in self.copies.judged_ids or self.feeds[feed].answer(task_id) is not None:
            self._counts["duplicate"] += 1

    def _is_ready(self, run: Run, copy: Copy) -> bool:
        """Whether every feed has answered, or has had its time."""
        for feed, reader in self.feeds.items():
            if reader.answer(copy.task_id) is not None:
                continue
            if reader.complete_until is None:
                return False
            due = reader.complete_until - run.patience
            if feed == "production":
                if copy.time > due:
                    return False
            elif self._deliveries.get(feed, Deliveries()).delivered_by(due) < copy.sequence:
                return False
        return True

    def _judge(self, copy: Copy, lanes: Mapping[Track, Lane]) -> None:
        answers: dict[Feed, Answer] = {}
        silent: list[Track] = []
        for feed, reader in self.feeds.items():
            if (answer := reader.answer(copy.task_id)) is not None:
                answers[feed] = answer
                continue
            self._missed[_miss(feed, copy.task_id)] = None
            if len(self._missed) > _REMEMBERED_MISSES:
                del self._missed[next(iter(self._missed))]
            if feed != "production":
                silent.append(feed)
                answers[feed] = UNANSWERED
        # A copy that a pod still holds, a whole patience after an outage, was not lost in it.
        if any(
            copy.sequence <= min(self._deliveries[track].excused, lanes[track].settled_sequence)
            for track in silent
        ):
            self._counts["undelivered"] += 1
            return
        isolated = (reader for feed, reader in self.feeds.items() if feed != "production")
        if silent and any(reader.may_have_replaced(copy.task_id) for reader in isolated):
            self._counts["overwritten"] += 1
            return
        self._counts["unanswered"] += len(silent)
        self._pairing.add(
            copy.task_id,
            answers.get("production"),
            answers["shadow"],
            answers.get("control"),
            replayed=copy.sequence <= self.opening.last_replayed,
            position=copy.sequence,
        )

    def _skip_to(self, sequence: int) -> None:
        self._counts["undelivered"] += max(0, sequence - self.next_sequence)
        self.next_sequence = max(self.next_sequence, sequence)

    def _pass_first(self) -> None:
        task_id = self.copies.pass_first().task_id
        # A repeat keeps the answers, because it is judged if the first copy leaves the mirror.
        if task_id not in self.copies.waiting_ids:
            for reader in self.feeds.values():
                reader.release(task_id)


def _miss(feed: Feed, task_id: str) -> str:
    return hashlib.blake2b(f"{feed} {task_id}".encode(), digest_size=6).hexdigest()
