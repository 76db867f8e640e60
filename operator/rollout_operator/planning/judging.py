"""From a verdict to an action: the spec's minimums and deadlines."""

from datetime import timedelta

from rollout_analyzers import sequential, threshold
from rollout_api.candidate import Candidate
from rollout_api.evidence import pooled
from rollout_api.metrics import RULE_VIOLATIONS
from rollout_api.model import format_duration
from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_api.verdict import Verdict
from rollout_operator.planning.coverage import (
    MIN_COVERAGE,
    coverage,
    is_catching_up,
    is_covered,
    low_coverage,
    shortfall,
)
from rollout_operator.planning.forecasting import tasks_to_go, with_forecast
from rollout_operator.planning.measuring import on_current_source
from rollout_operator.planning.outright import fails_outright
from rollout_operator.planning.ramping import at_step, step_up
from rollout_operator.planning.reporting import report
from rollout_operator.planning.rules import judged_limits
from rollout_operator.planning.steps import Context, Note, Step, decide_promotion, roll_back
from rollout_operator.planning.warming import settling_seconds

THRESHOLD_EXTENSION = timedelta(hours=1)
CHECK_FAILED = "CheckFailed"

_TASKS_TO_SHOW_A_LACK = 20


def judge(context: Context, status: Status, idle: Note | None) -> Step:
    """`idle` is why the canary is not being served, if it is not."""
    if (fault := context.world.suite_fault) and _has_failed_rules(status):
        # It was held for that, and must not be served again just because the suite is unreadable.
        return Step(status, Note.holding(Fault(reason=CHECK_FAILED, message=fault.message)))
    candidate = with_forecast(context, status)
    verdict = _verdict(context, candidate)
    candidate = _note_advisories(candidate, verdict)
    status = _with_report(context, status.but(candidate=candidate), verdict)
    if _is_condemned(context, candidate, verdict):
        return _fail(context, status, verdict, idle)
    if blocked := idle or _reason_not_to_decide(context, candidate, verdict):
        return Step(status, blocked)
    if _has_passed(context, candidate, verdict) and is_covered(candidate.evidence):
        return _promote(context, status, "Passed", verdict.summary, unproven=False)
    if _is_out_of_time(context, candidate):
        return _inconclusive(context, status, verdict)
    candidate = step_up(context, _extend_soak(context, candidate, verdict), verdict)
    status = _with_report(context, status.but(candidate=candidate), verdict)
    return Step(status, _progress(context, status, verdict))


def is_proven(context: Context, status: Status) -> bool:
    assert status.candidate
    candidate = on_current_source(context, status.candidate)
    verdict = _verdict(context, candidate)
    has_passed = _has_passed(context, candidate, verdict) and not context.world.suite_fault
    return has_passed and is_covered(candidate.evidence)


def _verdict(context: Context, candidate: Candidate) -> Verdict:
    analysis, stages = context.spec.canary.analysis, candidate.evidence.stages
    limits = judged_limits(context.spec, context.world)
    if analysis.method == "Threshold":
        return threshold.judge(stages, limits)
    cleared = candidate.shadow.cleared if candidate.shadow else ()
    served, to_go = _served(candidate), tasks_to_go(candidate)
    return sequential.judge(
        stages, limits, served, cleared, burst=analysis.burst, tasks_to_go=to_go
    )


def _note_advisories(candidate: Candidate, verdict: Verdict) -> Candidate:
    failed = {c.metric for c in verdict.checks if c.advisory and c.state == "Failed"}
    return candidate.but(failed_advisories=tuple(sorted({*candidate.failed_advisories, *failed})))


def _with_report(context: Context, status: Status, verdict: Verdict) -> Status:
    candidate = status.candidate
    assert candidate
    return status.but(analysis=report(context, candidate, verdict, _soak(context, candidate)))


def _served(candidate: Candidate) -> timedelta:
    return timedelta(seconds=candidate.evidence.served_seconds)


def _soak(context: Context, candidate: Candidate) -> timedelta:
    canary = context.spec.canary
    if canary.analysis.method == "Sequential":
        settling = settling_seconds(context, candidate.evidence)
        extended = timedelta(seconds=candidate.step_began_seconds + settling)
    elif candidate.judged_at_seconds is None:
        return canary.min_duration
    else:
        extended = timedelta(seconds=candidate.judged_at_seconds) + THRESHOLD_EXTENSION
    return max(canary.min_duration, min(extended, canary.max_duration))


def _is_due(context: Context, candidate: Candidate, verdict: Verdict) -> bool:
    has_soaked = _served(candidate) >= _soak(context, candidate)
    return has_soaked and verdict.canary_tasks >= context.spec.canary.min_tasks


def _has_passed(context: Context, candidate: Candidate, verdict: Verdict) -> bool:
    is_due = _is_due(context, candidate, verdict)
    return verdict.decision == "Promote" and is_due and _has_fresh_tasks(candidate, verdict)


def _has_fresh_tasks(candidate: Candidate, verdict: Verdict) -> bool:
    """A promotion is a step too: the tasks that earned the last one cannot earn it alone."""
    return verdict.canary_tasks > candidate.step_began_tasks


def _is_out_of_time(context: Context, candidate: Candidate) -> bool:
    """A maxDuration that is shorter than the first warm-up would end before anything counted."""
    served = _served(candidate)
    had_its_chance = bool(candidate.evidence.stages) or served > 2 * context.answer_time
    return had_its_chance and served >= context.spec.canary.max_duration


def _is_condemned(context: Context, candidate: Candidate, verdict: Verdict) -> bool:
    analysis, evidence = context.spec.canary.analysis, candidate.evidence
    if verdict.decision != "Rollback":
        return False
    if is_catching_up(context, evidence):
        return fails_outright(analysis, pooled(evidence.stages), evidence.routed)
    return analysis.method == "Sequential" or _is_due(context, candidate, verdict)


def _fail(context: Context, status: Status, verdict: Verdict, idle: Note | None) -> Step:
    assert status.candidate
    if context.spec.canary.on_failure == "Rollback":
        failed = next(check for check in verdict.checks if check.fails_verdict)
        reason = failed.metric[0].upper() + failed.metric[1:]
        return Step(roll_back(context, status, reason, verdict.summary))
    # With no share the evidence stands still, so the hold lasts until the limits change.
    message = (
        f"The canary failed, and gets no tasks: {verdict.summary}. If the check is wrong, change "
        "its limits and the canary goes on. To decide now, run this, or the same with promote: "
        f"{context.command('abort', status.candidate)}"
    )
    failure = Note.holding(Fault(reason=CHECK_FAILED, message=message))
    return Step(status, idle if idle and idle.held else failure)


def _reason_not_to_decide(context: Context, candidate: Candidate, verdict: Verdict) -> Note | None:
    world = context.world
    unusable = world.analysis_fault or world.suite_fault
    if fault := unusable or candidate.evidence.gap or world.template_fault:
        return Note.holding(fault)
    if context.is_paused:
        message = f"Paused, with rollback armed: {verdict.summary}. To go on, unset spec.paused."
        return Note("Paused", "Paused", message)
    return None


def _extend_soak(context: Context, candidate: Candidate, verdict: Verdict) -> Candidate:
    is_threshold = context.spec.canary.analysis.method == "Threshold"
    has_failure = verdict.decision == "Open" and any(c.state == "Failed" for c in verdict.checks)
    if is_threshold and has_failure and _is_due(context, candidate, verdict):
        return candidate.but(judged_at_seconds=candidate.evidence.served_seconds)
    return candidate


def _promote(context: Context, status: Status, reason: str, why: str, *, unproven: bool) -> Step:
    assert status.candidate
    if context.spec.canary.promotion == "Manual":
        return Step(status, Note.awaiting_approval(context, status.candidate, f"{reason}: {why}"))
    return Step(decide_promotion(context, status, reason, why, unproven=unproven))


def _inconclusive(context: Context, status: Status, verdict: Verdict) -> Step:
    candidate, canary = status.candidate, context.spec.canary
    assert candidate
    why = f"no verdict after {format_duration(canary.max_duration)}: {verdict.summary}"
    if verdict.canary_tasks < canary.min_tasks:
        why += f"; minTasks is {canary.min_tasks}"
    elif verdict.decision == "Promote" and not _has_fresh_tasks(candidate, verdict):
        why += "; no task has been counted at its present weight"
    # Results that stable lacks too are a fault of the data source, which decides nothing.
    policy = canary.on_inconclusive if coverage(candidate.evidence)[0] >= MIN_COVERAGE else "Hold"
    if policy == "Rollback" or (policy == "PromoteIfNoHarm" and verdict.harm_suspected):
        return Step(roll_back(context, status, "Inconclusive", why))
    if (
        policy == "PromoteIfNoHarm"
        and verdict.canary_tasks >= canary.min_tasks
        and verdict.stable_tasks > 0
        and is_covered(candidate.evidence)
        and not any(c.state == "MissingOnCanary" and not c.advisory for c in verdict.checks)
    ):
        return _promote(context, status, "NoHarmShown", why, unproven=True)
    message = (
        f"Holding at the first weight with {why}. Evidence is still gathered. To decide now, run "
        f"this, or the same with abort: {context.command('promote', candidate)}"
    )
    fault = Fault(reason="Inconclusive", message=message)
    note = Note.holding(
        fault if is_covered(candidate.evidence) else low_coverage(candidate.evidence)
    )
    candidate = at_step(candidate, 0, verdict) if candidate.step else candidate
    return Step(_with_report(context, status.but(candidate=candidate), verdict), note)


def _has_failed_rules(status: Status) -> bool:
    last, candidate = status.analysis, status.candidate
    if not last or not candidate or last.attempt != candidate.attempt or status.weight:
        return False
    return any(c.metric == RULE_VIOLATIONS and c.fails_verdict for c in last.verdict.checks)


def _undecided_rules(verdict: Verdict) -> Fault | None:
    check = next((check for check in verdict.checks if check.metric == RULE_VIOLATIONS), None)
    is_missing = check and check.state == "MissingOnCanary" and not check.advisory
    if not check or not is_missing or verdict.canary_tasks < _TASKS_TO_SHOW_A_LACK:
        return None
    message = (
        f"{check.summary}. Publish a result record for each task, with the fields that the rules "
        "read, or set canary.analysis.metrics.ruleViolations.disabled."
    )
    return Fault(reason="RulesUndecided", message=message)


def _progress(context: Context, status: Status, verdict: Verdict) -> Note:
    assert status.candidate
    assert status.analysis
    if fault := shortfall(context, status.candidate.evidence) or _undecided_rules(verdict):
        return Note.holding(fault)
    if _has_passed(context, status.candidate, verdict):
        fault = low_coverage(status.candidate.evidence)
        return Note(fault.reason, "Waiting for results", fault.message)
    if not status.candidate.evidence.stages:
        message = "Warming up: results count once the tasks from before the canary have finished."
        return Note("Analyzing", "Warming up", message)
    if verdict.decision == "Promote" and not _has_fresh_tasks(status.candidate, verdict):
        message = f"So far: {verdict.summary}. Waiting for a task at the present weight."
        return Note("Analyzing", "Waiting for tasks", message)
    to_go = f" About {status.analysis.time_to_go} to go." if status.analysis.time_to_go else ""
    passed = sum(check.state == "Passed" for check in verdict.checks)
    judged = sum(check.state != "NotReported" for check in verdict.checks)
    summary = f"Open: {passed}/{judged} passed, {verdict.canary_tasks} tasks"
    return Note("Analyzing", summary, f"So far: {verdict.summary}.{to_go}")
