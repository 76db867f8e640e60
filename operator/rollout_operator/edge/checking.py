"""Observing the check: whether it could run, and how far its run in the background has come."""

import asyncio
import dataclasses
import importlib

from rollout_api.candidate import Candidate
from rollout_api.checks import Checks
from rollout_api.connections import ConfigurationError, JudgeConnection
from rollout_api.state import Fault
from rollout_backends.errors import BackendError
from rollout_backends.origin import Origin
from rollout_backends.probes import DeliveryPolicy, Probes
from rollout_backends.shadow.run import DELIVERIES
from rollout_backends.verdicts import Verdicts
from rollout_operator.edge.archive import Archive
from rollout_operator.edge.passes import Pass, fault_of
from rollout_operator.edge.trespassing import has_foreign_pull
from rollout_operator.isolating import isolation_fault
from rollout_operator.planning.steps import is_checking
from rollout_operator.planning.world import CheckProgress, World
from rollout_operator.suites import Gate


async def with_check(this: Pass, archive: Archive, world: World) -> World:
    checks, candidate = this.spec.checks, this.status.candidate
    if not checks or not world.suite or not world.suite.file.scenarios:
        await this.memory.stop_check()
        return dataclasses.replace(world, check_fault=world.suite_fault)
    gate = Gate(world.suite, world.advisory)
    judge = judge_connection(this, checks, gate)
    fault = world.check_fault or await _isolation_fault(this, archive, world)
    if isinstance(judge, Fault):
        fault, judge = fault or (judge if gate.needs_judge else None), None
    world = dataclasses.replace(world, check_fault=fault)
    if fault or not candidate or not world.origin or not _may_run(this, candidate, world):
        await this.memory.stop_check()
        return world
    try:
        if await has_foreign_pull(this, world.origin, world.check):
            return dataclasses.replace(world, has_foreign_pull=True)
        probes = await _open_probes(this, candidate, world.origin)
        # The stream is this attempt's alone, so any use of it is by this pod.
        if world.check.only_revision and await probes.is_bound():
            check = dataclasses.replace(world.check, pulling=world.check.only_revision)
            world = dataclasses.replace(world, check=check)
    except BackendError as error:
        return dataclasses.replace(world, checked=fault_of(error))
    if not candidate.bound and world.check.pulling != candidate.revision:
        await this.memory.stop_check()
        return dataclasses.replace(world, checked=CheckProgress(candidate.attempt))
    return dataclasses.replace(world, checked=await _keep_running(this, world, gate, judge, probes))


def judge_connection(this: Pass, checks: Checks, gate: Gate) -> JudgeConnection | Fault | None:
    """None if the suite has no criteria."""
    if not (judging := gate.suite.file.judge):
        return None
    try:
        return this.connections.judge_for(checks.judge, this.owner.names.namespace, judging.model)
    except ConfigurationError as error:
        return Fault(reason="JudgeNotFound", message=str(error))


async def end_check(this: Pass, *, keep_reasons: bool) -> None:
    """A rollout that has no checks may lack the permissions, so NATS is not asked about them."""
    await this.memory.stop_check()
    if this.broker and (this.spec.checks or this.status.check or this.memory.probes):
        jetstream, names = this.broker.jetstream, this.owner.names
        await Probes(jetstream, names, "check").delete()
        await Verdicts(jetstream, names).delete(keep_reasons=keep_reasons)
        this.memory.probes = None


async def _isolation_fault(this: Pass, archive: Archive, world: World) -> Fault | None:
    revision = await archive.load_candidate(world.wanted)
    return isolation_fault(this.spec, revision) if revision else None


def _may_run(this: Pass, candidate: Candidate, world: World) -> bool:
    if not candidate.check or not is_checking(candidate):
        return False
    # The last attempt's pod would take this one's tasks.
    return candidate.check.launched or (world.has_no_isolated_pods and not this.spec.paused)


async def _open_probes(this: Pass, candidate: Candidate, origin: Origin) -> Probes:
    assert this.broker
    memory = this.memory
    if not memory.probes or memory.probes[0] is not this.broker:
        await memory.stop_check()
        memory.probes = (this.broker, Probes(this.broker.jetstream, this.owner.names, "check"))
    run, probes = f"{this.owner.uid}/{candidate.attempt}", memory.probes[1]
    await probes.ensure(run, origin, DeliveryPolicy(origin.ack_wait, DELIVERIES))
    return probes


async def _keep_running(
    this: Pass, world: World, gate: Gate, judge: JudgeConnection | None, probes: Probes
) -> CheckProgress:
    # Slow to load, so only for a rollout that needs it, and off the event loop.
    await asyncio.to_thread(importlib.import_module, "rollout_operator.checking.running")
    from rollout_operator.checking.running import Job, Runner

    assert this.broker
    assert this.status.candidate
    assert this.spec.checks
    assert world.origin
    attempt, spec = this.status.candidate.attempt, this.spec
    job = Job(this.owner.uid, attempt, gate, spec.tasks, judge, this.spec.checks.subject)
    memory = this.memory
    if not memory.runner or memory.runner.job != job:
        await memory.stop_check()
        verdicts = Verdicts(this.broker.jetstream, this.owner.names, world.origin.replicas)
        memory.runner = Runner(job, probes, verdicts, this.wake)
    memory.runner.wake = this.wake
    return memory.runner.progress
