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
