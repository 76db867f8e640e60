"""The whole life of a rollout. Start reading here."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from rollout_api.shadow_report import ShadowReport
from rollout_api.spec import Spec
from rollout_api.status import Status
from rollout_operator.planning.canary import try_candidate
from rollout_operator.planning.checking import follow_checks, run_check
from rollout_operator.planning.comparing import whole_report
from rollout_operator.planning.events import Event, events_between
from rollout_operator.planning.following import (
    adopt_first_revision,
    follow_template,
    lack_of_approval,
)
from rollout_operator.planning.forecasting import forewarn
from rollout_operator.planning.paths import choose_path
from rollout_operator.planning.presenting import present
from rollout_operator.planning.promoting import promote
from rollout_operator.planning.releasing import call_off_release, hand_back
from rollout_operator.planning.requests import answer_request
from rollout_operator.planning.shadow import run_shadow
from rollout_operator.planning.stable import watch_stable
from rollout_operator.planning.steps import (
    Context,
    Note,
    Step,
    is_checking,
    is_shadowing,
    rejection,
    supersede,
)
from rollout_operator.planning.targets import Targets, targets_for
from rollout_operator.planning.validating import validate
from rollout_operator.planning.world import World


@dataclass(frozen=True)
class Plan:
    status: Status
    targets: Targets
    events: tuple[Event, ...]
    report: ShadowReport | None
    """The whole of a comparison that was just made."""


def plan(spec: Spec, status: Status, world: World, now: datetime) -> Plan:
    context = Context(spec, world, now)
    step = _retire(context, status) if world.deleted_at else _advance(context, status)
    assert step.note
    planned = present(context, step.status, step.note)
    events = events_between(status, planned)
    report = whole_report(context, planned) if planned.comparison != status.comparison else None
    return Plan(planned, targets_for(context, planned), events, report)


def _advance(context: Context, status: Status) -> Step:
    # The template first: a request must not act on a revision that is no longer wanted.
    status = answer_request(context, _follow(context, call_off_release(context, status)))
    step = Step(validate(context, status))
    while not step.note:
        status = _follow(context, step.status)
        step = _phase(status)(context, status)
    return forewarn(context, step)


def _follow(context: Context, status: Status) -> Status:
    if status.release:
        return status
    status = adopt_first_revision(context, status)
    if not status.stable:
        return status
    status = watch_stable(context, follow_template(context, status))
    return choose_path(context, follow_checks(context, status))


def _phase(status: Status) -> Callable[[Context, Status], Step]:
    if status.release:
        return hand_back
    if status.promotion:
        return promote
    if is_checking(status.candidate):
        return run_check
    if is_shadowing(status.candidate):
        return run_shadow
    return try_candidate if status.candidate else _rest


def _rest(context: Context, status: Status) -> Step:
    world = context.world
    cannot_start = None if status.stable else world.source_fault or lack_of_approval(context)
    if fault := world.template_fault or cannot_start:
        return Step(status, Note.holding(fault))
    assert status.stable
    if rejected := rejection(status, context.world.wanted):
        message = (
            f"Rolled back: {rejected.message}. Fix it, or run: {context.command('retry', rejected)}"
        )
        return Step(status, Note("RolledBack", f"Rolled back: {rejected.reason}", message))
    if fault := world.check_fault or world.shadow_fault:
        return Step(status, Note.holding(fault))
    latest = next((entry for entry in status.history if entry.result == "Promoted"), None)
    summary = "Stable" if not latest else "Promoted, unproven" if latest.unproven else "Promoted"
    return Step(status, Note("Stable", summary, f"Revision {status.stable.revision} is stable."))


def _retire(context: Context, status: Status) -> Step:
    status = supersede(context, status, "Deleted", "the rollout is being deleted")
    status = answer_request(context, status)
    queues, fault = context.world.queues, context.world.source_fault
    if not queues and fault:
        return Step(status, Note.holding(fault))
    left = queues.stored if queues else 0
    return Step(status, Note("Draining", "Draining", f"Finishing the {left} tasks in its lanes."))
