import asyncio
import contextlib
from datetime import timedelta
from http import HTTPStatus

from rollout_backends.errors import UnavailableError
from rollout_backends.names import Names
from rollout_operator import work_queue
from rollout_operator.edge.kube import KubeError
from rollout_operator.work_queue import WorkQueue
from waiting import eventually

HUNG, FAILING = Names("acme", "hung"), Names("acme", "failing")


async def test_a_pass_that_hangs_is_stuck_and_one_that_fails_is_not(monkeypatch):
    passes = []

    async def reconcile(names, *_):
        passes.append(names)
        if names == FAILING:
            raise UnavailableError("NatsUnreachable", "NATS cannot be reached.")
        with contextlib.suppress(asyncio.CancelledError):  # as nats-py may
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    queue = WorkQueue(reconcile)
    queue.wake(HUNG)
    queue.wake(FAILING)
    await eventually(lambda: passes.count(FAILING) > 1)
    assert not queue.why_stuck()
    monkeypatch.setattr(work_queue, "STUCK_SECONDS", 0)
    assert queue.why_stuck().endswith(": acme/hung.")

    await queue.close()
    queue.wake(Names("acme", "late"))
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_with_no_further_event_a_conflict_is_retried_and_the_timer_goes_on():
    passes = []

    async def reconcile(names, *_):
        passes.append(names)
        if len(passes) == 1:
            raise KubeError("Writing status", HTTPStatus.CONFLICT, "the object has been modified")
        return timedelta(milliseconds=1) if len(passes) == 2 else None

    queue = WorkQueue(reconcile)
    queue.wake(FAILING)
    await eventually(lambda: not queue.rollouts)
    assert passes == [FAILING] * 3
    await queue.close()


class Fleet:
    """Its passes end at once, so that only the queue decides their order."""

    def __init__(self, urgent=()):
        self.passes = []
        self.queue = WorkQueue(self._reconcile, urgent.__contains__)

    async def _reconcile(self, names, *_):
        self.passes.append(names)

    def wake(self, namespace, count, *priority):
        for number in range(count):
            self.queue.wake(Names(namespace, f"agent{number}"), *priority)

    async def turn_of(self, names):
        await eventually(lambda: not self.queue.rollouts)
        assert self.passes.count(names) == 1
        return self.passes.index(names)


async def test_an_edit_does_not_wait_behind_a_restart():
    fleet, edited = Fleet(), Names("acme", "agent999")
    fleet.wake("acme", 1000)
    fleet.queue.wake(edited, "edit")
    assert await fleet.turn_of(edited) < 10
    assert len(fleet.passes) == 1000


async def test_a_share_does_not_wait_behind_an_edit_to_the_whole_fleet():
    canary = Names("acme", "agent999")
    fleet = Fleet(urgent=[canary])
    fleet.wake("acme", 1000, "edit")
    assert await fleet.turn_of(canary) < 10


async def test_namespaces_take_turns():
    fleet = Fleet()
    fleet.wake("large", 1000)
    fleet.wake("small", 1)
    assert await fleet.turn_of(Names("small", "agent0")) < 10


async def test_a_namespace_whose_passes_hang_leaves_room_for_others():
    started = []

    async def reconcile(names, *_):
        started.append(names)
        await asyncio.Event().wait()

    queue = WorkQueue(reconcile)
    for number in range(100):
        queue.wake(Names("broken", f"agent{number}"))
    queue.wake(HUNG)
    await asyncio.sleep(0)
    assert len(started) == 4
    await eventually(lambda: HUNG in started)
    assert len(started) == 5
    await queue.close()


async def test_a_connection_that_hangs_for_many_namespaces_leaves_room_for_others():
    started = []

    async def reconcile(names, *_):
        started.append(names)
        await asyncio.Event().wait()

    queue = WorkQueue(reconcile, connection_of=lambda names: "well" if names == HUNG else "hung")
    for number in range(100):
        queue.wake(Names(f"tenant{number % 10}", f"agent{number}"))
    await eventually(lambda: len(started) == 16)
    queue.wake(HUNG)
    await eventually(lambda: HUNG in started)
    assert len(started) == 17
    await queue.close()


async def test_a_wake_during_a_pass_gets_another_and_a_timer_is_no_wake():
    told = []

    async def reconcile(_, wake, is_woken):
        told.append(is_woken)
        if len(told) == 1:
            wake()
        return timedelta(milliseconds=1) if len(told) < 3 else None

    queue = WorkQueue(reconcile)
    queue.wake(HUNG)
    await eventually(lambda: not queue.rollouts)
    assert told == [True, True, False]
