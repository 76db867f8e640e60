"""A canary that takes tasks and reports none yields no evidence, so that is judged apart."""

from datetime import datetime

from rollout_api.candidate import Evidence, Period, Wait
from rollout_api.model import format_duration
from rollout_api.state import Fault
from rollout_backends.lanes import Lane
from rollout_backends.results import Tally
from rollout_operator.planning.steps import Context
from rollout_operator.planning.world import Look

# One or two results may simply go missing.
_MIN_UNANSWERED = 3


def note_stopping_pods(context: Context, period: Period) -> Period:
    """An eviction or a scale-down takes answers with it."""
    is_noted = period.pod_stopped_at and period.pod_stopped_at > period.read_until
    if is_noted or not any(pod.terminating for pod in context.world.canary.pods):
        return period
    return period.but(pod_stopped_at=context.now)


def note_answers(context: Context, period: Period, look: Look) -> Period:
    queues, routed, reported = context.world.queues, look.routed or Tally(), look.reported
    assert queues
    stable = _wait(
        period.stable_wait, routed.stable, reported.stable.tasks, queues.stable, look.end
    )
    canary = _wait(
        period.canary_wait, routed.canary, reported.canary.tasks, queues.canary, look.end
    )
    if period.pod_stopped_at and period.pod_stopped_at >= period.read_until:
        canary = canary.but(unanswered=0, since=None)
    # What silences stable too is an outage, and the canary need not be the first to recover.
    stable_since = period.stable_wait.since
    if stable_since and look.end - stable_since > context.spec.tasks.timeout:
        canary = canary.but(since=None)
    return period.but(stable_wait=stable, canary_wait=canary)


def silence(context: Context, evidence: Evidence) -> Fault | None:
    period, timeout = evidence.period, context.spec.tasks.timeout
    if not period or not period.canary_wait.since or not period.stable_wait.reported_at:
        return None
    if period.stable_wait.reported_at - period.canary_wait.since <= context.answer_time:
        return None
    where = "in Prometheus" if context.spec.canary.analysis.prometheus else "in a result record"
    message = (
        f"the canary is silent: it was given {period.canary_wait.unanswered} tasks and for over "
        f"{format_duration(timeout)} (tasks.timeout) reported none {where}, while stable went on "
        "reporting"
    )
    return Fault(reason="Silent", message=message)


def _wait(wait: Wait, routed: int, reported: int, lane: Lane, end: datetime) -> Wait:
    owed = wait.owed + routed - reported
    if reported:
        return Wait(owed=owed, deliveries=lane.deliveries, reported_at=end)
    # A quick result can come before the router's count of its task, and `owed` knows of that.
    unanswered = max(0, min(wait.unanswered + routed, owed))
    # Work alone proves nothing: a redelivery is never reported, and has a timeout of its own.
    is_stuck = unanswered > 0 and lane.work > 0 and lane.deliveries == wait.deliveries
    since = (wait.since or end) if is_stuck or unanswered >= _MIN_UNANSWERED else None
    return wait.but(owed=owed, unanswered=unanswered, deliveries=lane.deliveries, since=since)
