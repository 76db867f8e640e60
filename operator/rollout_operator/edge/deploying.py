"""Making a track's Deployment match its target."""

import dataclasses
from http import HTTPStatus

from rollout_api import keys
from rollout_api.keys import Track
from rollout_api.state import Fault
from rollout_backends.routes import Route
from rollout_operator import children
from rollout_operator.edge.archive import Archive
from rollout_operator.edge.kube import DEPLOYMENTS, REFUSALS, KubeError
from rollout_operator.edge.passes import Pass
from rollout_operator.edge.workloads import MAX_CAUSE_LENGTH
from rollout_operator.planning.targets import TrackTarget
from rollout_operator.revisions import Document, digest

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


async def apply_track(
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
            this.memory.refusals[track] = (target.revision, refusal_of(error, reason))
        raise
    this.memory.refusals.pop(track, None)


def refusal_of(error: KubeError, reason: str) -> Fault:
    message = f"the API server refused it: {error.cause[:MAX_CAUSE_LENGTH]}"
    return Fault(reason=reason, message=message)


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
