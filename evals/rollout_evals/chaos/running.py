"""A run: one drill after another, each on a fresh copy and a fresh stream."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

from rollout_api.drill_results import DrillResult
from rollout_backends.errors import BackendError
from rollout_backends.probes import DeliveryPolicy, Probes
from rollout_evals.chaos.copies import Copier, Copy, NotRunError
from rollout_evals.chaos.drills.declaration import Drill
from rollout_evals.chaos.drills.findings import Finding, conclude
from rollout_evals.chaos.drills.setup import Setup
from rollout_evals.chaos.drills.stage import Stage
from rollout_evals.chaos.proxy.protocol import Fault

Progress = Callable[[Drill, DrillResult | None], None]
"""Called with None as a drill begins, and with each result."""

_OUT_OF_TIME = "The run reached its time limit."


async def run_drills(
    drills: Sequence[Drill],
    setup: Setup,
    copier: Copier,
    probes: Probes,
    *,
    time_limit: float,
    stop_at_first_failure: bool = False,
    on_progress: Progress = lambda drill, result: None,
) -> list[DrillResult]:
    """A result for each drill. `probes` is made anew for each, and the caller deletes the last.

    A copy must be gone once its context is left, or it would take the next drill's tasks.
    """
    ends_at = time.monotonic() + time_limit
    results: list[DrillResult] = []
    for drill in drills:
        began = time.monotonic()
        failed = next((result.drill for result in results if result.state == "Failed"), None)
        if obstacle := drill.obstacle(setup):
            finding = Finding("NotRun", obstacle)
        elif failed and stop_at_first_failure:
            finding = Finding("NotRun", f"The run stopped when {failed} failed.")
        elif began >= ends_at:
            finding = Finding("NotRun", _OUT_OF_TIME)
        else:
            on_progress(drill, None)
            finding = await _run(drill, setup, copier, probes, ends_at - began)
        result = DrillResult(
            drill=drill.name,
            state=finding.state,
            message=finding.message,
            measurements=finding.measurements,
            seconds=round(time.monotonic() - began, 3),
        )
        results.append(result)
        on_progress(drill, result)
    return results


async def _run(
    drill: Drill, setup: Setup, copier: Copier, probes: Probes, seconds_left: float
) -> Finding:
    seconds = min(drill.longest_seconds(setup), seconds_left)
    origin = setup.origin
    policy = DeliveryPolicy(
        origin.ack_wait, origin.max_deliver, origin.max_ack_pending, origin.backoff
    )
    deadline = asyncio.timeout(seconds)

    async def start_copy() -> Copy:
        return await copies.enter_async_context(copier.copy(drill.services(setup), seconds))

    try:
        async with AsyncExitStack() as copies, deadline:
            await probes.ensure(secrets.token_hex(8), origin, policy)
            stage = Stage(setup, probes, start_copy, _fault(drill, setup))
            await stage.rehearse(drill.service)
            await drill.steps(stage)
            await stage.lift()
            return conclude(stage.seen, drill.conditions, has_fault=drill.kind is not None)
    except (NotRunError, BackendError) as error:
        return Finding("NotRun", str(error))
    except TimeoutError:
        if not deadline.expired():
            raise
        too_long = f"The drill had not ended after {seconds:,.0f} s."
        return Finding("NotRun", _OUT_OF_TIME if seconds == seconds_left else too_long)


def _fault(drill: Drill, setup: Setup) -> Fault | None:
    model, store = setup.settings.model, setup.settings.firestore
    if not drill.kind:
        return None
    return Fault(
        kind=drill.kind,
        seconds=drill.fault_seconds(setup),
        context_window=model.context_window if model else None,
        state_collection=store.state_collection if store else None,
        checkpoint_collection=store.checkpoint_collection if store else None,
    )
