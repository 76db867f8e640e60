"""Step three: make Kubernetes and NATS hold a plan's targets."""

from rollout_api.keys import Track
from rollout_api.state import Fault
from rollout_backends.errors import BackendError, RefusedError
from rollout_backends.jetstream import JetStreamError
from rollout_backends.routes import Route, Routes
from rollout_backends.shadow.collecting import end_run
from rollout_backends.shadow.history import ensure_history
from rollout_backends.sources import lanes_of
from rollout_operator.edge.archive import Archive
from rollout_operator.edge.checking import end_check
from rollout_operator.edge.deploying import apply_track
from rollout_operator.edge.drill_streams import sweep_drill_stream
from rollout_operator.edge.handing_back import hand_back
from rollout_operator.edge.kube import KubeError
from rollout_operator.edge.observing import Observation
from rollout_operator.edge.passes import Pass
from rollout_operator.isolating import IsolationError
from rollout_operator.planning.targets import Targets, TrackTarget
from rollout_operator.planning.world import World


async def apply(this: Pass, observation: Observation, archive: Archive, targets: Targets) -> None:
    """Each part is tried whatever became of the others. The first failure is raised at the end."""
    failures: list[Exception] = []
    wanted: dict[Track, TrackTarget | None] = {
        # The isolated ones first: one may have to be stopped at once.
        "check": targets.check,
        "shadow": targets.shadow,
        "control": targets.control,
        "stable": targets.stable,
        "canary": targets.canary,
    }
    for part in (
        # The route first: it is what ends a bad canary's share.
        _apply_nats(this, observation.world, targets),
        *(
            apply_track(this, archive, t, observation.deployments.get(t), wanted[t], targets.route)
            for t in wanted
        ),
        _apply_shadow(this, observation.world, targets),
        _apply_check(this, observation.world, targets),
        hand_back(this, archive, observation.world, targets),
        archive.keep_only(_revisions_in_use(observation.world, targets)),
        sweep_drill_stream(this, observation.world),
    ):
        try:
            await part
        except (BackendError, KubeError, IsolationError) as error:
            failures.append(error)
    if failures:
        raise failures[0]


async def _apply_nats(this: Pass, world: World, targets: Targets) -> None:
    if not this.broker or not world.queues or not targets.route:
        return
    jetstream, names = this.broker.jetstream, this.owner.names
    lanes = lanes_of(jetstream, names, this.spec.tasks)
    try:
        if _needs_writing(world.queues.route, targets.route):
            replicas = world.origin.replicas if world.origin else 1
            await Routes(jetstream).write(names, targets.route, replicas)
        if targets.free_canary_lane:
            await lanes.forget_deliveries("canary")
        if world.origin:
            await lanes.ensure(
                world.origin,
                draining_canary=targets.route.canary is None,
                shadow=this.spec.shadow,
                were_seen=world.queues.has_lanes,
            )
            await this.memory.claimant.replicate(jetstream, world.origin)
    except (JetStreamError, RefusedError) as error:
        this.memory.lanes_refusal = Fault(reason="LanesRefused", message=str(error))
        raise
    this.memory.lanes_refusal = None


async def _apply_shadow(this: Pass, world: World, targets: Targets) -> None:
    if not this.broker or not world.origin or not (this.spec.shadow or this.memory.may_have_shadow):
        return
    jetstream, names = this.broker.jetstream, this.owner.names
    if not targets.keeps_mirror:
        this.memory.collector = None
        await end_run(jetstream, names)
    await ensure_history(jetstream, names, world.origin, this.spec.shadow)
    is_gone = world.shadow.is_gone and world.control.is_gone
    this.memory.may_have_shadow = this.spec.shadow is not None or not is_gone


async def _apply_check(this: Pass, world: World, targets: Targets) -> None:
    if targets.keeps_probes:
        this.memory.may_have_check = True
        return
    await this.memory.stop_check()
    if world.queues and this.memory.may_have_check:
        await end_check(this, keep_reasons=this.spec.checks is not None)
        this.memory.may_have_check = not world.check.is_gone


def _needs_writing(old: Route | None, new: Route) -> bool:
    if not old or not old.canary or not new.canary:
        return old != new
    age = (new.canary.renewed_at - old.canary.renewed_at).total_seconds()
    renewed = old.canary.model_copy(update={"renewed_at": new.canary.renewed_at})
    is_same = old.model_copy(update={"canary": renewed}) == new
    return not (is_same and 0 <= age < new.canary.lease_seconds / 4)


def _revisions_in_use(world: World, targets: Targets) -> set[str | None]:
    workloads = (world.stable, world.canary, world.check, world.shadow, world.control)
    return {
        world.wanted,
        *targets.revisions,
        *(workload.revision for workload in workloads),
        *(pod.revision for workload in workloads for pod in workload.pods),
    }
