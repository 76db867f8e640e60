"""The phase, summary and conditions that people and tools read. No decision depends on them."""

from rollout_api.state import Fault
from rollout_api.status import Condition, Phase, Status
from rollout_operator.planning.lost_lanes import lost_lanes
from rollout_operator.planning.releasing import leftover
from rollout_operator.planning.stable import stable_fault
from rollout_operator.planning.steps import Context, Note, is_checking, is_shadowing, rejection
from rollout_operator.planning.validating import validation_note

_NOT_HELD = Note("NotHeld", "", "")


def present(context: Context, status: Status, note: Note) -> Status:
    world = context.world
    fault = None if world.deleted_at or status.release else stable_fault(context, status)
    phase = _phase(context, status, fault)
    if fault and not status.promotion and not note.held and not _is_launched(status):
        note = Note.holding(fault)
    elif phase == "Pending" and note.reason == "Stable":
        waiting_for = "to pull from its lane" if world.stable.is_working else world.stable.problem
        note = Note("Starting", "Starting", f"Waiting for stable: {waiting_for}.")
    dead = world.queues.dead_letters if world.queues else None
    conditions = [
        _condition(context, status, "Ready", phase == "Healthy", note),
        _condition(context, status, "Progressing", status.candidate is not None, note),
        _condition(context, status, "Held", note.held, note if note.held else _NOT_HELD),
        *(
            [_condition(context, status, "DeadLetters", dead > 0, _dead_letters(context, dead))]
            if dead is not None
            else [old for old in status.conditions if old.type == "DeadLetters"]
        ),
    ]
    if left := leftover(context, status):
        conditions.append(_condition(context, status, "Leftover", True, left))
    if lost := lost_lanes(context, status):
        told = status.raised("LanesLost")
        is_another = told and lost.reason == "LanesLost" != told.reason
        before = status.but(conditions=()) if is_another else status
        conditions.append(_condition(context, before, "LanesLost", True, lost))
    summary = note.summary
    if status.validation:
        validated = validation_note(context, status, status.validation)
        is_regressed = validated.reason == "PastGuard"
        conditions.append(_condition(context, status, "Regressed", is_regressed, validated))
        summary = validated.summary if is_regressed and note.reason == "Stable" else summary
    return status.but(
        observed_generation=world.generation,
        phase=phase,
        summary=summary,
        replicas=len(world.stable.active),
        ready_replicas=world.stable.ready,
        selector=",".join(f"{k}={v}" for k, v in world.owner.track_labels("stable").items()),
        conditions=tuple(conditions),
    )


def _is_launched(status: Status) -> bool:
    return bool(status.candidate and status.candidate.launched)


def _phase(context: Context, status: Status, fault: Fault | None) -> Phase:
    if not status.stable or context.world.deleted_at or status.release:
        return "Pending"
    if status.promotion:
        return "Promoting"
    if _is_launched(status):
        return "Canary"
    if fault or context.world.template_fault:
        return "Degraded"
    if is_checking(status.candidate):
        return "Checking"
    if status.candidate:
        return "Shadow" if is_shadowing(status.candidate) else "Canary"
    if rejection(status, context.world.wanted):
        return "RolledBack"
    is_applied = context.world.stable.revision == status.stable.revision
    return "Healthy" if is_applied and not status.stable.troubled_since else "Pending"


def _dead_letters(context: Context, count: int) -> Note:
    if not count:
        return Note("None", "", "")
    message = (
        f"{count} tasks used up their deliveries on stable. They are kept in the stream "
        f"{context.world.owner.names.dead_stream}: publish them again, or purge it."
    )
    return Note("DeliveriesExhausted", "", message)


def _condition(context: Context, status: Status, kind: str, is_true: bool, note: Note) -> Condition:
    unchanged = (
        old for old in status.conditions if old.type == kind and (old.status == "True") == is_true
    )
    return Condition(
        type=kind,
        status="True" if is_true else "False",
        reason=note.reason,
        message=note.message,
        observed_generation=context.world.generation,
        last_transition_time=next(
            (old.last_transition_time for old in unchanged), context.now.replace(microsecond=0)
        ),
    )
