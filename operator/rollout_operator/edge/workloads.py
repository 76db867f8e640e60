"""Reading a track's Deployment and pods as a `Workload`."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rollout_api.keys import LABEL_REVISION
from rollout_api.state import Fault
from rollout_operator.planning.world import Pod, Workload
from rollout_operator.revisions import Document

MAX_CAUSE_LENGTH = 400

_CRASH_LOOP_RESTARTS = 3
_CRASHES_MATTER_FOR = timedelta(minutes=10)  # as long as the kubelet remembers them
_RECOVERED_AFTER = timedelta(seconds=10)
# A pod on a dead node stays Terminating until someone removes the node.
_PRESUMED_DEAD_AFTER = timedelta(seconds=30)


def read_workload(deployment: Document | None, pods: list[Document], now: datetime) -> Workload:
    alive = tuple(_read_pod(pod, now) for pod in pods if _is_alive(pod, now))
    if deployment is None:
        return Workload(pods=alive)
    replicas, status = deployment["spec"]["replicas"], deployment.get("status", {})
    is_current = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
    conditions = {c["type"]: c for c in status.get("conditions", [])} if is_current else {}
    progress, failure = conditions.get("Progressing", {}), conditions.get("ReplicaFailure", {})
    cause = failure.get("message") or "its pods cannot be created"
    counts = ("replicas", "updatedReplicas", "availableReplicas")
    return Workload(
        revision=deployment["spec"]["template"]["metadata"]["labels"].get(LABEL_REVISION, ""),
        replicas=replicas,
        rolled_out=is_current and all(status.get(count, 0) == replicas for count in counts),
        stalled_at=datetime.fromisoformat(progress["lastUpdateTime"])
        if progress.get("reason") == "ProgressDeadlineExceeded"
        else None,
        pods=alive,
        refusal=Fault(reason="PodsRefused", message=cause[:MAX_CAUSE_LENGTH])
        if failure.get("status") == "True"
        else None,
    )


def _is_alive(pod: Document, now: datetime) -> bool:
    killed_at = pod["metadata"].get("deletionTimestamp")
    if killed_at and now - datetime.fromisoformat(killed_at) > _PRESUMED_DEAD_AFTER:
        return False
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def _read_pod(pod: Document, now: datetime) -> Pod:
    status = pod.get("status", {})
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    conditions = {c["type"]: c for c in status.get("conditions", [])}
    crashes = [crash for container in containers if (crash := _last_crash(container, now))]
    ready = conditions.get("Ready", {}).get("status") == "True"
    return Pod(
        revision=pod["metadata"]["labels"].get(LABEL_REVISION, ""),
        ready=ready,
        running=status.get("phase") == "Running",
        terminating="deletionTimestamp" in pod["metadata"],
        just_restarted=any(crash.may_recur for crash in crashes),
        crashed_at=max((crash.at for crash in crashes), default=None),
        crash_loop=next((crash.loop for crash in crashes if crash.loop), None),
        problem=None if ready else _problem(containers, conditions)[:MAX_CAUSE_LENGTH],
    )


@dataclass(frozen=True)
class _Crash:
    at: datetime
    loop: str | None
    may_recur: bool
    """The container runs again, but has not yet shown that it will last."""


def _last_crash(container: Document, now: datetime) -> _Crash | None:
    state = container.get("state", {})
    ended = state.get("terminated")
    if ended and ended["exitCode"] == 0 and container.get("ready"):
        return None  # an init container that got there in the end
    ended = ended or container.get("lastState", {}).get("terminated")
    if not ended or not container["restartCount"]:
        return None
    running_since = _time(state.get("running", {}), "startedAt")
    # A container that was lost with its node has no times.
    at = _time(ended, "finishedAt") or running_since or now
    if now - at > _CRASHES_MATTER_FOR:
        return None
    # Restarts add up over a pod's life, so only a short run makes them a loop. A container that
    # could not be started at all is dated 1970.
    began = _time(ended, "startedAt")
    lasted = at - began if began and began.timestamp() > 0 else timedelta(0)
    is_loop = container["restartCount"] >= _CRASH_LOOP_RESTARTS and lasted < _CRASHES_MATTER_FOR
    loop = (
        f"container {container['name']} has restarted {container['restartCount']} times, last "
        f"with exit code {ended['exitCode']} ({ended.get('reason', 'Error')})"
    )
    proof = _RECOVERED_AFTER + (2 * lasted if is_loop else timedelta(0))
    may_recur = running_since is not None and now - running_since < proof
    return _Crash(at, loop if is_loop else None, may_recur)


def _time(document: Document, field: str) -> datetime | None:
    return datetime.fromisoformat(document[field]) if document.get(field) else None


def _problem(containers: list[Document], conditions: dict[str, Document]) -> str:
    for container in containers:
        if waiting := container.get("state", {}).get("waiting"):
            cause = ": ".join(filter(None, (waiting.get("reason"), waiting.get("message"))))
            return f"container {container['name']} is waiting ({cause})"
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("status") == "False":
        return f"a pod cannot be scheduled ({scheduled.get('message')})"
    unready = [c["name"] for c in containers if not c.get("ready")]
    return f"container {unready[0]} is not ready" if unready else "a pod has not started yet"
