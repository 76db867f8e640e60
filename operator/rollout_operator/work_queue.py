"""Deciding whose pass comes next: one at a time for each rollout, and never all rollouts at once.

Each class of work has its own queue, so neither a restart nor an edit to the whole fleet delays a
lease or a rollback. Within a queue, namespaces take turns.
"""

import asyncio
import logging
import math
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from typing import Literal, NamedTuple

from rollout_backends.errors import BackendError
from rollout_backends.names import Names
from rollout_operator.edge.kube import KubeError
from rollout_operator.metrics import QUEUE_WAIT

Priority = Literal["routine", "edit", "urgent"]

_RANKS: dict[Priority | None, int] = {None: 0, "routine": 1, "edit": 2, "urgent": 3}
_SETTLE_SECONDS = 0.1  # lets a burst of pod events share one pass
_LONGEST_BACK_OFF_SECONDS = 8.0
_SHARED_TICK_AFTER_SECONDS = 4.0
STUCK_SECONDS = 600.0  # far more than the timeouts of one pass add up to

logger = logging.getLogger(__name__)


class _Tenant(NamedTuple):
    connection: str = ""
    namespace: str = ""


@dataclass
class _Queue:
    places: int
    patience_seconds: float
    """A pass that takes longer is waiting for a server, and gives its place to the next."""
    most_running: float
    """For each NATS connection, so one that hangs takes nothing from another. Without it a slow
    server would get ever more passes, until each timed out. One namespace may have a quarter."""
    waiting: dict[_Tenant, dict[Names, float]] = field(default_factory=dict)
    """Since when."""
    placed: set[asyncio.Task[None]] = field(default_factory=set)
    running: Counter[_Tenant | str] = field(default_factory=Counter)
    """By tenant, and by connection."""

    def add(self, names: Names, tenant: _Tenant) -> None:
        self.waiting.setdefault(tenant, {})[names] = time.monotonic()

    def remove(self, names: Names, tenant: _Tenant) -> float:
        """Its namespace goes to the back. Returns how long it waited."""
        others = self.waiting.pop(tenant)
        since = others.pop(names)
        if others:
            self.waiting[tenant] = others
        return time.monotonic() - since

    def next_up(self) -> Names | None:
        if len(self.placed) < self.places:
            for tenant, waiting in self.waiting.items():
                has_room = self.running[tenant.connection] < self.most_running
                if has_room and self.running[tenant] < self.most_running / 4:
                    return next(iter(waiting))
        return None


@dataclass(slots=True)
class _Entry:
    wanted: Priority | None = None
    """Of its next pass, once that is due."""
    is_woken: bool = False
    """By more than its timer."""
    is_busy: bool = False
    tenant: _Tenant = field(default_factory=_Tenant)
    timer: asyncio.TimerHandle | None = None
    back_off: float = _SETTLE_SECONDS


class WorkQueue:
    def __init__(
        self,
        reconcile: Callable[[Names, Callable[[], None], bool], Awaitable[timedelta | None]],
        is_urgent: Callable[[Names], bool] = lambda _: False,
        connection_of: Callable[[Names], str] = lambda _: "",
    ) -> None:
        """`reconcile` is told how to wake its rollout, and whether something has woken it."""
        self._reconcile = reconcile
        self._is_urgent = is_urgent
        self._connection_of = connection_of
        self._queues: dict[Priority, _Queue] = {
            # Few enough to end within the patience, or a wave of canaries would all run at once.
            "urgent": _Queue(places=4, patience_seconds=0.25, most_running=math.inf),
            "edit": _Queue(places=8, patience_seconds=0.5, most_running=32),
            "routine": _Queue(places=4, patience_seconds=0.5, most_running=16),
        }
        self._entries: dict[Names, _Entry] = {}
        self._passes: dict[asyncio.Task[None], tuple[Names, float]] = {}
        self._is_closing = False

    @property
    def rollouts(self) -> list[Names]:
        return list(self._entries)

    def why_stuck(self) -> str | None:
        limit = time.monotonic() - STUCK_SECONDS
        stuck = [str(names) for names, since in self._passes.values() if since < limit]
        return f"A pass has not ended in {STUCK_SECONDS:g}s: {', '.join(stuck)}." if stuck else None

    def wake(self, names: Names, priority: Priority = "routine") -> None:
        self._entries.setdefault(names, _Entry()).is_woken = True
        self._want(names, priority)

    async def finish_passes(self, seconds: float) -> None:
        """Start no more, and let those under way record their Events."""
        self._is_closing = True
        if self._passes:
            await asyncio.wait(self._passes, timeout=seconds)

    async def close(self) -> None:
        self._is_closing = True
        # nats-py can swallow a cancellation, so one is not enough.
        while running := [task for task in self._passes if task.cancel()]:
            await asyncio.wait(running, timeout=_SETTLE_SECONDS)
        for entry in self._entries.values():
            if entry.timer:
                entry.timer.cancel()

    def _want(self, names: Names, priority: Priority) -> None:
        entry = self._entries[names]
        priority = "urgent" if self._is_urgent(names) else priority
        if _RANKS[priority] <= _RANKS[entry.wanted]:
            return
        former, entry.wanted = entry.wanted, priority
        if not entry.is_busy:
            if former:
                self._queues[former].remove(names, entry.tenant)
            self._enqueue(names, priority)

    def _enqueue(self, names: Names, priority: Priority) -> None:
        tenant = self._entries[names].tenant = _Tenant(self._connection_of(names), names.namespace)
        self._queues[priority].add(names, tenant)
        self._dispatch(priority)

    def _dispatch(self, priority: Priority) -> None:
        queue, loop = self._queues[priority], asyncio.get_running_loop()
        while not self._is_closing and (names := queue.next_up()):
            entry = self._entries[names]
            QUEUE_WAIT.labels(priority).observe(queue.remove(names, entry.tenant))
            if entry.timer:
                entry.timer.cancel()
            entry.is_busy = True
            task = asyncio.create_task(self._run(names, entry))
            self._passes[task] = (names, time.monotonic())
            queue.placed.add(task)
            queue.running.update([entry.tenant, entry.tenant.connection])
            patience = loop.call_later(queue.patience_seconds, self._vacate, priority, task)
            task.add_done_callback(partial(self._end, priority, entry.tenant, patience))

    def _vacate(self, priority: Priority, task: asyncio.Task[None]) -> None:
        self._queues[priority].placed.discard(task)
        self._dispatch(priority)

    def _end(
        self,
        priority: Priority,
        tenant: _Tenant,
        patience: asyncio.Handle,
        task: asyncio.Task[None],
    ) -> None:
        patience.cancel()
        del self._passes[task]
        self._queues[priority].running -= Counter([tenant, tenant.connection])
        self._vacate(priority, task)

    async def _run(self, names: Names, entry: _Entry) -> None:
        is_woken, entry.is_woken, entry.wanted = entry.is_woken, False, None
        try:
            delay = await self._reconcile(names, partial(self.wake, names, "urgent"), is_woken)
        except Exception as error:
            _log_failure(names, error)
            delay = timedelta(seconds=entry.back_off)
            entry.back_off = min(2 * entry.back_off, _LONGEST_BACK_OFF_SECONDS)
        else:
            entry.back_off = _SETTLE_SECONDS
        if delay is None and not entry.wanted:
            del self._entries[names]
            return
        due = self._due(names, delay or timedelta(0))
        if is_woken or entry.wanted:
            entry.timer = asyncio.get_running_loop().call_later(
                _SETTLE_SECONDS, self._free, names, due
            )
        else:
            self._free(names, due)

    def _due(self, names: Names, delay: timedelta) -> float:
        # Jittered, so that a fleet that started together does not stay in step.
        seconds = max(delay.total_seconds() * random.uniform(0.95, 1.05), _SETTLE_SECONDS)
        due = asyncio.get_running_loop().time() + seconds
        # Passes that share a wake-up also share their system calls.
        may_share = seconds > _SHARED_TICK_AFTER_SECONDS and not self._is_urgent(names)
        return math.floor(due) if may_share else due

    def _free(self, names: Names, due: float) -> None:
        entry = self._entries[names]
        entry.is_busy = False
        if entry.wanted:
            self._enqueue(names, entry.wanted)
        else:
            entry.timer = asyncio.get_running_loop().call_at(due, self._want, names, "routine")


def _log_failure(names: Names, error: Exception) -> None:
    if isinstance(error, KubeError) and error.status == HTTPStatus.CONFLICT:
        logger.debug("%s: %s", names, error)
    elif isinstance(error, KubeError | BackendError):
        logger.warning("%s: %s", names, error)
    else:
        logger.error("%s: the pass failed", names, exc_info=error)
