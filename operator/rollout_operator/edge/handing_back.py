"""The plain Deployment of a release. It is made once and never changed: it is the user's."""

import dataclasses
from datetime import datetime

from rollout_api import keys
from rollout_api.state import Fault
from rollout_backends.consumer_readers import agent_subscribes
from rollout_backends.errors import BackendError
from rollout_operator import children
from rollout_operator.edge.archive import Archive
from rollout_operator.edge.deploying import refusal_of
from rollout_operator.edge.kube import CONFIG_MAPS, DEPLOYMENTS, PODS, REFUSALS, KubeError
from rollout_operator.edge.passes import Pass
from rollout_operator.edge.workloads import read_workload
from rollout_operator.planning.targets import Targets
from rollout_operator.planning.world import Workload, World


async def with_release(this: Pass, world: World, now: datetime) -> World:
    names, name = this.owner.names, this.owner.released_name
    if this.status.raised("Leftover") and await this.kube.get(DEPLOYMENTS, name):
        return dataclasses.replace(world, released=Workload(revision=""))
    if not this.status.release or this.status.release.drained or not this.broker:
        return world
    deployment = await this.kube.get(DEPLOYMENTS, name)
    annotations = deployment["metadata"].get("annotations", {}) if deployment else {}
    revision = this.status.stable.revision if this.status.stable else ""
    if deployment and annotations.get(keys.ANNOTATION_RELEASED_FROM) != this.owner.mark(revision):
        message = "one of that name exists, and is not of this rollout's stable revision"
        taken = Fault(reason="NameTaken", message=message)
        return dataclasses.replace(world, released=Workload(revision="", refusal=taken))

    pods = await this.kube.children(PODS, names.rollout, label=keys.LABEL_RELEASED)
    workload = read_workload(deployment, pods, now)
    if not deployment:
        workload = dataclasses.replace(workload, refusal=this.memory.release_refusal)
    if this.spec.tasks.core:  # Being ready for the Deployment's minReadySeconds has to do.
        return dataclasses.replace(world, released=workload, has_foreign_pull=workload.rolled_out)
    if not workload.pods:
        await this.broker.trespass.forget(names)  # Whoever pulled so far was someone else.
    try:
        heard = world.origin and await this.broker.trespass.watch(names, world.origin, lambda: None)
        route = world.queues.route if world.queues else None
        # A subscriber with no task to ack sends nothing, so an idle one has to be looked for.
        is_idle = world.origin and world.origin.delivery == "Push" and not world.origin.backlog
        if is_idle and route and workload.is_working and not (heard or this.status.release.works):
            heard = await agent_subscribes(this.broker.jetstream, names, route)
    except BackendError:
        heard = False
    return dataclasses.replace(world, released=workload, has_foreign_pull=bool(heard))


async def hand_back(this: Pass, archive: Archive, world: World, targets: Targets) -> None:
    # Not in the pass that accepts the request, which has not yet looked for the name.
    if not targets.hand_back or not this.status.release or world.released.revision is not None:
        return
    if not targets.route:
        return  # It is never changed, so it waits until the consumer's kind is known.
    assert this.status.stable
    if not (revision := await archive.load(this.status.stable.revision)):
        message = "the ConfigMap that stored stable's revision was deleted"
        this.memory.release_refusal = Fault(reason="RevisionMissing", message=message)
        return
    is_current = world.wanted == revision.id
    *config_maps, deployment = children.released(
        this.owner, this.spec, revision, is_current=is_current, route=targets.route
    )
    try:
        for config_map in config_maps:
            if not await this.kube.get(CONFIG_MAPS, config_map["metadata"]["name"]):
                await this.kube.create(CONFIG_MAPS, config_map)
        await this.kube.create(DEPLOYMENTS, deployment)
    except KubeError as error:
        if error.status in REFUSALS:
            this.memory.release_refusal = refusal_of(error, "DeploymentRefused")
        raise
    this.memory.release_refusal = None
