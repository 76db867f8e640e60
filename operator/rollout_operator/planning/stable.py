"""How the stable track is doing."""

from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_operator.planning.steps import Context, is_checking, is_shadowing

USE_THE_LANE = (
    "The agent must pull from the stream and consumer that AGENTROLLOUT_STREAM and "
    "AGENTROLLOUT_CONSUMER name, or where tasks are pushed subscribe to AGENTROLLOUT_SUBJECT in "
    "the group AGENTROLLOUT_QUEUE, and its NATS user must be allowed to"
)


def watch_stable(context: Context, status: Status) -> Status:
    stable, workload = status.stable, context.world.stable
    assert stable
    serves = any(pod.ready and pod.revision == stable.revision for pod in workload.active)
    bound = stable.bound or workload.pulling == stable.revision
    is_troubled = context.could_work and not (workload.is_working and bound)
    # The time to bind is counted from when it could.
    just_started = serves and not stable.started
    since = context.now if just_started else stable.troubled_since or context.now
    stable = stable.but(
        started=stable.started or serves, bound=bound, troubled_since=since if is_troubled else None
    )
    candidate = status.candidate
    if candidate and workload.is_working and not status.promotion:
        candidate = candidate.but(fixes_broken_stable=False)
    return status.but(stable=stable, candidate=candidate)


def is_broken(context: Context, status: Status) -> bool:
    """Down, and not merely between two pods."""
    workload = context.world.stable
    since = status.stable.troubled_since if status.stable else None
    if not since or workload.is_working:
        return False
    all_loop = all(pod.crash_loop for pod in workload.active)
    is_crashing = all_loop and any(pod.crash_loop_after(since) for pod in workload.active)
    return workload.refusal is not None or is_crashing or context.is_overdue(since)


def stable_fault(context: Context, status: Status) -> Fault | None:
    """Why production is not being served, once that is more than a slow start."""
    stable, workload = status.stable, context.world.stable
    if context.world.source_fault or not stable:
        return context.world.source_fault
    if is_broken(context, status):
        message = (
            f"Stable revision {stable.revision} has no working pod: {workload.problem}. Tasks "
            f"wait. {_way_out(context, status)}"
        )
        return Fault(reason="StableDown", message=message)
    if context.is_overdue(stable.troubled_since):
        message = (
            f"Revision {stable.revision} has not pulled from its lane, so it is routed no tasks "
            f"and gets no canary. {USE_THE_LANE}. To replace it, change the template and set its "
            "annotation agentrollout.dev/skip-analysis to a new value."
        )
        return Fault(reason="LaneNotUsed", message=message)
    return workload.refusal


def _way_out(context: Context, status: Status) -> str:
    candidate = status.candidate
    if not candidate or candidate.fixes_broken_stable or status.promotion:
        return "A fixed template replaces it as soon as its own pods work."
    if is_checking(candidate):
        return "The check goes on. To replace stable at once, set agentrollout.dev/skip-analysis."
    if is_shadowing(candidate):
        return (
            "It went down during the shadow, so that decides nothing. If the candidate is the fix, "
            f"run this, and then promote its canary: {context.command('promote', candidate)}"
        )
    since = status.stable.troubled_since if status.stable else None
    if since and since <= candidate.began_at:
        return (
            "The canary's pods failed too, which may be an outage and decides nothing. Change the "
            f"template or, if the canary is the fix, run: {context.command('promote', candidate)}"
        )
    return (
        "It went down during the canary, so that decides nothing. If the canary is the fix, run: "
        f"{context.command('promote', candidate)}"
    )
