"""Reading the results stream: the agents' records, and the routers' tallies beside them."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import NonNegativeInt, ValidationError

from agentrollout.contract import ResultRecord
from rollout_analyzers.staging import KEY_CELLS, StageBuilder, only_violations, routed_keys
from rollout_analyzers.violations.inspecting import UNINSPECTED, Inspection, Inspector
from rollout_api.evidence import Stage
from rollout_api.metrics import Definition
from rollout_api.model import Stored
from rollout_backends.first_seen import FirstSeen
from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_backends.stream_reading import read_stream

HEARTBEAT_SECONDS = 2.0
# Bounds one look, so that a backlog cannot keep the operator from renewing a lease.
MAX_MESSAGES_A_LOOK = 50_000
_REMEMBERED_MESSAGES = 50_000
# A tenant's rules run in the operator that all share: this long in one look, and this long at once.
RULE_SECONDS_A_LOOK = 2.0
RULE_SECONDS_AT_ONCE = 0.02


class Tally(Stored):
    """What one router routed since its last tally. It sends one every few seconds regardless."""

    attempt: int | None = None
    stable: int = 0
    canary: int = 0
    withheld: int = 0
    """Of the tasks sent to stable, those that fell in the canary's share."""
    stable_keys: dict[int, NonNegativeInt] = {}
    """Of the tasks sent to stable, those that have a sticky key, by `key_cell`."""
    canary_keys: dict[int, NonNegativeInt] = {}
    moved: tuple[str, ...] = ()
    """The ids of tasks that are about to move from the canary to stable."""


@dataclass(frozen=True)
class Window:
    """The messages after `sequence`, up to the time `end`, of one attempt."""

    attempt: int
    stable_revision: str
    canary_revision: str
    sequence: int
    end: datetime
    custom: Sequence[Definition] = ()
    inspector: Inspector | None = None


@dataclass(frozen=True)
class Reading:
    sequence: int
    end: datetime
    """Earlier than asked for if there was too much to read at once."""
    reported: Stage
    """The records, if they were asked for, and always the routers' counts by key."""
    routed: Tally | None
    """None if no router was heard from."""
    malformed: int = 0


class _PacedInspector:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._spent = self._paused_at = 0.0

    @property
    def is_spent(self) -> bool:
        return self._spent >= RULE_SECONDS_A_LOOK

    async def inspect(self, record: ResultRecord) -> Inspection:
        began = time.monotonic()
        inspection = self._inspector.inspect(record)
        self._spent += time.monotonic() - began
        if self._spent - self._paused_at >= RULE_SECONDS_AT_ONCE:
            self._paused_at = self._spent
            # Not 0, which would let others take only one step for each of these turns.
            await asyncio.sleep(RULE_SECONDS_AT_ONCE / 4)
        return inspection


class Results:
    """Counts each task once: by its first record, and not at all after it has moved."""

    def __init__(
        self, jetstream: JetStream, names: Names, recall: int = _REMEMBERED_MESSAGES
    ) -> None:
        """`recall` is how many messages before a window are searched for a task's first record."""
        self._recall = recall
        self._jetstream = jetstream
        self._names = names
        # Only a cache: it is filled again from the messages before the window.
        self._first_seen_at = FirstSeen(2 * _REMEMBERED_MESSAGES)
        self._remembered = (0, 0)

    async def last_sequence(self) -> int:
        info = await self._jetstream.find(f"STREAM.INFO.{self._names.results_stream}")
        return int(info["state"]["last_seq"]) if info else 0

    async def read(self, window: Window, *, with_records: bool) -> Reading:
        """Without `with_records`, they are still read for the window's rules, if it has any."""
        rules = window.inspector and _PacedInspector(window.inspector)
        is_for_rules, with_records = bool(rules) and not with_records, bool(rules) or with_records
        start = window.sequence
        first, last = self._remembered
        if with_records and not first <= window.sequence <= last:
            self._first_seen_at.clear()
            self._remembered = (0, 0)  # in case this read fails
            start = first = last = max(0, window.sequence - self._recall)
        tracks: dict[str, Literal["stable", "canary"]] = {
            self._names.results_subject("stable", window.stable_revision): "stable",
            self._names.results_subject("canary", window.canary_revision): "canary",
        }
        stage = StageBuilder(window.custom)
        tallies, malformed = [], 0
        sequence, end = window.sequence, window.end
        subject = "" if with_records else self._names.tally_subject
        reading = read_stream(self._jetstream, self._names.results_stream, start, subject)
        async with contextlib.aclosing(reading) as messages:
            count = 0
            async for message in messages:
                at, is_new = message.metadata, message.metadata.sequence.stream > window.sequence
                is_full = count == MAX_MESSAGES_A_LOOK or (rules and rules.is_spent)
                if is_new and (at.timestamp > window.end or is_full):
                    end = min(end, at.timestamp)
                    break
                count += is_new
                sequence = max(sequence, at.sequence.stream)
                try:
                    if message.subject == self._names.tally_subject:
                        tally = Tally.model_validate_json(message.data)
                        for task_id in tally.moved:
                            self._is_first(task_id, at.sequence.stream)
                        if is_new and tally.attempt == window.attempt:
                            tallies.append(tally)
                    elif track := tracks.get(message.subject):
                        record = ResultRecord.model_validate_json(message.data)
                        is_first = self._is_first(record.task_id, at.sequence.stream)
                        if is_new and is_first and record.is_first_attempt:
                            found = await rules.inspect(record) if rules else UNINSPECTED
                            stage.add(track, record, int(at.timestamp.timestamp()), found)
                except ValidationError:
                    malformed += is_new
        if with_records:
            self._remembered = (first, max(last, sequence))
        reported = only_violations(stage.build()) if is_for_rules else stage.build()
        return Reading(sequence, end, reported + _keys(tallies), _total(tallies), malformed)

    def _is_first(self, task_id: str, sequence: int) -> bool:
        # By sequence, so that reading a window again, after a failed status write, counts the same.
        return self._first_seen_at.note(task_id, sequence) == sequence


def _keys(tallies: list[Tally]) -> Stage:
    stable, canary = Counter[int](), Counter[int]()
    for tally in tallies:
        for total, counts in ((stable, tally.stable_keys), (canary, tally.canary_keys)):
            for cell, count in counts.items():
                total[cell % KEY_CELLS] += count
    return routed_keys(stable, canary)


def _total(tallies: list[Tally]) -> Tally | None:
    if not tallies:
        return None
    return Tally(
        stable=sum(tally.stable for tally in tallies),
        canary=sum(tally.canary for tally in tallies),
        withheld=sum(tally.withheld for tally in tallies),
    )
