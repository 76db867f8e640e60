"""When the canary's verdict is expected.

A forecast costs as much as some thirty looks, so it is kept in status until much has changed.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from rollout_analyzers.baselines import matched
from rollout_analyzers.estimates import spread
from rollout_analyzers.forecasts.baseline import Baseline, Measure, typical
from rollout_analyzers.forecasts.outlook import Arrival, Outlook
from rollout_analyzers.forecasts.phrasing import format_rate
from rollout_analyzers.forecasts.schedule import Position
from rollout_analyzers.forecasts.shadowed import Shadowed
from rollout_analyzers.forecasts.underway import resumed, rounded_tasks
from rollout_api.candidate import Candidate
from rollout_api.metrics import Metric
from rollout_api.status import Status
from rollout_api.verdict import Forecast
from rollout_operator.planning import lateness
from rollout_operator.planning.rules import judged_limits
from rollout_operator.planning.steps import Context, Step, is_shadowing
from rollout_operator.revisions import digest

# The rate is known once this many tasks have been counted, or so few have come in this long.
_FEWEST_TASKS = 20
_QUIET_SECONDS = 1800
# What stable saw before the canary weighs as much as this many of the canary's time.
_EARLIER_TASKS = 50
_GROWTH = 1.25


class _Rate(NamedTuple):
    a_second: float
    doubt: float
    """How many times higher it may well be, for so few tasks having been counted."""


def forewarn(context: Context, step: Step) -> Step:
    """Adds the warning to what the conditions say, from the start of the attempt or its shadow."""
    status, note = step.status, step.note
    candidate = status.candidate
    if not candidate or not note or not status.path or status.promotion or status.release:
        return step
    if not candidate.launched and not candidate.skips_analysis:
        candidate = with_forecast(context, status)
    warning = candidate.forecast and candidate.forecast.warning
    if warning and not note.held:
        note = replace(note, message=f"{note.message} {warning}")
    return Step(status.but(candidate=candidate), note)


def with_forecast(context: Context, status: Status) -> Candidate:
    candidate = status.candidate
    assert candidate
    made_for = _fingerprint(context, candidate)
    if not _is_stale(candidate, made_for) or not (rate := _rate(context, status, candidate)):
        return candidate
    return candidate.but(forecast=_forecast(context, status, candidate, rate, made_for))


def tasks_to_go(candidate: Candidate) -> int | None:
    forecast, tasks = candidate.forecast, candidate.evidence.counted.canary
    if not forecast or forecast.verdict_at_tasks is None or not tasks:
        return None
    return rounded_tasks(max(1, forecast.verdict_at_tasks - tasks))


def seconds_to_go(candidate: Candidate) -> float | None:
    forecast = candidate.forecast
    if not forecast or forecast.verdict_at_seconds is None:
        return None
    return max(1, forecast.verdict_at_seconds - candidate.evidence.served_seconds)


def _fingerprint(context: Context, candidate: Candidate) -> str:
    """Not the generation, which an autoscaler moves all the time."""
    shadow, cleared = context.spec.shadow, candidate.shadow.cleared if candidate.shadow else ()
    ahead = shadow.to_wire() if shadow and is_shadowing(candidate) else None
    return digest([context.spec.canary.to_wire(), ahead, [guard.metric for guard in cleared]])


def _is_stale(candidate: Candidate, made_for: str) -> bool:
    old, served, tasks = candidate.forecast, candidate.evidence.served_seconds, _tasks(candidate)
    if not old or old.made_for != made_for or served < old.made_at_seconds:
        return True
    waited = served - old.made_at_seconds
    halfway = ((old.verdict_at_seconds or math.inf) - old.made_at_seconds) / 2
    return (
        tasks >= _GROWTH * old.made_at_tasks + _FEWEST_TASKS
        or waited > max(halfway, old.made_at_seconds / 20)
        or waited > max(_QUIET_SECONDS, (_GROWTH - 1) * old.made_at_seconds)
    )


def _rate(context: Context, status: Status, candidate: Candidate) -> _Rate | None:
    """In the canary's present period, drawn towards what was counted before it."""
    evidence, tasks, seconds = candidate.evidence, 0.0, 0.0
    if (validation := status.validation) and not validation.gap:
        # With no tasks there is no look, so time that was not read had none.
        until = max(validation.read_until, context.now - context.spec.validators.interval)
        tasks, seconds = validation.tasks, (until - validation.since).total_seconds()
    if _tasks(candidate) >= max(_FEWEST_TASKS, min(tasks, _EARLIER_TASKS)):
        tasks, seconds = _tasks(candidate), evidence.served_seconds
    part = _EARLIER_TASKS / max(tasks, _EARLIER_TASKS)
    tasks, seconds = tasks * part, seconds * part
    if period := evidence.period:
        tasks += period.reported.stable + period.reported.canary
        seconds += max(0, (period.read_until - period.since - context.scrape_lag).total_seconds())
    is_known = seconds > 0 and (tasks >= _FEWEST_TASKS or seconds >= _QUIET_SECONDS)
    tasks = max(tasks, 1)
    return _Rate(tasks / seconds, 1 + 2 / math.sqrt(tasks)) if is_known else None


def _earlier_baseline(context: Context, status: Status) -> tuple[Baseline, str]:
    """What the production validators know of stable, or else what is typical."""
    limits = context.spec.canary.analysis.metrics
    guess = typical(limits)
    validators = status.validation.validators if status.validation else ()
    known = {
        v.metric: Measure(v.baseline.total / v.baseline.count, spread(v.baseline))
        for v, _ in matched(validators, limits)
        if v.baseline.count >= _EARLIER_TASKS
    }
    if known:
        return known, "stable's results before this attempt"
    completed, errored = (guess[m].mean for m in (Metric.COMPLETION_RATE, Metric.ERROR_RATE))
    return guess, f"a typical agent ({completed:.0%} completed, {errored:.0%} errors)"


def _forecast(
    context: Context, status: Status, candidate: Candidate, rate: _Rate, made_for: str
) -> Forecast:
    spec, evidence, old = context.spec, candidate.evidence, candidate.forecast
    baseline, source = _earlier_baseline(context, status)
    if (stable_tasks := evidence.counted.stable) >= _EARLIER_TASKS:
        source = f"stable's {stable_tasks:,} results beside the canary"
    tasks = evidence.counted.canary
    at = Position(
        evidence.served_seconds,
        candidate.step,
        candidate.step_began_seconds,
        tasks - candidate.step_began_tasks,
    )
    limits = judged_limits(spec, context.world)
    analysis = spec.canary.analysis.model_copy(update={"metrics": limits})
    outlook = resumed(
        Outlook(
            spec.canary.model_copy(update={"analysis": analysis}),
            rate.a_second,
            baseline,
            spec.tasks.timeout.total_seconds(),
            past=evidence.stages,
            at=at,
            cleared=candidate.shadow.cleared if candidate.shadow else (),
        )
    )
    basis = f"about {format_rate(rate.a_second)} tasks, and {source}"
    warnings = []
    if outlook and spec.shadow and is_shadowing(candidate):
        shadowed = Shadowed(spec.shadow, outlook)
        warnings.append(lateness.shadow_warning(shadowed, rate.doubt, basis))
        outlook = shadowed.canary()
    arrival = outlook.verdict() if outlook else Arrival(math.inf, math.inf)
    was_late = bool(old and old.warning and old.made_for == made_for)
    if outlook and lateness.is_late(outlook, arrival, rate.doubt, was_late=was_late):
        warnings.append(lateness.canary_warning(outlook, arrival, basis))
    warning = " ".join(filter(None, warnings)) or None
    in_sight = math.isfinite(arrival.seconds)
    return Forecast(
        verdict_at_seconds=round(arrival.seconds) if in_sight else None,
        verdict_at_tasks=tasks + round(arrival.canary_tasks) if in_sight else None,
        basis=basis,
        warning=warning,
        warned=bool(warning or (old and old.warned)),
        made_at_seconds=evidence.served_seconds,
        made_at_tasks=_tasks(candidate),
        made_for=made_for,
    )


def _tasks(candidate: Candidate) -> int:
    counted = candidate.evidence.counted
    return counted.stable + counted.canary
