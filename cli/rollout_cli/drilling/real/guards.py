"""When a real pod must not be killed. Each function gives the reason, or None."""

import shlex
from collections.abc import Mapping, Sequence

from rollout_api.keys import ANNOTATION_ALLOW_CHAOS
from rollout_backends.origin import Origin
from rollout_cli.cluster.api_server import Document
from rollout_cli.plugin.standing import Standing

_FEWEST_STABLE_PODS = 2
_FEWEST_NATS_NODES = 3


def why_not_allowed(target: Document, drill: str) -> str | None:
    kind, metadata = target["kind"], target["metadata"]
    listed = (metadata.get("annotations") or {}).get(ANNOTATION_ALLOW_CHAOS, "")
    allowed = listed.replace(",", " ").split()
    if drill in allowed:
        return None
    annotation = shlex.quote(f"{ANNOTATION_ALLOW_CHAOS}={','.join([*allowed, drill])}")
    namespace, name = metadata["namespace"], metadata["name"]
    return (
        f"{kind} {namespace}/{name} does not allow {drill} on its real pods. To allow it, run: "
        f"kubectl annotate --overwrite -n {namespace} {kind.lower()} {name} {annotation}"
    )


def is_ready(pod: Document) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    is_leaving = "deletionTimestamp" in pod["metadata"]
    return not is_leaving and any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)


def why_spare_stable(rollout: Document, pods: Sequence[Document], origin: Origin) -> str | None:
    standing, ready = Standing(rollout), sum(map(is_ready, pods))
    status = standing.status
    if origin.delivery == "Core" or origin.max_deliver == 1:
        return "Tasks are delivered only once here, so the kill would cost a real one."
    if status.candidate or status.promotion:
        return "An attempt is under way. Run it again afterwards."
    if status.release or standing.is_being_deleted:
        return "The rollout is being released or deleted."
    if standing.hold or not standing.is_observed or status.phase not in ("Healthy", "RolledBack"):
        return "The rollout is not healthy, or the operator has yet to see its latest change."
    if ready < max(_FEWEST_STABLE_PODS, len(pods)):
        return f"{ready} of {len(pods)} stable pods are ready. It takes at least two, and all."
    return None


def why_spare_nodes(stateful_set: Document, pods: Sequence[Document]) -> str | None:
    wanted, status = stateful_set["spec"]["replicas"], stateful_set.get("status", {})
    ready = sum(map(is_ready, pods))
    if ready < max(_FEWEST_NATS_NODES, wanted):
        return f"{ready} of {wanted} NATS pods are ready. It takes at least three, and all."
    is_current = status.get("observedGeneration") == stateful_set["metadata"]["generation"]
    if not is_current or not status.get("replicas") == status.get("updatedReplicas") == wanted:
        return "The StatefulSet is being changed. Run it again afterwards."
    return None


def why_unreplicated(infos: Mapping[str, Document | None]) -> str | None:
    """Takes JetStream's info of each stream and consumer, by what to call it."""
    for what, info in infos.items():
        cluster = (info or {}).get("cluster") or {}
        followers = sum(not peer.get("offline") for peer in cluster.get("replicas") or ())
        if not cluster.get("leader") or 1 + followers < _FEWEST_NATS_NODES:
            return f"{what} does not have three replicas online, so losing a node could stop it."
    return None
