"""Step three: make Kubernetes and NATS hold a plan's targets."""

import contextlib
import dataclasses
import logging
from datetime import datetime
from http import HTTPStatus

from rollout_api import keys
from rollout_api.keys import ISOLATED_TRACKS, TRACKS, Track
from rollout_api.shadow_report import ShadowReport
from rollout_api.state import Fault
from rollout_backends.claims import Source
from rollout_backends.errors import BackendError, RefusedError
from rollout_backends.jetstream import JetStreamError
from rollout_backends.routes import Route, Routes
from rollout_backends.shadow.collecting import end_run
from rollout_backends.shadow.history import ensure_history
from rollout_backends.sources import lanes_of
from rollout_operator import children
from rollout_operator.edge.archive import Archive
from rollout_operator.edge.checking import end_check
from rollout_operator.edge.drill_streams import delete_drill_stream, sweep_drill_stream
from rollout_operator.edge.handing_back import hand_back
from rollout_operator.edge.kube import CONFIG_MAPS, DEPLOYMENTS, EVENTS, REFUSALS, KubeError
from rollout_operator.edge.observing import Observation
from rollout_operator.edge.passes import Pass
from rollout_operator.edge.workloads import MAX_CAUSE_LENGTH
from rollout_operator.isolating import IsolationError
from rollout_operator.planning.events import Event
from rollout_operator.planning.targets import Targets, TrackTarget
from rollout_operator.planning.world import World
from rollout_operator.revisions import Document, digest

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_MAX_EVENT_LENGTH = 1024

logger = logging.getLogger(__name__)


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
            _apply_track(this, archive, t, observation.deployments.get(t), wanted[t], targets.route)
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


async def tear_down(this: Pass, observation: Observation, now: datetime) -> bool:
    """Remove what the rollout owns. False if a task arrived first, and must be finished."""
    names, queues = this.owner.names, observation.world.queues
    if this.broker and queues:
        await Routes(this.broker.jetstream).delete(names)
        await end_run(this.broker.jetstream, names)
        await end_check(this, keep_reasons=False)
        await delete_drill_stream(this)
        # A released agent still publishes its results, and may wait for them to be stored.
        lanes = lanes_of(this.broker.jetstream, names, this.spec.tasks)
        if not await lanes.delete_if_empty(keep_results=this.status.release is not None):
            if not queues.stored:
                return False
            message = (
                f"{queues.stored} tasks could not be finished, and stay in the stream "
                f"{names.lanes_stream}. A rollout of the same name would take them up."
            )
            await record(this, Event("LanesKept", message, is_warning=True), now)
        for track in (*TRACKS, *ISOLATED_TRACKS):
            await this.broker.listener.forget(names, track)
        await this.broker.trespass.forget(names)
        await this.memory.claimant.give_up(
            this.broker.jetstream,
            names,
            Source.of(this.spec.tasks),
            *Source.all_of_route(queues.route),
        )
        this.stores.keep_up(this.broker.jetstream, names, None)
    for track in observation.deployments:
        await this.kube.delete(DEPLOYMENTS, this.owner.deployment_name(track))
    return True


async def publish_report(this: Pass, report: ShadowReport) -> None:
    """Made anew rather than updated, so that the operator needs no right to change a ConfigMap."""
    config_map = children.report(this.owner, report.model_dump_json(exclude_none=True))
    name = this.owner.report_name
    existing = await this.kube.get(CONFIG_MAPS, name)
    if existing and not this.owner.owns(existing):
        logger.warning(
            "%s: ConfigMap %s is not ours, so there is no report", this.owner.names, name
        )
        return
    await this.kube.delete(CONFIG_MAPS, name)
    await this.kube.create(CONFIG_MAPS, config_map)


async def record(this: Pass, event: Event, now: datetime) -> None:
    """Best effort: status holds all that an Event says."""
    names = this.owner.names
    logger.log(
        logging.WARNING if event.is_warning else logging.INFO, "%s: %s", names, event.message
    )
    moment = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    with contextlib.suppress(KubeError):
        await this.kube.create(
            EVENTS,
            {
                "metadata": {"generateName": f"{names.rollout}-"},
                "involvedObject": this.owner.reference() | {"namespace": names.namespace},
                "type": "Warning" if event.is_warning else "Normal",
                "reason": event.reason,
                "message": event.message[:_MAX_EVENT_LENGTH],
                "source": {"component": "agentrollout"},
                "firstTimestamp": moment,
                "lastTimestamp": moment,
                "count": 1,
            },
        )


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


async def _apply_track(
    this: Pass,
    archive: Archive,
    track: Track,
    existing: Document | None,
    target: TrackTarget | None,
    route: Route | None,
) -> None:
    name = this.owner.deployment_name(track)
    if target is None:
        this.memory.refusals.pop(track, None)
        if existing:
            await this.kube.delete(DEPLOYMENTS, name)
        return
    try:
        await _write_deployment(this, archive, track, existing, target, route)
    except KubeError as error:
        if error.status in REFUSALS:
            reason = (
                "DeploymentRefused" if error.status == HTTPStatus.FORBIDDEN else "InvalidTemplate"
            )
            message = f"the API server refused it: {error.cause[:MAX_CAUSE_LENGTH]}"
            this.memory.refusals[track] = (target.revision, Fault(reason=reason, message=message))
        raise
    this.memory.refusals.pop(track, None)


async def _write_deployment(
    this: Pass,
    archive: Archive,
    track: Track,
    existing: Document | None,
    target: TrackTarget,
    route: Route | None,
) -> None:
    name = this.owner.deployment_name(track)
    revision = await archive.restore(target.revision)
    if revision is None:
        if (
            not existing
            or existing["metadata"]["labels"].get(keys.LABEL_REVISION) != target.revision
        ):
            cause = f"the ConfigMap that stored revision {target.revision} was deleted"
            raise KubeError("Writing a Deployment", HTTPStatus.UNPROCESSABLE_ENTITY, cause)
        if existing["spec"]["replicas"] != target.replicas:
            await this.kube.patch(DEPLOYMENTS, name, {"/spec/replicas": target.replicas})
        return
    # With NATS down there is no route, and that must not restart the pods.
    was_pushed = existing is not None and children.takes_pushed_tasks(existing)

    def build(owner: children.Owner) -> Document:
        return children.deployment(
            owner,
            this.spec,
            track,
            revision,
            target.replicas,
            target.attempt,
            target.restarted_at,
            record_details=target.record_details,
            is_pushed=route.delivery == "Push" if route else was_pushed,
        )

    wanted = build(this.owner)
    # Nor must a connection that is unknown just now. The template may set the domain itself.
    if existing and not this.broker:
        domain = children.domain_of(existing)
        if domain != children.domain_of(wanted):
            wanted = build(dataclasses.replace(this.owner, domain=domain))
    fingerprint = digest(wanted)
    if existing is None:
        written = await this.kube.create(DEPLOYMENTS, wanted)
    elif this.memory.applied.get(track) == (fingerprint, *_version(existing)):
        return
    else:
        _keep_restart(existing, wanted)
        written = await this.kube.patch(
            DEPLOYMENTS,
            name,
            {
                "/metadata/uid": existing["metadata"]["uid"],  # fails if it is another by now
                "/metadata/labels": existing["metadata"].get("labels", {})
                | wanted["metadata"]["labels"],
                "/spec": wanted["spec"],
            },
        )
    this.memory.applied[track] = (fingerprint, *_version(written))


def _version(deployment: Document) -> tuple[str, int]:
    return deployment["metadata"]["uid"], deployment["metadata"]["generation"]


def _keep_restart(existing: Document, wanted: Document) -> None:
    """Other edits to a track's Deployment are undone, but `kubectl rollout restart` is not."""
    old, new = (d["spec"]["template"]["metadata"] for d in (existing, wanted))
    is_same_revision = old["labels"].get(keys.LABEL_REVISION) == new["labels"][keys.LABEL_REVISION]
    if is_same_revision and (restarted_at := old.get("annotations", {}).get(_RESTARTED_AT)):
        new["annotations"] = new.get("annotations", {}) | {_RESTARTED_AT: restarted_at}


def _revisions_in_use(world: World, targets: Targets) -> set[str | None]:
    workloads = (world.stable, world.canary, world.check, world.shadow, world.control)
    return {
        world.wanted,
        *targets.revisions,
        *(workload.revision for workload in workloads),
        *(pod.revision for workload in workloads for pod in workload.pods),
    }
