"""The shadow's comparison: when it is made, and what follows from its verdict."""

from datetime import datetime, timedelta

from rollout_analyzers import shadow as analyzer
from rollout_api.candidate import ShadowRun
from rollout_api.model import format_duration
from rollout_api.shadow import Shadow
from rollout_api.shadow_report import ShadowReport
from rollout_api.shadow_verdict import ShadowVerdict
from rollout_api.stage_reports import Comparison
from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_backends.shadow.collecting import Progress
from rollout_operator.planning.paths import go_on_to_canary
from rollout_operator.planning.rules import judged_limits
from rollout_operator.planning.spending import has_expired, is_capped
from rollout_operator.planning.steps import Context, Note, roll_back, shadow_of, with_shadow_run
from rollout_operator.schedule import next_time

_MANY_UNANSWERED = 20
_START_AFRESH = "Once that is fixed, abort and retry, so that these results no longer count."


def next_comparison(context: Context, status: Status) -> datetime:
    shadow, run = _parts(context, status)
    return next_time(shadow.schedule, run.compared_at or context.now)


def compare_if_due(context: Context, status: Status, progress: Progress) -> Status:
    shadow, run = _parts(context, status)
    assert status.candidate
    if not _is_due(context, status):
        return status
    verdict = analyzer.judge(progress.tally, shadow, judged_limits(context.spec, context.world))
    # A mean of a few durations is noise, where Threshold's counts of failures can only grow.
    is_slower = shadow.method == "Threshold" and verdict.reason == "Slower"
    if is_slower and (timed := analyzer.timed_pairs(progress.tally)) < shadow.min_pairs:
        summary = f"{verdict.summary}, of which only {timed:,} timed"
        changes = {"decision": "Open", "reason": "TooFewPairs", "summary": summary}
        verdict = verdict.model_copy(update=changes)
    comparison = Comparison(
        revision=status.candidate.revision,
        attempt=status.candidate.attempt,
        method=shadow.method,
        at=context.now,
        verdict=verdict,
        ran=format_duration(timedelta(seconds=round(run.ran_seconds))),
        replayed=progress.replayed,
        waiting=progress.waiting,
        tokens=progress.tokens,
        irregularities=progress.irregularities,
    )
    status = status.but(comparison=comparison)
    if verdict.decision == "Rollback" and not progress.irregularities.overwritten:
        return roll_back(context, status, verdict.reason, f"in the shadow, {verdict.summary}")
    has_enough = _has_enough(context, status, verdict, progress)
    may_go_on = verdict.decision == "Pass" or (
        verdict.decision == "Changed" and shadow.on_changed == "Canary"
    )
    hold = _hold(context, status, verdict, progress, has_enough=has_enough)
    is_free = not context.is_paused and not context.world.suite_fault
    if may_go_on and has_enough and not hold and is_free:
        return go_on_to_canary(status, verdict.summary)
    return with_shadow_run(
        status,
        compared_at=context.now,
        compared_generation=context.world.generation,
        compare_requested=False,
        hold=hold,
    )


def whole_report(context: Context, status: Status) -> ShadowReport | None:
    comparison, progress, shadow = status.comparison, context.world.feed, context.spec.shadow
    if not comparison or not shadow or not isinstance(progress, Progress):
        return None
    title = (
        f"{context.world.owner.names}, revision {comparison.revision}, "
        f"attempt {comparison.attempt}, at {comparison.at:%Y-%m-%d %H:%M} UTC"
    )
    return analyzer.build_report(
        progress.tally, comparison.verdict, shadow, comparison.irregularities, title
    )


def progress_note(context: Context, status: Status) -> Note:
    shadow, run = _parts(context, status)
    assert status.candidate
    if run.hold:
        names = context.world.owner.names
        message = (
            f"{run.hold.message} The shadow is stopped. Read the report: agentrollout report "
            f"{names.rollout} -n {names.namespace}. To go on to the canary, run this, or the same "
            f"with abort: {context.command('promote', status.candidate)}"
        )
        return Note.holding(Fault(reason=run.hold.reason, message=message))
    if context.world.suite_fault:
        return Note.holding(context.world.suite_fault)
    verdict = status.comparison.verdict if status.comparison else None
    so_far = f"So far: {verdict.summary}. " if verdict else ""
    if context.is_paused:
        return Note.paused(f"{so_far}Rollback is armed. The canary can start")
    if is_capped(context, run):
        so_far += "shadow.maxTokens is spent, so its pods are stopped. "
    message = (
        f"{so_far}It needs {shadow.min_pairs} pairs and {format_duration(shadow.min_duration)}. "
        f"The next comparison is at {next_comparison(context, status):%Y-%m-%d %H:%M:%S} UTC. For "
        f"one now, run: {context.command('compare', status.candidate)}"
    )
    summary = f"{verdict.decision}: {verdict.pairs} pairs" if verdict else "Not compared yet"
    return Note("Shadowing", summary, message)


def _parts(context: Context, status: Status) -> tuple[Shadow, ShadowRun]:
    assert context.spec.shadow
    return context.spec.shadow, shadow_of(status)[1]


def _is_due(context: Context, status: Status) -> bool:
    shadow, run = _parts(context, status)
    if run.compare_requested or run.compared_generation != context.world.generation:
        return True
    last = status.comparison
    just_capped = is_capped(context, run) and not (last and last.tokens >= (shadow.max_tokens or 0))
    just_expired = has_expired(context, run) and not run.hold and not context.is_paused
    return just_capped or just_expired or context.now >= next_comparison(context, status)


def _has_enough(
    context: Context, status: Status, verdict: ShadowVerdict, progress: Progress
) -> bool:
    shadow, run = _parts(context, status)
    # The rest of a replay may yet rule out guards that would take the canary weeks.
    gains_from_replay = progress.replay_left and shadow.has_control and not verdict.clears_all
    return (
        verdict.pairs >= shadow.min_pairs
        and run.ran_seconds >= shadow.min_duration.total_seconds()
        and (not gains_from_replay or is_capped(context, run) or has_expired(context, run))
    )


def _hold(
    context: Context,
    status: Status,
    verdict: ShadowVerdict,
    progress: Progress,
    *,
    has_enough: bool,
) -> Fault | None:
    shadow, run = _parts(context, status)
    if overwritten := progress.irregularities.overwritten:
        message = (
            f"On {overwritten} tasks, the shadow's and the control's results seem to have "
            "overwritten each other in Firestore. Write each document once, with the track in its "
            f"id and the task's id in the field that fields.taskId names. {_START_AFRESH}"
        )
        return Fault(reason="ResultsOverwritten", message=message)
    unanswered = progress.irregularities.unanswered
    tracks = 2 if shadow.has_control else 1
    if unanswered >= max(_MANY_UNANSWERED, tracks * verdict.pairs):
        message = (
            f"{unanswered} copies were delivered, and no result of one was found. A shadow needs "
            f"a result record for each task, with its id, in shadow.store. {_START_AFRESH}"
        )
        return Fault(reason="NoData", message=message)
    if verdict.decision == "Unlike":
        message = f"The isolation is too unlike production to judge: {verdict.summary}."
        return Fault(reason="UnlikeProduction", message=f"{message} {_START_AFRESH}")
    if verdict.decision == "Changed" and has_enough and shadow.on_changed == "Hold":
        message = f"Harm is ruled out, but behaviour changed: {verdict.summary}."
        return Fault(reason="BehaviourChanged", message=message)
    is_decided = verdict.decision != "Open" and verdict.pairs >= shadow.min_pairs
    if is_decided and (has_enough or not has_expired(context, run)):
        return None  # Only time, the rest of a replay or a pause is left.
    so_far = f"{verdict.summary} (minPairs is {shadow.min_pairs})"
    if is_capped(context, run):
        message = f"No verdict after {run.tokens:,} tokens: {so_far}. Raise shadow.maxTokens."
        return Fault(reason="TokenCapReached", message=message)
    if has_expired(context, run):
        worked = format_duration(timedelta(seconds=round(run.ran_seconds)))
        message = (
            f"No verdict after {format_duration(shadow.max_duration)}: {so_far}. Its pods and "
            f"store worked for {worked}. To give it longer, raise shadow.maxDuration."
        )
        return Fault(reason="Inconclusive", message=message)
    return None
