"""Observing the shadow: whether it could run, how risky the change is, and its results so far."""

import dataclasses
from datetime import datetime

from rollout_analyzers.shadow import Pairing, SchemaError
from rollout_api.isolation import Isolation
from rollout_api.keys import Track
from rollout_api.shadow import Shadow
from rollout_api.state import Fault
from rollout_backends.errors import BackendError
from rollout_backends.shadow.collecting import Collector, Progress, Run
from rollout_backends.stores.interface import ResultStore
from rollout_operator.edge.archive import Archive
from rollout_operator.edge.passes import Pass, fault_of
from rollout_operator.edge.trespassing import has_foreign_pull
from rollout_operator.isolating import isolation_fault
from rollout_operator.planning.rules import gathered_limits, inspector_for
from rollout_operator.planning.spending import is_shadow_running
from rollout_operator.planning.steps import Context, is_isolated, is_shadowing
from rollout_operator.planning.world import Change, Workload, World
from rollout_operator.revisions import Revision
from rollout_operator.risk import assess, hidden_changes
from rollout_operator.schedule import ScheduleError, next_time


async def with_shadow(this: Pass, archive: Archive, world: World, now: datetime) -> World:
    shadow, status, broker, names = this.spec.shadow, this.status, this.broker, this.owner.names
    if broker and not is_isolated(status.candidate) and not status.release:
        await broker.trespass.forget(names)
    if not shadow or not broker or not status.stable:
        if broker:
            this.stores.keep_up(broker.jetstream, names, None)
        return world

    stable = await archive.load(status.stable.revision)
    candidate = await archive.load_candidate(world.wanted)
    fault = world.shadow_fault or _spec_fault(this, shadow, stable, candidate, now)
    store = None
    try:
        revision = status.candidate.revision if status.candidate else status.stable.revision
        store = this.stores.open(
            broker.jetstream, names, shadow.store, revision, status.stable.revision
        )
    except BackendError as error:
        fault = fault or fault_of(error)
    in_use = shadow.store if store and world.origin else None
    copying_error = this.stores.keep_up(broker.jetstream, names, in_use)
    if copying_error and not is_shadowing(status.candidate):
        fault = fault or fault_of(copying_error)
    change = None
    if candidate:
        overrides = (this.spec.isolation or Isolation()).overrides
        hidden = tuple(hidden_changes(overrides, stable, candidate))
        change = Change(
            status.stable.revision, candidate.id, assess(shadow.when, stable, candidate), hidden
        )
    world = dataclasses.replace(world, change=change, shadow_fault=fault)
    if fault or not store or not _is_fed(this, world):
        return world
    world = await _with_feed(this, shadow, store, world, now)
    return dataclasses.replace(world, feed=fault_of(copying_error)) if copying_error else world


def _spec_fault(
    this: Pass, shadow: Shadow, stable: Revision | None, candidate: Revision | None, now: datetime
) -> Fault | None:
    try:
        next_time(shadow.schedule, now)
        Pairing(shadow)
    except ScheduleError as error:
        return Fault(reason="InvalidSchedule", message=str(error))
    except SchemaError as error:
        return Fault(reason="InvalidSchema", message=str(error))
    if candidate and (fault := isolation_fault(this.spec, candidate)):
        return fault
    if (
        stable
        and shadow.has_control
        and (fault := isolation_fault(this.spec, stable, is_own_template=False))
    ):
        message = f"The control runs stable's revision, {stable.id}. {fault.message}"
        return Fault(reason=fault.reason, message=message)
    return None


def _is_fed(this: Pass, world: World) -> bool:
    candidate = this.status.candidate
    if not candidate or not candidate.shadow or candidate.shadow.passed or this.status.promotion:
        return False
    # The last shadow's pods would pull from this one's mirror.
    may_start = world.has_no_isolated_pods and world.has_slot and not this.spec.paused
    return candidate.shadow.launched or may_start


async def _with_feed(
    this: Pass, shadow: Shadow, store: ResultStore, world: World, now: datetime
) -> World:
    broker, candidate, names = this.broker, this.status.candidate, this.owner.names
    assert broker
    assert candidate
    assert candidate.shadow
    if not world.origin:
        return world
    if await has_foreign_pull(this, world.origin, world.shadow):
        return dataclasses.replace(world, has_foreign_pull=True)

    if not this.memory.collector or this.memory.collector[0] is not broker:
        this.memory.collector = (broker, Collector(broker.jetstream, names))
    custom = tuple(gathered_limits(this.spec, world).custom_definitions())
    run = Run(
        f"{this.owner.uid}/{candidate.attempt}",
        shadow,
        world.origin,
        this.spec.tasks.timeout,
        custom,
        inspector_for(this.spec, world),
    )
    running = is_shadow_running(Context(this.spec, world, now), this.status)
    try:
        progress = await this.memory.collector[1].collect(run, store, is_running=running)
    except BackendError as error:
        return dataclasses.replace(world, feed=fault_of(error))
    return dataclasses.replace(
        world,
        feed=progress,
        shadow=_with_pulls(world.shadow, progress, "shadow"),
        control=_with_pulls(world.control, progress, "control"),
    )


def _with_pulls(workload: Workload, progress: Progress, track: Track) -> Workload:
    """The mirror is this run's alone, so any use of it is by these pods."""
    lane = progress.lanes.get(track)
    if lane and (lane.waiting_pulls or lane.deliveries) and workload.only_revision:
        return dataclasses.replace(workload, pulling=workload.only_revision)
    return workload
