"""Whether a failure of the candidate's pods is its own, or an outage's."""

from collections.abc import Iterable

from rollout_api.candidate import Candidate
from rollout_operator.planning.steps import Context
from rollout_operator.planning.world import Pod


def is_outage(candidate: Candidate, stable_pods: Iterable[Pod]) -> bool:
    """Stable went down too. In one outage pods fail and recover at their own pace, so a pod that
    works just now but has lately crashed shows nothing."""
    return not candidate.fixes_broken_stable and not any(
        pod.is_working and not (pod.crashed_at and pod.crashed_at > candidate.began_at)
        for pod in stable_pods
    )


def with_excuse(context: Context, candidate: Candidate, *, is_excused: bool) -> Candidate:
    since = None if is_excused else candidate.accountable_since or context.now
    return candidate.but(accountable_since=since)


def crash_loop(candidate: Candidate, pods: Iterable[Pod]) -> str | None:
    since = candidate.accountable_since
    return next(filter(None, (pod.crash_loop_after(since) for pod in pods if since)), None)


def is_overdue(context: Context, candidate: Candidate) -> bool:
    """After an outage it gets a whole deadline again."""
    return context.is_overdue(candidate.troubled_since) and context.is_overdue(
        candidate.accountable_since
    )
