"""The analysis that status shows. No decision depends on it."""

from datetime import timedelta

from rollout_api.candidate import Candidate
from rollout_api.model import format_duration
from rollout_api.stage_reports import Report
from rollout_api.verdict import Verdict
from rollout_operator.planning.coverage import coverage
from rollout_operator.planning.forecasting import seconds_to_go
from rollout_operator.planning.steps import Context


def report(context: Context, candidate: Candidate, verdict: Verdict, soak: timedelta) -> Report:
    evidence = candidate.evidence
    routed = evidence.routed.stable + evidence.routed.canary
    return Report(
        revision=candidate.revision,
        attempt=candidate.attempt,
        method=context.spec.canary.analysis.method,
        verdict=verdict,
        served=format_duration(timedelta(seconds=round(evidence.served_seconds))),
        time_to_go=_time_to_go(context, candidate, verdict, soak),
        measured_share=round(100 * evidence.routed.canary / routed, 1) if routed else None,
        coverage=round(100 * min(*coverage(evidence), 1), 1) if routed else None,
        malformed_records=evidence.malformed_records,
        queries=context.world.queries,
    )


def _time_to_go(
    context: Context, candidate: Candidate, verdict: Verdict, soak: timedelta
) -> str | None:
    canary, served = context.spec.canary, candidate.evidence.served_seconds
    is_sequential = canary.analysis.method == "Sequential"
    if verdict.decision == "Rollback" and is_sequential:
        return None
    if (verdict.decision == "Open" and is_sequential) or verdict.canary_tasks < canary.min_tasks:
        seconds = seconds_to_go(candidate)
    else:
        seconds = soak.total_seconds() - served
    if seconds is None or seconds <= 0:
        return None
    unit = 3600 if seconds > 36_000 else 60 if seconds > 120 else 1
    return format_duration(timedelta(seconds=unit * max(1, min(round(seconds / unit), 99_999))))
