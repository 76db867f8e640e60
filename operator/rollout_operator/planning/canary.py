"""The Canary phase: get the candidate's pods working, then serve it a share and judge it."""

from rollout_api.candidate import Candidate
from rollout_api.status import Status
from rollout_operator.planning import blaming, measuring
from rollout_operator.planning.judging import CHECK_FAILED, judge
from rollout_operator.planning.pods import pod_failure, watch_pods
from rollout_operator.planning.ramping import step_weight
from rollout_operator.planning.silence import silence
from rollout_operator.planning.stable import is_broken, stable_fault
from rollout_operator.planning.steps import Context, Note, Step, decide_promotion, roll_back


def try_candidate(context: Context, status: Status) -> Step:
    assert status.candidate
    if status.candidate.skips_analysis and not context.is_paused:
        message = "its skip-analysis annotation has a new value"
        return Step(decide_promotion(context, status, "SkipAnalysis", message, unproven=True))
    if not status.candidate.launched and (waiting := _reason_to_wait(context, status)):
        return Step(status, waiting)

    world, candidate = context.world, status.candidate.but(launched=True)
    is_outage = blaming.is_outage(candidate, world.stable.active)
    candidate = watch_pods(context, candidate, world.canary, context.could_work, is_outage)
    if _fails_like_stable(context, status, candidate):
        # Nor is it a repair any more: after an outage it may only be the first to recover.
        return Step(status.but(candidate=candidate.but(fixes_broken_stable=False)))
    candidate = measuring.on_current_source(context, candidate)
    candidate = candidate.but(evidence=measuring.take_in_look(context, candidate.evidence))
    status = status.but(candidate=candidate)
    if failure := pod_failure(context, candidate, world.canary, "canary") or silence(
        context, candidate.evidence
    ):
        return Step(roll_back(context, status, failure.reason, failure.message))

    idle = _reason_not_to_serve(context, status)
    is_the_fix = _is_the_fix(context, status)
    step = _replace_broken_stable(context, status) if is_the_fix else judge(context, status, idle)
    if not step.note:
        return step
    is_idle = idle is not None or step.note.reason == CHECK_FAILED
    return Step(_serve(context, step.status, is_idle=is_idle), step.note)


def can_serve(context: Context, candidate: Candidate) -> bool:
    return context.could_work and candidate.bound and context.world.canary.ready > 0


def _reason_to_wait(context: Context, status: Status) -> Note | None:
    assert status.stable
    assert status.candidate
    world = context.world
    if fault := world.template_fault or world.source_fault or world.analysis_fault:
        return Note.holding(fault)
    if context.is_paused:
        return Note.paused("The canary starts")
    if not status.path:
        return Note("Assessing", "Waiting", "Comparing the revision with stable's.")
    if not status.stable.bound and not status.candidate.fixes_broken_stable:
        return Note.waiting_for_stable()
    # Both would pull from one lane, and the last candidate's work would count as this one's.
    tasks = world.queues.stored_on_canary if world.queues else 0
    if not world.canary.is_gone or not world.queues or tasks:
        message = (
            f"Waiting for the last canary: {len(world.canary.pods)} pods to stop, and {tasks} "
            "tasks to be finished, or moved to stable by a router."
        )
        return Note("Draining", "Waiting", message)
    return None if context.has_slot_for(status.candidate) else Note.waiting_for_slot()


def _fails_like_stable(context: Context, status: Status, candidate: Candidate) -> bool:
    """It came while a stable that used to work was down, so one outage may explain both."""
    assert status.stable
    may_be_outage = candidate.fixes_broken_stable and status.stable.started
    return may_be_outage and bool(pod_failure(context, candidate, context.world.canary, "canary"))


def _is_the_fix(context: Context, status: Status) -> bool:
    """With stable down there is nothing to compare with, and nothing left to protect."""
    stable, candidate = status.stable, status.candidate
    assert stable
    assert candidate
    # Pods that were asked for together are in a race, which the loser has not lost by failing.
    had_head_start = (stable.troubled_since or context.now) < candidate.began_at
    return (
        candidate.fixes_broken_stable
        and (is_broken(context, status) or (had_head_start and not stable.started))
        and can_serve(context, candidate)
        and context.world.canary.is_working
        and not context.is_paused
    )


def _replace_broken_stable(context: Context, status: Status) -> Step:
    assert status.candidate
    if context.spec.canary.promotion == "Manual":
        why = "Stable is down and the candidate's pods work"
        return Step(status, Note.awaiting_approval(context, status.candidate, why))
    message = f"stable was down ({context.world.stable.problem}), and its pods work"
    return Step(decide_promotion(context, status, "StableDown", message, unproven=True))


def _reason_not_to_serve(context: Context, status: Status) -> Note | None:
    assert status.stable
    assert status.candidate
    world, candidate = context.world, status.candidate
    if fault := stable_fault(context, status):
        return Note.holding(fault)
    if not context.spec.replicas:
        return Note("ScaledToZero", "Waiting", "The canary goes on once replicas is above zero.")
    if not world.canary.ready:
        message = f"Waiting for the canary's pods: {world.canary.problem}."
        return Note(
            "CanaryNotReady", "Starting", message, context.is_overdue(candidate.troubled_since)
        )
    if not candidate.bound:
        return Note("CanaryNotBound", "Starting", "Waiting for the canary to pull from its lane.")
    if not world.stable.ready or not status.stable.bound:
        return Note("WaitingForStable", "Waiting", "Stable has no pod that takes tasks.")
    return None


def _serve(context: Context, status: Status, *, is_idle: bool) -> Status:
    assert status.candidate
    weight = 0 if is_idle else step_weight(context, status.candidate)
    evidence = measuring.continue_at(context, status.candidate.evidence, weight)
    return status.but(weight=weight, candidate=status.candidate.but(evidence=evidence))
