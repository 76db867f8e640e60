"""Step one: read the world. Always from the servers, never from a watch's cache."""

import asyncio
import dataclasses
from dataclasses import dataclass
from datetime import datetime

from rollout_api import keys
from rollout_api.connections import ConfigurationError
from rollout_api.keys import SHADOW_TRACKS, TRACKS, Track
from rollout_api.sizes import why_too_large
from rollout_api.state import Fault
from rollout_backends.claims import Source
from rollout_backends.errors import BackendError
from rollout_backends.lanes import Lane
from rollout_backends.origin import Origin
from rollout_backends.results import Results
from rollout_backends.routes import Routes
from rollout_backends.sources import inspect_source, lanes_of
from rollout_operator import revisions
from rollout_operator.changes import changes_between
from rollout_operator.edge.archive import Archive
from rollout_operator.edge.checking import with_check
from rollout_operator.edge.diagnosing import diagnose
from rollout_operator.edge.handing_back import with_release
from rollout_operator.edge.kube import CONFIG_MAPS, REFUSALS, KubeError
from rollout_operator.edge.looking import with_look
from rollout_operator.edge.passes import Pass, fault_of
from rollout_operator.edge.shadowing import with_shadow
from rollout_operator.edge.suite_reading import with_suite
from rollout_operator.edge.tracks import observe_track, read_tracks
from rollout_operator.edge.validating import with_production
from rollout_operator.overriding import canary_overrides_fault
from rollout_operator.planning.requests import is_open_diagnosis
from rollout_operator.planning.world import Queues, World
from rollout_operator.revisions import Document, Revision

_CHECK: tuple[Track, ...] = ("check",)  # A drill's pods are its runner's.


@dataclass(frozen=True)
class Observation:
    world: World
    deployments: dict[Track, Document]
    """Ours only."""


async def observe(this: Pass, archive: Archive, now: datetime) -> Observation:
    metadata = this.rollout["metadata"]
    wanted, (queues, origin, source_fault), production, isolated, probed = await asyncio.gather(
        _read_wanted(this, archive),
        _read_nats(this),
        read_tracks(this, TRACKS),
        read_tracks(this, SHADOW_TRACKS if this.spec.shadow or this.memory.may_have_shadow else ()),
        read_tracks(this, _CHECK if this.spec.checks or this.memory.may_have_check else ()),
    )
    if production.name_taken:
        origin, source_fault = None, production.name_taken
    workloads = {
        track: await observe_track(this, track, tracks, queues, now)
        for tracks, kinds in (
            (production, TRACKS),
            (isolated, SHADOW_TRACKS),
            (probed, _CHECK),
        )
        for track in kinds
    }
    deleted_at = metadata.get("deletionTimestamp")
    world = World(
        owner=this.owner,
        generation=metadata["generation"],
        wanted=wanted.id if isinstance(wanted, Revision) else None,
        skip_analysis=wanted.skip_analysis if isinstance(wanted, Revision) else None,
        template_fault=wanted if isinstance(wanted, Fault) else None,
        request=metadata.get("annotations", {}).get(keys.ANNOTATION_REQUEST),
        deleted_at=datetime.fromisoformat(deleted_at) if deleted_at else None,
        stable=workloads["stable"],
        canary=workloads["canary"],
        shadow=workloads["shadow"],
        control=workloads["control"],
        check=workloads["check"],
        check_fault=probed.name_taken,
        shadow_fault=isolated.name_taken if this.spec.shadow else None,
        queues=queues,
        origin=origin,
        source_fault=source_fault or this.memory.lanes_refusal,
        analysis_fault=canary_overrides_fault(this.spec, wanted)
        if isinstance(wanted, Revision)
        else None,
        lease=this.lease,
        changes=await _changes(this, archive, wanted),
        has_slot=this.has_slot(),
    )
    world = await with_check(this, archive, await with_suite(this, world))
    world = await with_shadow(this, archive, await with_look(this, world, now), now)
    world = await with_release(this, await with_production(this, world, now), now)
    if is_open_diagnosis(world.request, this.status):
        world = dataclasses.replace(world, findings=await diagnose(this, world, now))
    return Observation(world, production.deployments | isolated.deployments | probed.deployments)


async def _read_wanted(this: Pass, archive: Archive) -> Revision | Fault:
    if message := why_too_large(this.rollout["spec"]):
        return Fault(reason="SpecTooLarge", message=message)
    used = revisions.config_maps_used(this.spec.template, this.spec.live_config_maps)
    this.memory.config_maps = revisions.config_maps_watched(this.rollout["spec"])
    found = await asyncio.gather(*(this.kube.get(CONFIG_MAPS, name) for name in used))
    contents = dict(zip(used, found, strict=True))
    if missing := [name for name, required in used.items() if required and not contents[name]]:
        message = (
            f"The template uses ConfigMap {missing[0][:253]}, which does not exist. Create it."
        )
        return Fault(reason="ConfigMapMissing", message=message)
    revision = Revision.of(this.spec.template, contents)
    if revision.id not in this.memory.revisions and revision.size > revisions.MAX_BYTES:
        message = (
            f"The template and its ConfigMaps take {revision.size} bytes; a revision's limit is "
            f"{revisions.MAX_BYTES}. List the large ConfigMaps under liveConfigMaps."
        )
        return Fault(reason="RevisionTooLarge", message=message)
    try:
        # Before any plan: status must never name a revision that is stored nowhere.
        if not this.rollout["metadata"].get("deletionTimestamp"):
            await archive.save(revision)
    except KubeError as error:
        if error.status not in REFUSALS:
            raise
        message = f"Revision {revision.id} cannot be stored: {error.cause}."
        return Fault(reason="RevisionRefused", message=message)
    return this.memory.revisions.setdefault(revision.id, revision)


async def _changes(this: Pass, archive: Archive, wanted: Revision | Fault) -> tuple[str, ...]:
    if (
        not this.status.stable
        or isinstance(wanted, Fault)
        or wanted.id == this.status.stable.revision
    ):
        return ()
    stable = await archive.load(this.status.stable.revision)
    return changes_between(stable, wanted) if stable else ()


async def _read_nats(this: Pass) -> tuple[Queues | None, Origin | None, Fault | None]:
    names, tasks, queues = this.owner.names, this.spec.tasks, None
    try:
        if this.broker:
            queues = await _read_queues(this)
        connection = this.connections.nats_for(tasks.connection, names.namespace)
        assert this.broker
        route = queues.route if queues else None
        origin = await inspect_source(
            this.broker.jetstream, tasks, connection, names.namespace, route
        )
        if not (this.status.release and this.status.release.drained):
            await this.memory.claimant.claim(
                this.kube,
                this.broker.jetstream,
                names,
                Source.of(tasks),
                origin,
                route,
                this.status,
            )
    except ConfigurationError as error:
        reason = "ConnectionNotAllowed" if this.broker else "ConnectionNotFound"
        return queues, None, Fault(reason=reason, message=str(error))
    except BackendError as error:
        return queues, None, fault_of(error)
    return queues and dataclasses.replace(queues, origin_backlog=origin.backlog), origin, None


async def _read_queues(this: Pass) -> Queues:
    assert this.broker
    jetstream, names = this.broker.jetstream, this.owner.names
    lanes = lanes_of(jetstream, names, this.spec.tasks)
    stable, canary, stored, stored_on_canary, dead_letters, route = await asyncio.gather(
        lanes.read("stable"),
        lanes.read("canary"),
        lanes.stored(),
        lanes.stored("canary"),
        lanes.dead_letters(),
        Routes(jetstream).read(names),
    )
    return Queues(
        stable=stable or Lane(),
        canary=canary or Lane(),
        has_lanes=stable is not None or await lanes.exist(),
        stored=stored,
        stored_on_canary=stored_on_canary,
        dead_letters=dead_letters,
        results_sequence=await Results(jetstream, names).last_sequence(),
        route=route,
    )
