"""What Kubernetes and NATS should hold, given a status. Carrying it out twice does no harm."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rollout_api.keys import SHADOW_TRACKS
from rollout_api.status import Status
from rollout_backends.jetstream import NANOSECONDS
from rollout_backends.lanes import CANARY_MAX_DELIVER
from rollout_backends.origin import Origin
from rollout_backends.routes import CoreRoute, Route, Share
from rollout_backends.shadow.collecting import Progress
from rollout_operator.planning.checking import is_check_running
from rollout_operator.planning.comparing import next_comparison
from rollout_operator.planning.judging import step_weight
from rollout_operator.planning.rules import CATCHING_UP, is_behind
from rollout_operator.planning.spending import is_running
from rollout_operator.planning.steps import Context, is_checking, is_shadowing

RESYNC = timedelta(seconds=30)
_SOON = timedelta(seconds=1)
_COLLECT_EVERY = timedelta(seconds=5)
_AFTER_A_FAULT = timedelta(seconds=5)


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
    tracks = (_stable(context, status), _canary(context, status), *_isolated(context, status))
    stable, canary, shadow, control = (
        track and replace(track, record_details=status.record_details) for track in tracks
    )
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
        route=_route(context, status, canary),
        free_canary_lane=_may_free_canary_lane(context, status),
        hand_back=bool(status.release and status.stable and not status.release.works),
        tear_down=_may_tear_down(context, status),
        look_again_in=_look_again_in(context, status),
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


def _isolated(context: Context, status: Status) -> tuple[TrackTarget | None, TrackTarget | None]:
    shadow, candidate = context.spec.shadow, status.candidate
    if not shadow or not candidate or not status.stable or not is_running(context, status):
        return None, None
    control = TrackTarget(status.stable.revision, shadow.replicas, candidate.attempt)
    return (
        TrackTarget(candidate.revision, shadow.replicas, candidate.attempt),
        control if shadow.has_control else None,
    )


def _history_rate(context: Context, status: Status) -> float:
    run = status.candidate.shadow if status.candidate else None
    is_full = run and run.is_full and is_running(context, status)
    return context.spec.shadow.sample_rate if context.spec.shadow and not is_full else 0


def _route(context: Context, status: Status, canary: TrackTarget | None) -> Route | None:
    world = context.world
    if not world.queues or not status.stable:
        return None
    is_handed_back = status.release and status.release.works
    is_open = status.stable.bound and not world.deleted_at and not is_handed_back
    pods = context.spec.replicas if is_open else 0
    if not (origin := world.origin):
        old = world.queues.route
        update = {"canary": None, "stable_pods": pods if _may_stay_open(context, old) else 0}
        return old.model_copy(update=update) if old else None
    share = None
    if status.weight and status.candidate and canary:
        share = Share(
            attempt=status.candidate.attempt,
            salt=f"{world.owner.uid}/{status.candidate.attempt}",
            weight=status.weight,
            pods=canary.replicas,
            lease_seconds=world.lease.total_seconds(),
            renewed_at=context.now,
        )
    tasks, isolation = context.spec.tasks, context.spec.isolation
    return Route(
        stream=origin.stream,
        consumer=origin.consumer,
        delivery=origin.delivery,
        core=_core_route(context, status) if tasks.core else None,
        deliver_subject=origin.deliver_subject or None,
        deliver_group=origin.deliver_group or None,
        spare_clients=origin.spare_clients,
        allowed_subjects=origin.allowed_subjects,
        max_batch=origin.max_batch,
        max_expires_seconds=origin.max_expires / NANOSECONDS,
        stable_pods=pods,
        patience_seconds=_patience_seconds(context, origin),
        id_header=tasks.id_from.header if tasks.id_from else None,
        id_pointer=tasks.id_from.json_pointer if tasks.id_from else None,
        sticky_header=tasks.sticky_header,
        history_rate=_history_rate(context, status),
        keep_headers=(isolation and isolation.keep.headers) or None,
        canary=share,
    )


def _core_route(context: Context, status: Status) -> CoreRoute:
    running = zip(SHADOW_TRACKS, _isolated(context, status), strict=True)
    return CoreRoute(
        timeout_seconds=context.spec.tasks.timeout.total_seconds(),
        fed_tracks=tuple(track for track, target in running if target),
    )


def _may_stay_open(context: Context, route: Route | None) -> bool:
    """A mistyped source, or a consumer that is briefly missing, must not stop production."""
    fault = context.world.source_fault
    if not route or not fault or fault.reason in ("SourceNotAllowed", "ConnectionNotAllowed"):
        return False
    is_the_refused_one = (route.stream, route.consumer) == context.spec.tasks.address
    return not (fault.reason in ("SourceUnsupported", "SourceClaimed") and is_the_refused_one)


def _patience_seconds(context: Context, origin: Origin) -> float:
    longest_wait = max(origin.ack_wait, *origin.backoff, 0) / NANOSECONDS
    deliveries = max(origin.max_deliver, CANARY_MAX_DELIVER)
    return deliveries * (context.spec.tasks.timeout.total_seconds() + longest_wait + 60)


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


def _look_again_in(context: Context, status: Status) -> timedelta:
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
    longest = _COLLECT_EVERY if is_running(context, status) else RESYNC
    return max(_SOON, min(longest, next_comparison(context, status) - context.now))
