"""The Promoting phase: roll stable to the candidate, or put the old revision back."""

from rollout_api.candidate import Candidate
from rollout_api.model import format_duration
from rollout_api.status import Conclusion, Stable, Status
from rollout_operator.planning import blaming
from rollout_operator.planning.canary import can_serve
from rollout_operator.planning.stable import USE_THE_LANE, stable_fault
from rollout_operator.planning.steps import MAX_FORMER_STABLE, Context, Note, Step, close, roll_back
from rollout_operator.planning.validating import after_promotion


def promote(context: Context, status: Status) -> Step:
    candidate, promotion, workload = status.candidate, status.promotion, context.world.stable
    assert candidate
    assert promotion
    bound = candidate.bound or workload.pulling == candidate.revision
    if _is_rolled(context, candidate) and (bound or not context.spec.replicas):
        stable = Stable(
            revision=candidate.revision,
            skip_analysis=status.skip_analysis,
            started=candidate.started,
            bound=bound,
        )
        status = status.but(validation=after_promotion(context, status))
        status = close(status, promotion.but(at=context.now))
        return Step(status.but(stable=stable, former_stable=_former_stable(status, stable)))

    candidate = _watch_pods(context, status)
    if failure := _failure(context, candidate, promotion):
        message = f"{failure}, so stable went back to its old revision"
        return Step(roll_back(context, status, "PromotionFailed", message))

    # The canary keeps its share until stable is whole, so that capacity never drops.
    weight = status.weight if can_serve(context, candidate) else 0
    status = status.but(candidate=candidate, weight=weight)
    if fault := workload.refusal if candidate.accountable_since else stable_fault(context, status):
        return Step(status, Note.holding(fault))
    ready = sum(pod.ready for pod in workload.pods_of(candidate.revision))
    message = (
        f"Promoting {candidate.revision}: {promotion.message}. {ready} of "
        f"{context.spec.replicas} new stable pods are ready."
    ) + (f" They make no progress: {workload.problem}." if workload.stalled_at else "")
    return Step(status, Note("Promoting", "Promoting", message))


def _former_stable(status: Status, new: Stable) -> tuple[str, ...]:
    """One that never took a task is nothing to return to."""
    old = (status.stable.revision,) if status.stable and status.stable.bound else ()
    revisions = (r for r in (*old, *status.former_stable) if r != new.revision)
    return tuple(revisions)[:MAX_FORMER_STABLE]


def _is_rolled(context: Context, candidate: Candidate) -> bool:
    return context.world.stable.revision == candidate.revision and context.world.stable.rolled_out


def _watch_pods(context: Context, status: Status) -> Candidate:
    candidate, workload = status.candidate, context.world.stable
    assert status.stable
    assert candidate
    could_bind = _is_rolled(context, candidate) and workload.only_revision
    is_refused = workload.revision != candidate.revision and workload.refusal
    since = (candidate.troubled_since or context.now) if could_bind or is_refused else None
    old_pods = workload.pods_of(status.stable.revision)
    is_outage = bool(old_pods) and blaming.is_outage(candidate, old_pods)
    is_excused = is_outage or not context.could_work
    return blaming.with_excuse(context, candidate.but(troubled_since=since), is_excused=is_excused)


def _failure(context: Context, candidate: Candidate, promotion: Conclusion) -> str | None:
    workload = context.world.stable
    deadline = format_duration(context.spec.progress_deadline)
    if workload.refusal and workload.refusal.reason == "InvalidTemplate":
        # In the pass that decides, the refusal is still of the old revision.
        return workload.refusal.message if context.now > promotion.at else None
    if workload.revision != candidate.revision:
        is_stuck = blaming.is_overdue(context, candidate)
        return (
            f"stable could not be changed for {deadline}: {workload.problem}" if is_stuck else None
        )
    if crash_loop := blaming.crash_loop(candidate, workload.pods_of(candidate.revision)):
        return f"the new stable pods are crash-looping: {crash_loop}"
    if workload.stalled_at and context.is_overdue(candidate.accountable_since):
        return f"the new stable pods made no progress for {deadline}: {workload.problem}"
    if blaming.is_overdue(context, candidate):
        return f"it did not pull from its lane within {deadline} ({USE_THE_LANE})"
    return None
