"""How soon a rollout needs its next pass, if no event brings one sooner."""

from datetime import timedelta

from rollout_api.status import Status
from rollout_backends.shadow.collecting import Progress
from rollout_operator.planning.comparing import next_comparison
from rollout_operator.planning.rules import CATCHING_UP, is_behind
from rollout_operator.planning.spending import is_shadow_running
from rollout_operator.planning.steps import Context, is_checking, is_shadowing

RESYNC = timedelta(seconds=30)
_SOON = timedelta(seconds=1)
_COLLECT_EVERY = timedelta(seconds=5)
_AFTER_A_FAULT = timedelta(seconds=5)


def look_again_in(context: Context, status: Status) -> timedelta:
    world = context.world
    if status.weight:
        wait = min(context.spec.canary.analysis.interval, world.lease / 3)
        return min(wait, CATCHING_UP) if is_behind(world, context.now) else wait
    run = status.candidate.shadow if status.candidate else None
    if run and run.launched and not run.passed:
        return _look_at_shadow_in(context, status)
    if status.raised("Held") or any(c.reason == "WaitingForSlot" for c in status.conditions):
        return _AFTER_A_FAULT
    if status.candidate and is_checking(status.candidate) and world.checked:
        return _COLLECT_EVERY if status.candidate.bound else _SOON  # A run's end wakes a pass.
    is_draining = world.queues and (
        world.queues.stored_on_canary or (world.queues.stored and not context.spec.replicas)
    )
    is_starting = (
        status.phase == "Pending"
        or (status.candidate and context.spec.replicas)
        or (is_shadowing(status.candidate) and world.feed)
    )
    is_waiting_for_user = context.is_paused and status.candidate and not status.candidate.launched
    is_leaving_core = context.spec.tasks.core and (world.deleted_at or status.release)
    if is_leaving_core and world.queues and world.queues.route:
        return _SOON
    if is_draining or (is_starting and not is_waiting_for_user):
        return _SOON
    # An autoscaler reads the backlog that a pass sees.
    has_backlog = world.queues and (
        world.queues.origin_backlog or (context.spec.tasks.core and world.queues.stored)
    )
    may_scale = not context.spec.replicas or has_backlog
    wait = _COLLECT_EVERY if may_scale else RESYNC
    return min(wait, context.spec.validators.interval) if status.validation else wait


def _look_at_shadow_in(context: Context, status: Status) -> timedelta:
    if not isinstance(context.world.feed, Progress):
        return _AFTER_A_FAULT
    longest = _COLLECT_EVERY if is_shadow_running(context, status) else RESYNC
    return max(_SOON, min(longest, next_comparison(context, status) - context.now))
