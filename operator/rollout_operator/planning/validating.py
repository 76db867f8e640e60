"""Production validators: stable against its numbers at promotion, and what follows from that."""

from datetime import datetime

from rollout_analyzers import baselines, validators
from rollout_analyzers.outages import without_outages
from rollout_analyzers.wording import format_count, format_list
from rollout_api.evidence import Sample, Stage, pooled
from rollout_api.model import format_duration
from rollout_api.spec import Spec
from rollout_api.state import Fault
from rollout_api.status import Status, Validation
from rollout_operator.planning.measuring import source_of
from rollout_operator.planning.operating import return_to
from rollout_operator.planning.steps import Context, Note, supersede
from rollout_operator.planning.world import Queues, World

_NO_RESULTS = Fault(
    reason="NoResults",
    message="Stable finishes tasks but reports none. To see why, run: kubectl agentrollout doctor",
)


def due_validation(spec: Spec, status: Status, world: World, now: datetime) -> Validation | None:
    """What a look would go on from, if one is due. With no tasks, none ever is."""
    validation = _current(spec, status)
    if not validation or not world.queues or status.promotion or world.deleted_at:
        return None
    has_news = validation.expects_results or _settled(world.queues) != validation.deliveries
    is_time = now - validation.looked_at >= spec.validators.interval
    return validation if has_news and is_time else None


def validate(context: Context, status: Status) -> Status:
    spec, queues, look = context.spec, context.world.queues, context.world.production
    validation = _current(spec, status)
    if not validation:
        is_wanted = spec.validators.enabled and not status.release
        stable = status.stable if is_wanted and status.stable and status.stable.bound else None
        return status.but(validation=_begin(context, stable.revision) if stable else None)
    if not look or not queues or status.promotion:
        return status
    has_worked = _settled(queues) != validation.deliveries
    is_owed = (has_worked and validation.expects_results) or validation.gap == _NO_RESULTS
    validation = validation.but(
        looked_at=context.now, deliveries=_settled(queues), expects_results=has_worked
    )
    if isinstance(look, Fault):
        return status.but(validation=validation.but(gap=look))
    analysis, sample = spec.canary.analysis, look.reported.stable
    # What came after a lull came within the last interval, however long the lull was.
    lasted = min(look.end - validation.read_until, spec.validators.interval)
    validation = validation.but(
        read_until=look.end,
        sequence=look.sequence,
        gap=_NO_RESULTS if is_owed and not sample.tasks and not sample.sums else None,
        tasks=validation.tasks + sample.tasks,
        validators=validators.validate(
            validation.validators,
            sample,
            analysis.metrics,
            bursts=lasted / analysis.burst,
            now=context.now,
        ),
    )
    return _roll_back_if_asked(context, status.but(validation=validation), validation, sample)


def after_promotion(context: Context, status: Status) -> Validation | None:
    """From the status in which the candidate is about to become stable."""
    candidate, promotion, old = status.candidate, status.promotion, _current(context.spec, status)
    assert candidate
    assert promotion
    assert status.stable
    if not context.spec.validators.enabled:
        return None
    validation = _begin(context, candidate.revision)
    if candidate.is_undo:
        # With no `former`, there is no way back from here, so two revisions never alternate.
        if old and old.former == candidate.revision:
            return validation.but(validators=baselines.on_return(old.validators))
        return validation
    evidence = candidate.evidence
    return validation.but(
        former=status.stable.revision,
        former_was_down=promotion.reason == "StableDown" or not status.stable.bound,
        validators=baselines.at_promotion(
            pooled(without_outages(evidence.stages))
            if evidence.source == validation.source
            else Stage(),
            old.validators if old else (),
            context.spec.canary.analysis.metrics,
        ),
    )


def past_guard(spec: Spec, status: Status) -> list[str]:
    """The metrics that are, but for the advisory ones."""
    known = status.validation.validators if status.validation else ()
    return [v.metric for v, _ in validators.regressions(known, spec.canary.analysis.metrics)]


def validation_note(context: Context, status: Status, validation: Validation) -> Note:
    limits = context.spec.canary.analysis.metrics
    advisory = validators.regressions(validation.validators, limits, advisory=True)
    notes = "".join(f" Advisory: {validators.describe(*found)}." for found in advisory)
    if validation.gap:
        notes += f" The last look failed, which decides nothing: {validation.gap.message}"
    if metrics := past_guard(context.spec, status):
        message = (
            f"Revision {validation.revision} is past a guard: {_numbers(context, validation)}. "
            f"{_advice(context, status, validation)}{notes}"
        )
        return Note("PastGuard", f"Regressed: {format_list(metrics)}", message)
    if validation.gap:
        return Note(validation.gap.reason, "", notes.strip())
    tasks = format_count(validation.tasks, "task")
    if all(baselines.is_unknown(v) for v in validation.validators if v.shape != "Share"):
        return Note("Learning", "", f"Learning stable's baseline, from {tasks} so far.{notes}")
    return Note("WithinGuards", "", f"No guard is shown to be passed, after {tasks}.{notes}")


def _current(spec: Spec, status: Status) -> Validation | None:
    validation, stable = status.validation, status.stable
    if not validation or not stable or status.release or not spec.validators.enabled:
        return None
    is_same_source = validation.source == source_of(spec.canary.analysis)
    return validation if is_same_source and validation.revision == stable.revision else None


def _begin(context: Context, revision: str) -> Validation:
    queues = context.world.queues
    return Validation(
        revision=revision,
        source=source_of(context.spec.canary.analysis),
        since=context.now,
        looked_at=context.now,
        read_until=context.now,
        sequence=queues.results_sequence if queues else 0,
        deliveries=_settled(queues) if queues else 0,
    )


def _settled(queues: Queues) -> int:
    return queues.stable.deliveries - queues.stable.in_hand


def _roll_back_if_asked(
    context: Context, status: Status, validation: Validation, look: Sample
) -> Status:
    settings, limits = context.spec.validators, context.spec.canary.analysis.metrics
    former = _way_back(status, validation)
    is_armed = (
        settings.on_regression == "Rollback"
        and context.now - validation.since <= settings.rollback_within
        and not (status.candidate and status.candidate.skips_analysis)
    )
    found = validators.regressions(validation.validators, limits)
    is_gain = any(validators.would_gain_from_return(*regression, look) for regression in found)
    if not former or not is_armed or not is_gain:
        return status
    # Not rolled back: it starts again, against a stable that is worth comparing with.
    status = supersede(context, status, "StableRegressed", f"stable goes back to {former} first")
    message = f"after its promotion, {_numbers(context, validation)}"
    return return_to(context, status, former, "Regressed", message)


def _way_back(status: Status, validation: Validation) -> str | None:
    is_kept = validation.former in status.former_stable
    return validation.former if is_kept and not validation.former_was_down else None


def _numbers(context: Context, validation: Validation) -> str:
    found = validators.regressions(validation.validators, context.spec.canary.analysis.metrics)
    return "; ".join(validators.describe(*regression) for regression in found)


def _advice(context: Context, status: Status, validation: Validation) -> str:
    settings, names = context.spec.validators, context.world.owner.names
    if status.promotion:
        return f"Revision {status.promotion.revision} is replacing it."
    advice = "Nothing runs beside it, so the cause may be a provider or the tasks."
    if settings.on_regression == "Rollback":
        advice += (
            f" It is rolled back only within {format_duration(settings.rollback_within)} of a "
            "promotion, to a revision that is known to have done better, and never after an undo."
        )
    if _way_back(status, validation):
        advice += (
            f" To go back, run: kubectl agentrollout undo -n {names.namespace} {names.rollout}"
        )
    return advice
