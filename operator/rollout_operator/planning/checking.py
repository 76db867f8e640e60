"""The Checking phase: run the suite's scenarios against the candidate, in isolation."""

from rollout_api.candidate import Candidate, CheckRun
from rollout_api.stage_reports import CheckReport
from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_backends.names import VERDICTS_BUCKET
from rollout_operator.planning.pods import forget_pods, not_ready_note, pod_failure, watch_pods
from rollout_operator.planning.steps import (
    Context,
    Note,
    Step,
    is_checking,
    is_shadowing,
    roll_back,
)
from rollout_operator.planning.trespassing import (
    is_consumer_shared,
    launch,
    listening_before_probes,
    shared_consumer,
    stop_trespasser,
)
from rollout_operator.planning.world import CheckProgress

_MAX_ADVISORY = 10
_MAX_LINE_LENGTH = 300
_FAILURES_IN_MESSAGE = 3


def follow_checks(context: Context, status: Status) -> Status:
    """Every attempt is checked, unless it skips analysis or its canary began before the checks."""
    checks, rules, candidate = context.spec.checks, context.world.rules, status.candidate
    if rules or not checks:  # A suite that cannot be read just now must not restart stable.
        status = status.but(record_details=rules.details if rules else ())
    if not candidate or status.promotion or candidate.launched or candidate.skips_analysis:
        return status
    if not checks and is_checking(candidate):
        # The report stays: it tells a restarted operator that NATS may hold something to delete.
        skipped = skip_check(status, "spec.checks was removed.")
        return skipped.but(candidate=forget_pods(candidate).but(check=None))
    # With no report, it went on because the suite had no scenarios. The suite may have some now.
    if not checks or (candidate.check and (status.check or not context.world.suite)):
        return status
    if _has_nothing_to_run(context):
        return status.but(candidate=candidate.but(check=CheckRun(passed=True)), check=None)
    if is_shadowing(candidate):  # Scenarios were added. It begins again once they have passed.
        candidate, status = candidate.but(shadow=None), status.but(path=None, comparison=None)
    report = CheckReport(revision=candidate.revision, attempt=candidate.attempt)
    return status.but(candidate=forget_pods(candidate).but(check=CheckRun()), check=report)


def run_check(context: Context, status: Status) -> Step:
    world = context.world
    if world.has_foreign_pull:
        if _run_of(status).launched and world.check.pods:
            return Step(stop_trespasser(context, status, "check"))
        status = _with_run(status, foreign_pull_at=context.now)
    if _has_nothing_to_run(context):
        return Step(_go_on(status).but(check=None))
    status = _take_in_progress(context, status)
    assert status.candidate
    if not _run_of(status).launched:
        waiting = _reason_to_wait(context, status)
        run, note = launch(
            context, _run_of(status), waiting, listening_before_probes(context.spec.tasks)
        )
        status = status.but(candidate=status.candidate.but(check=run))
        if note:
            return Step(status, note)

    candidate, progress = _watch_pod(context, status), _progress(context, status)
    status = status.but(candidate=candidate)
    if progress and progress.has_passed is not None:
        return Step(_go_on(status) if progress.has_passed else _reject(context, status, progress))
    if is_check_running(context, status) and (
        failure := pod_failure(context, candidate, world.check, "check")
    ):
        return Step(roll_back(context, status, failure.reason, failure.message))
    fault = _fault(context, status)
    return Step(status, Note.holding(fault) if fault else _note(context, status, progress))


def is_check_running(context: Context, status: Status) -> bool:
    """Whether its pod should exist."""
    if not is_checking(status.candidate) or context.world.check_fault:
        return False
    return _run_of(status).launched and not is_consumer_shared(context, _run_of(status))


def skip_check(status: Status, why: str) -> Status:
    return _go_on(status).but(check=_report_of(status).but(verdict="Skipped", message=why))


def _has_nothing_to_run(context: Context) -> bool:
    return bool(context.world.suite and not context.world.suite.file.scenarios)


def _run_of(status: Status) -> CheckRun:
    assert status.candidate
    assert status.candidate.check
    return status.candidate.check


def _report_of(status: Status) -> CheckReport:
    assert status.candidate
    candidate = status.candidate
    return status.check or CheckReport(revision=candidate.revision, attempt=candidate.attempt)


def _with_run(status: Status, **changes: object) -> Status:
    assert status.candidate
    return status.but(candidate=status.candidate.but(check=_run_of(status).but(**changes)))


def _go_on(status: Status) -> Status:
    assert status.candidate
    return _with_run(status.but(candidate=forget_pods(status.candidate)), passed=True)


def _reject(context: Context, status: Status, progress: CheckProgress) -> Status:
    message = (
        f"it failed its checks ({'; '.join(progress.failures[:_FAILURES_IN_MESSAGE])}). "
        f"{progress.message} For the reasons, run `{_reasons_command(context)}`"
    )
    return roll_back(context, status, "ScenariosFailed", message)


def _reasons_command(context: Context) -> str:
    return f"nats kv get {VERDICTS_BUCKET} {context.world.owner.names.reasons_key} --raw"


def _progress(context: Context, status: Status) -> CheckProgress | None:
    """None in a pass that began with another attempt."""
    checked = context.world.checked
    if isinstance(checked, CheckProgress) and checked.attempt == status.attempts:
        return checked
    return None


def _take_in_progress(context: Context, status: Status) -> Status:
    world, report = context.world, _report_of(status)
    if world.suite:
        advisory = [f"{name}: {why}"[:_MAX_LINE_LENGTH] for name, why in world.advisory.items()]
        trials = len(world.suite.file.scenarios) * world.suite.file.repeats
        report = report.but(trials=trials, advisory=tuple(advisory[:_MAX_ADVISORY]))
    if progress := _progress(context, status):
        undecided = "Inconclusive" if progress.fault else "Open"
        report = report.but(
            verdict={True: "Passed", False: "Failed", None: undecided}[progress.has_passed],
            finished=progress.finished,
            message=progress.fault.message if progress.fault else progress.message,
            failures=progress.failures,
        )
    return status.but(check=report)


def _reason_to_wait(context: Context, status: Status) -> Note | None:
    assert status.candidate
    world = context.world
    if fault := world.template_fault or _fault(context, status):
        return Note.holding(fault)
    if context.is_paused:
        return Note.paused("The check starts")
    if not world.has_no_isolated_pods:
        return Note("Draining", "Waiting", "Waiting for the last isolated pods to stop.")
    if not context.has_slot_for(status.candidate):
        return Note.waiting_for_slot()
    is_ready = _progress(context, status)
    return None if is_ready else Note("Starting", "Starting", "Making the check's lane.")


def _fault(context: Context, status: Status) -> Fault | None:
    world = context.world
    if fault := world.source_fault or world.check_fault:
        return fault
    if is_consumer_shared(context, _run_of(status)):
        return shared_consumer(context, "check")
    return world.checked if isinstance(world.checked, Fault) else None


def _watch_pod(context: Context, status: Status) -> Candidate:
    assert status.stable
    assert status.candidate
    if not is_check_running(context, status):
        return forget_pods(status.candidate)
    world = context.world
    # What stops a stable that used to work is no fault of the candidate.
    is_well = any(pod.is_working and not pod.crashed_at for pod in world.stable.active)
    is_outage = bool(context.spec.replicas and status.stable.started and not is_well)
    could_work = _progress(context, status) is not None
    return watch_pods(context, status.candidate, world.check, could_work, is_outage)


def _note(context: Context, status: Status, progress: CheckProgress | None) -> Note:
    candidate, report, pod = status.candidate, _report_of(status), context.world.check
    assert candidate
    if note := not_ready_note(context, candidate, pod, "CheckNotReady", "the check's pod"):
        return note
    if progress and progress.fault:
        message = (
            f"The check decided nothing, and is tried again. {progress.fault.message} For the "
            f"reasons, run `{_reasons_command(context)}`. To go on unchecked, run: "
            f"{context.command('promote', candidate)}"
        )
        return Note.holding(Fault(reason=progress.fault.reason, message=message))
    done = f"{report.finished:,} of {report.trials:,}"
    return Note("Checking", f"Checking: {done}", f"{done} trials are done.{advice(report)}")


def advice(report: CheckReport) -> str:
    """A further sentence, if the judge has less say than the suite gives it."""
    return f" Advisory only: {'; '.join(report.advisory[:3])}." if report.advisory else ""
