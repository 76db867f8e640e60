"""What Kubernetes and NATS should hold, given a status. Carrying it out twice does no harm."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rollout_api.keys import SHADOW_TRACKS
from rollout_api.status import Status
from rollout_backends.routes import Route
from rollout_operator.planning.checking import is_check_running
from rollout_operator.planning.pacing import look_again_in
from rollout_operator.planning.ramping import step_weight
from rollout_operator.planning.routing import route_for
from rollout_operator.planning.spending import is_shadow_running
from rollout_operator.planning.steps import Context, is_checking, is_shadowing


@dataclass(frozen=True)
class TrackTarget:
    revision: str
    replicas: int
    attempt: int = 0
    restarted_at: datetime | None = None
    record_details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Targets:
    stable: TrackTarget | None
    canary: TrackTarget | None
    shadow: TrackTarget | None
    control: TrackTarget | None
    check: TrackTarget | None
    keeps_probes: bool
    """A check has not ended."""
    keeps_mirror: bool
    """A shadow run has not ended."""
    revisions: frozenset[str]
    """Those that must be kept. During a promotion, that includes the one to go back to."""
    route: Route | None
    """None leaves the route as it is."""
    free_canary_lane: bool
    """The pods that hold tasks in it are gone."""
    hand_back: bool
    """Stable should exist as a plain Deployment too."""
    tear_down: bool
    """A deleted or released rollout has drained, or never will."""
    look_again_in: timedelta


def targets_for(context: Context, status: Status) -> Targets:
    tracks = (
        _stable(context, status),
        _canary(context, status),
        *_shadow_and_control(context, status),
    )
    stable, canary, shadow, control = (
        track and replace(track, record_details=status.record_details) for track in tracks
    )
    fed = tuple(track for track, t in zip(SHADOW_TRACKS, (shadow, control), strict=True) if t)
    return Targets(
        stable=stable,
        canary=canary,
        shadow=shadow,
        control=control,
        check=_check(context, status),
        keeps_probes=is_checking(status.candidate),
        keeps_mirror=is_shadowing(status.candidate),
        revisions=frozenset(
            held.revision for held in (status.stable, status.candidate) if held
        ).union(status.former_stable),
        route=route_for(context, status, canary.replicas if canary else None, fed),
        free_canary_lane=_may_free_canary_lane(context, status),
        hand_back=bool(status.release and status.stable and not status.release.works),
        tear_down=_may_tear_down(context, status),
        look_again_in=look_again_in(context, status),
    )


def _stable(context: Context, status: Status) -> TrackTarget | None:
    world = context.world
    if not status.stable:
        return None
    # Whatever is in a lane needs a worker, even at zero replicas.
    has_work = world.queues.stored > 0 if world.queues else world.stable.replicas > 0
    replicas = max(context.spec.replicas, int(has_work))
    return TrackTarget(
        (status.promotion or status.stable).revision, replicas, 0, status.restarted_at
    )


def _canary(context: Context, status: Status) -> TrackTarget | None:
    queues = context.world.queues
    if status.release and status.stable and queues and queues.stored_on_canary:
        # There may be no router to move these tasks, so stable's code comes to them.
        return TrackTarget(status.stable.revision, 1)
    if not status.candidate or not status.candidate.launched:
        return None
    replicas = math.ceil(context.spec.replicas * step_weight(context, status.candidate) / 100)
    return TrackTarget(status.candidate.revision, replicas, 0, status.restarted_at)


def _may_free_canary_lane(context: Context, status: Status) -> bool:
    world, queues = context.world, context.world.queues
    if not world.origin or not queues or status.weight:
        return False
    are_exhausted = queues.stored_on_canary and not queues.canary.work
    return bool(
        (queues.canary.in_hand and not world.canary.pods) or (status.release and are_exhausted)
    )


def _check(context: Context, status: Status) -> TrackTarget | None:
    if not status.candidate or not is_check_running(context, status):
        return None
    return TrackTarget(status.candidate.revision, 1, status.candidate.attempt)


def _shadow_and_control(
    context: Context, status: Status
) -> tuple[TrackTarget | None, TrackTarget | None]:
    shadow, candidate = context.spec.shadow, status.candidate
    if not shadow or not candidate or not status.stable or not is_shadow_running(context, status):
        return None, None
    control = TrackTarget(status.stable.revision, shadow.replicas, candidate.attempt)
    return (
        TrackTarget(candidate.revision, shadow.replicas, candidate.attempt),
        control if shadow.has_control else None,
    )


def _may_tear_down(context: Context, status: Status) -> bool:
    world = context.world
    if not world.deleted_at:
        return bool(status.release and status.release.drained)
    if not world.queues:
        # An open route would go on taking tasks, so an outage of NATS is waited out.
        is_unknown = world.source_fault and world.source_fault.reason == "ConnectionNotFound"
        return bool(is_unknown or not status.stable)
    route = world.queues.route
    # Nothing keeps a core task, so the routers must leave the queue group before the pods stop.
    is_drained = not world.queues.stored and not (route and route.core and route.stable_pods)
    cannot_drain = world.stable.refusal is not None and not world.stable.pods
    return (
        is_drained
        or cannot_drain
        or context.is_overdue(world.deleted_at, context.spec.tasks.timeout)
    )
