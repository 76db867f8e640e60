"""Whether the candidate's own pods work, in the check, the shadow or the canary."""

from rollout_api.candidate import Candidate
from rollout_api.keys import Track
from rollout_api.model import format_duration
from rollout_api.state import Fault
from rollout_operator.planning import blaming
from rollout_operator.planning.stable import USE_THE_LANE
from rollout_operator.planning.steps import Context, Note
from rollout_operator.planning.world import Workload


def watch_pods(
    context: Context, candidate: Candidate, workload: Workload, could_work: bool, is_outage: bool
) -> Candidate:
    bound = candidate.bound or workload.pulling == candidate.revision
    is_troubled = could_work and not (workload.ready and bound)
    just_started = workload.ready and not candidate.started
    since = context.now if just_started else candidate.troubled_since or context.now
    candidate = candidate.but(
        started=candidate.started or workload.ready > 0,
        bound=bound,
        troubled_since=since if is_troubled else None,
    )
    was_evicted = candidate.started and not any(pod.running for pod in workload.active)
    is_not_applied = workload.revision != candidate.revision and not workload.refusal
    is_excused = not could_work or is_outage or was_evicted or is_not_applied
    return blaming.with_excuse(context, candidate, is_excused=is_excused)


def forget_pods(candidate: Candidate) -> Candidate:
    """Each stage has its own pods, which must show for themselves that they work."""
    return candidate.but(
        launched=False, started=False, bound=False, troubled_since=None, accountable_since=None
    )


def not_ready_note(
    context: Context, candidate: Candidate, workload: Workload, reason: str, what: str
) -> Note | None:
    if not candidate.troubled_since:
        return None
    cause = "it has not pulled yet" if workload.ready else workload.problem
    held = context.is_overdue(candidate.troubled_since)
    return Note(reason, "Starting", f"Waiting for {what}: {cause}.", held)


def pod_failure(
    context: Context, candidate: Candidate, workload: Workload, track: Track
) -> Fault | None:
    if workload.refusal and workload.refusal.reason == "InvalidTemplate":
        return workload.refusal
    if crash_loop := blaming.crash_loop(candidate, workload.pods_of(candidate.revision)):
        return Fault(reason="CrashLoop", message=f"the {track} is crash-looping: {crash_loop}")
    if not blaming.is_overdue(context, candidate):
        return None
    deadline = format_duration(context.spec.progress_deadline)
    if workload.ready:
        message = f"the {track} did not pull from its lane within {deadline}. {USE_THE_LANE}"
        return Fault(reason="LaneNotUsed", message=message)
    message = f"the {track} was not ready within {deadline}: {workload.problem}"
    return Fault(reason="NotReady", message=message)
