"""The Shadow phase: run the candidate, and stable as its control, on copies of real tasks."""

from rollout_api.candidate import Candidate, ShadowRun
from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_backends.shadow.collecting import Progress
from rollout_operator.planning.comparing import compare_if_due, progress_note
from rollout_operator.planning.paths import known_change
from rollout_operator.planning.pods import forget_pods, not_ready_note, pod_failure, watch_pods
from rollout_operator.planning.spending import count_time, is_capped, is_shadow_running, moment
from rollout_operator.planning.steps import (
    Context,
    Note,
    Step,
    is_shadowing,
    roll_back,
    shadow_of,
    with_shadow_run,
)
from rollout_operator.planning.trespassing import (
    is_consumer_shared,
    launch,
    shared_consumer,
    stop_trespasser,
)

_MAX_HIDDEN = 5


def run_shadow(context: Context, status: Status) -> Step:
    world = context.world
    if world.has_foreign_pull:
        if shadow_of(status)[1].launched and world.shadow.pods:
            return Step(stop_trespasser(context, status, "shadow"))
        status = with_shadow_run(status, foreign_pull_at=context.now)
    candidate, run = shadow_of(status)
    if not run.launched:
        run, note = launch(context, run, _reason_to_wait(context, status), moment(context))
        status = status.but(candidate=candidate.but(shadow=run))
        if note:
            return Step(status, note)
        status = with_shadow_run(
            status, compared_at=context.now, compared_generation=world.generation
        )

    status = _watch_run(context, _take_in_feed(context, status))
    if failure := _failure(context, shadow_of(status)[0]):
        return Step(roll_back(context, status, failure.reason, failure.message))
    fault = _fault(context, status)
    if not fault and isinstance(world.feed, Progress):
        status = compare_if_due(context, status, world.feed)
    if not is_shadowing(status.candidate):
        return Step(status)
    status = _watch_run(context, status)  # Its time or verdict may have stopped its pods.
    if fault:
        return Step(status, Note.holding(fault))
    return Step(status, _pods_note(context, status) or progress_note(context, status))


def _reason_to_wait(context: Context, status: Status) -> Note | None:
    assert status.stable
    world = context.world
    if fault := world.template_fault or _fault(context, status):
        return Note.holding(fault)
    if context.is_paused:
        return Note.paused("The shadow starts")
    if not status.stable.bound:
        return Note.waiting_for_stable()
    if not world.shadow.is_gone or not world.control.is_gone:
        return Note("Draining", "Waiting", "Waiting for the last shadow's pods to stop.")
    if not world.check.is_gone:
        return Note("Draining", "Waiting", "Waiting for the check's pod to stop.")
    if not world.has_slot:
        return Note.waiting_for_slot()
    return None if world.feed else Note("Starting", "Starting", "Making the shadow's mirror.")


def _fault(context: Context, status: Status) -> Fault | None:
    world = context.world
    if fault := world.source_fault or world.shadow_fault:
        return fault
    if is_consumer_shared(context, shadow_of(status)[1]):
        return shared_consumer(context, "shadow")
    return world.feed if isinstance(world.feed, Fault) else None


def _failure(context: Context, candidate: Candidate) -> Fault | None:
    # If the control is refused too, the isolation's overrides are at fault.
    if context.world.control.refusal and _has_control(context):
        return None
    return pod_failure(context, candidate, context.world.shadow, "shadow")


def _has_control(context: Context) -> bool:
    return bool(context.spec.shadow and context.spec.shadow.has_control)


def _take_in_feed(context: Context, status: Status) -> Status:
    feed, run = context.world.feed, shadow_of(status)[1]
    # What was hidden once stays in the evidence, even if the override is taken away.
    if (change := known_change(context, status)) and not run.hidden:
        status = with_shadow_run(status, hidden=change.hidden[:_MAX_HIDDEN])
    if not isinstance(feed, Progress):
        return status
    compared = status.comparison.verdict.pairs if status.comparison else 0
    if feed.tokens < run.tokens or feed.tally.pairs < compared:
        # The feed began again, as it does when the rules for comparing change. So does the run.
        status = with_shadow_run(status, ran_seconds=0, stalled_seconds=0, hold=None).but(
            comparison=None
        )
    return with_shadow_run(status, tokens=feed.tokens, is_full=feed.is_full)


def _watch_run(context: Context, status: Status) -> Status:
    world, (candidate, run) = context.world, shadow_of(status)
    if not is_shadow_running(context, status):
        # Once the tokens are spent, the evidence is all in and only minDuration is left to pass.
        assert context.spec.shadow
        is_early = run.ran_seconds < context.spec.shadow.min_duration.total_seconds()
        if is_capped(context, run) and is_early and not run.hold:
            run = count_time(context, run, is_working=True)
        else:
            run = run.but(counted_until=None)
        run = run.but(control_bound=False, control_troubled_since=None)
        return status.but(candidate=forget_pods(candidate).but(shadow=run))

    # Without the feed, pulls cannot be seen and results may have nowhere to go.
    could_work = isinstance(world.feed, Progress)
    run = _watch_control(context, status, run, could_work)
    candidate = watch_pods(context, candidate, world.shadow, could_work, _is_outage(context, run))
    is_working = could_work and not candidate.troubled_since and not run.control_troubled_since
    return status.but(
        candidate=candidate.but(shadow=count_time(context, run, is_working=is_working))
    )


def _is_outage(context: Context, run: ShadowRun) -> bool:
    """What stops the same code as production from working is no fault of the candidate."""
    world, has_control = context.world, _has_control(context)
    if has_control and not run.control_bound:
        return True
    if not has_control and not context.spec.replicas:
        return False
    witness = world.control if has_control else world.stable
    return not any(pod.is_working and not pod.crashed_at for pod in witness.active)


def _watch_control(context: Context, status: Status, run: ShadowRun, could_work: bool) -> ShadowRun:
    assert status.stable
    control = context.world.control
    bound = run.control_bound or control.pulling == status.stable.revision
    is_troubled = could_work and _has_control(context) and not (control.is_working and bound)
    since = (run.control_troubled_since or context.now) if is_troubled else None
    return run.but(control_bound=bound, control_troubled_since=since)


def _pods_note(context: Context, status: Status) -> Note | None:
    world, (candidate, run) = context.world, shadow_of(status)
    control = world.control
    is_control_down = control.refusal or any(pod.crash_loop for pod in control.active)
    if run.control_troubled_since and (
        is_control_down or context.is_overdue(run.control_troubled_since)
    ):
        cause = "it does not pull its copies" if control.is_working else control.problem
        message = (
            f"The control, which is stable in isolation, does not work: {cause}. Give it what it "
            "needs in spec.isolation."
        )
        return Note.holding(Fault(reason="ControlDown", message=message))
    if note := not_ready_note(context, candidate, world.shadow, "ShadowNotReady", "the shadow"):
        return note
    if run.control_troubled_since:
        return Note("ControlNotReady", "Starting", "Waiting for the control's pods.")
    return None
