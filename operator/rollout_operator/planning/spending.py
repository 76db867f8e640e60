"""What a shadow run has spent, in tokens and time, and whether its pods may spend more."""

from datetime import timedelta

from rollout_api.candidate import ShadowRun
from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_operator.planning.steps import Context
from rollout_operator.planning.trespassing import is_consumer_shared, listening_time

# A longer gap between two counts is an outage of the operator, in which anything may have happened.
_LONGEST_GAP = timedelta(minutes=3)


def is_shadow_running(context: Context, status: Status) -> bool:
    """Whether its pods and the control's should exist."""
    run = status.candidate.shadow if status.candidate else None
    world, shadow = context.world, context.spec.shadow
    if not shadow or not run or not run.launched or run.passed or run.hold or world.shadow_fault:
        return False
    is_uncounted = shadow.max_tokens and (isinstance(world.feed, Fault) or not world.origin)
    return not (
        is_uncounted
        or is_capped(context, run)
        or has_expired(context, run)
        or is_consumer_shared(context, run)
    )


def is_capped(context: Context, run: ShadowRun) -> bool:
    shadow = context.spec.shadow
    return bool(shadow and shadow.max_tokens and run.tokens >= shadow.max_tokens)


def has_expired(context: Context, run: ShadowRun) -> bool:
    """Time in which nothing works is not the shadow's, but it costs, so it has a limit too."""
    assert context.spec.shadow
    longest = context.spec.shadow.max_duration.total_seconds()
    time_to_start = 2 * context.spec.progress_deadline.total_seconds()
    return run.ran_seconds >= longest or run.stalled_seconds >= longest + time_to_start


def moment(context: Context) -> timedelta:
    """A time that is short beside the shadow's least duration: a minute, by default."""
    assert context.spec.shadow
    return listening_time(context.spec.shadow.min_duration / 60)


def count_time(context: Context, run: ShadowRun, *, is_working: bool) -> ShadowRun:
    """Only once a moment, so that a pass need not write status."""
    elapsed = context.now - (run.counted_until or context.now)
    if not run.counted_until or elapsed > _LONGEST_GAP:
        return run.but(counted_until=context.now)
    if elapsed < moment(context):
        return run
    run, seconds = run.but(counted_until=context.now), elapsed.total_seconds()
    if is_working:
        return run.but(ran_seconds=round(run.ran_seconds + seconds, 3))
    return run.but(stalled_seconds=round(run.stalled_seconds + seconds, 3))
