"""The router's own counts, against which the operator checks what the agents report."""

import contextlib
import time
from collections import Counter, defaultdict

from nats.aio.client import Client
from nats.errors import Error as NatsError

from rollout_analyzers.staging import key_cell
from rollout_backends.names import Names
from rollout_backends.results import HEARTBEAT_SECONDS, Tally

FLUSH_SECONDS = 0.2
_IDS_A_MESSAGE = 100


class Tallier:
    """Best effort: a lost tally delays no task."""

    def __init__(self, client: Client, names: Names) -> None:
        self._client = client
        self._names = names
        self._counts: dict[int, Counter[str]] = {}
        self._keys: dict[tuple[int, bool], Counter[int]] = defaultdict(Counter)
        self._sent_at = 0.0

    def count(self, attempt: int, *, to_canary: bool, in_share: bool, key: bytes = b"") -> None:
        counts = self._counts.setdefault(attempt, Counter())
        counts["canary" if to_canary else "stable"] += 1
        counts["withheld"] += in_share and not to_canary
        if key:
            self._keys[attempt, to_canary][key_cell(key.decode(errors="replace"))] += 1

    @property
    def has_counts(self) -> bool:
        return bool(self._counts)

    async def flush(self, live_attempt: int | None) -> None:
        pending, self._counts = self._counts, {}
        keys, self._keys = self._keys, defaultdict(Counter)
        if live_attempt is not None and time.monotonic() - self._sent_at >= HEARTBEAT_SECONDS:
            pending.setdefault(live_attempt, Counter())
        for attempt, counts in pending.items():
            self._sent_at = time.monotonic()
            by_key = {"stable_keys": keys[attempt, False], "canary_keys": keys[attempt, True]}
            await self._send(Tally.model_validate({"attempt": attempt, **counts, **by_key}))

    async def announce_moves(self, task_ids: list[str]) -> None:
        for start in range(0, len(task_ids), _IDS_A_MESSAGE):
            await self._send(Tally(moved=tuple(task_ids[start : start + _IDS_A_MESSAGE])))

    async def _send(self, tally: Tally) -> None:
        with contextlib.suppress(NatsError):
            payload = tally.model_dump_json(exclude_defaults=True).encode()
            await self._client.publish(self._names.tally_subject, payload)
