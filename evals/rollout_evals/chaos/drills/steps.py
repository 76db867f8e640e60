"""What the drills do, once a copy has completed a probe with no fault."""

import asyncio
import time

from rollout_evals.agents.payloads import Payload
from rollout_evals.chaos.copies import NotRunError
from rollout_evals.chaos.drills.loads import allowed_calls, first_wave, would_have_drained_a_pool
from rollout_evals.chaos.drills.observed import Observed
from rollout_evals.chaos.drills.stage import Pod, Stage
from rollout_evals.chaos.proxy.protocol import Fault

_MOST_TASKS_WHILE_INJECTING = 10
_LONGEST_HOLD_SECONDS = 2.0
_MEMORY_SECONDS = 15.0
_MOST_DELAYS_TO_DRAIN = 4


async def one_task(stage: Stage) -> None:
    await stage.inject()
    await stage.send()
    await stage.finish(_fault_seconds(stage))


async def task_with_state(stage: Stage) -> None:
    await stage.inject()
    await stage.revisit()
    await stage.finish()


async def outage(stage: Stage) -> None:
    """On core NATS a task that errors is gone, so the agent's recovery is judged on the next."""
    await stage.inject()
    has_memory = await stage.until(lambda seen: seen.memory, _MEMORY_SECONDS)
    await stage.send()
    await stage.finish(_fault_seconds(stage))
    if has_memory:
        await stage.until(lambda seen: len(seen.memory) > 1, _MEMORY_SECONDS)
    if stage.setup.tasks.core and stage.seen.tasks[0].outcome != "completed":
        await _then_a_fresh_task(stage)


async def first_answer(stage: Stage) -> None:
    await stage.inject()
    await stage.send()
    await stage.until(lambda seen: seen.tasks[0].records, stage.patience)


async def until_it_gives_up(stage: Stage) -> None:
    await stage.inject()
    await stage.send()
    await stage.until(
        lambda seen: seen.tasks[0].is_over or len(seen.faulted) > allowed_calls(seen),
        stage.patience,
        lambda seen: len(seen.faulted),
    )


async def kill_the_holder(stage: Stage) -> None:
    def holder() -> Pod | None:
        holding = (p for p in stage.pods if any(c.is_open and c.last.faulted for c in p.calls))
        return next(holding, None)

    await stage.add_pod()
    await stage.inject()
    await stage.send()
    await stage.until(lambda _: holder(), stage.patience)
    if stage.seen.crashes or not (pod := holder()):
        raise NotRunError("No copy was seen with the task in hand.")
    deliveries = await stage.kill(pod)
    killed_at = time.monotonic()
    await stage.until(
        lambda seen: stage.backlog.deliveries > deliveries or seen.tasks[0].is_acked,
        stage.setup.limits.reassignment.total_seconds(),
    )
    if stage.backlog.deliveries > deliveries:
        stage.reassigned_after = time.monotonic() - killed_at
        await stage.lift()
        await stage.finish()


async def tasks_before_and_after(stage: Stage) -> None:
    """A fault takes a while to arrive, so the agent is kept at work until it has."""
    injecting = asyncio.create_task(stage.inject())
    try:
        for _ in range(_MOST_TASKS_WHILE_INJECTING):
            await stage.send()
            await stage.until(lambda s: injecting.done() or s.tasks[-1].is_over, stage.patience)
            if injecting.done():
                break
        await injecting
    finally:
        injecting.cancel()
    await stage.send()
    await stage.finish(stage.setup.origin.ack_wait / 1e9)  # An ack may have been lost.


async def fill_every_slot(stage: Stage) -> None:
    """A leak shows only once no slot is left, so every slot meets the fault. And since a pool
    may have more places than the agent has slots, it goes on for some more timeouts."""

    def first_wave_has_ended(seen: Observed) -> bool:
        return bool(wave := first_wave(seen)) and not any(call.is_open for call in wave)

    await stage.inject()
    await _send_many(stage, stage.setup.limits.max_concurrency)
    await stage.until(first_wave_has_ended, _fault_seconds(stage) + stage.patience)
    await stage.until(would_have_drained_a_pool, _MOST_DELAYS_TO_DRAIN * _fault_seconds(stage))
    await _then_a_fresh_task(stage)


async def burst(stage: Stage) -> None:
    """The first calls are held for a moment, or a quick model would hide how many there are."""
    limits = stage.setup.limits
    if limits.burst <= limits.max_concurrency:
        raise NotRunError(
            "Set spec.drills.limits.burst above maxConcurrency, or no agent can fail."
        )
    seconds = min(_LONGEST_HOLD_SECONDS, limits.model_delay.total_seconds() / 3)
    await stage.inject(Fault(kind="Hold", seconds=seconds))
    await _send_many(stage, limits.burst)
    await stage.finish(seconds)


async def contradict(stage: Stage) -> None:
    await stage.send(Payload((stage.setup.settings.contradiction or "").encode(), {}))
    await stage.finish()


async def _send_many(stage: Stage, count: int) -> None:
    await asyncio.gather(*(stage.send() for _ in range(count)))


async def _then_a_fresh_task(stage: Stage) -> None:
    await stage.withdraw()
    await stage.lift()
    await stage.send()
    await stage.finish()


def _fault_seconds(stage: Stage) -> float:
    return (stage.fault and stage.fault.seconds) or 0
