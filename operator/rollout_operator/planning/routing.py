"""The route that routers should follow, given a status."""

from rollout_api.keys import Track
from rollout_api.status import Status
from rollout_backends.jetstream import NANOSECONDS
from rollout_backends.lanes import CANARY_MAX_DELIVER
from rollout_backends.origin import Origin
from rollout_backends.routes import CoreRoute, Route, Share
from rollout_operator.planning.spending import is_shadow_running
from rollout_operator.planning.steps import Context

NOT_ALLOWED = ("SourceNotAllowed", "ConnectionNotAllowed")
"""The reasons for which the operator's configuration keeps a rollout from its source."""


def route_for(
    context: Context, status: Status, canary_pods: int | None, fed_tracks: tuple[Track, ...]
) -> Route | None:
    """`canary_pods` is None with no canary. `fed_tracks` are the shadow's tracks that run."""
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
    if status.weight and status.candidate and canary_pods is not None:
        share = Share(
            attempt=status.candidate.attempt,
            salt=f"{world.owner.uid}/{status.candidate.attempt}",
            weight=status.weight,
            pods=canary_pods,
            lease_seconds=world.lease.total_seconds(),
            renewed_at=context.now,
        )
    tasks, isolation = context.spec.tasks, context.spec.isolation
    timeout = tasks.timeout.total_seconds()
    return Route(
        stream=origin.stream,
        consumer=origin.consumer,
        delivery=origin.delivery,
        core=CoreRoute(timeout_seconds=timeout, fed_tracks=fed_tracks) if tasks.core else None,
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


def _history_rate(context: Context, status: Status) -> float:
    run = status.candidate.shadow if status.candidate else None
    is_full = run and run.is_full and is_shadow_running(context, status)
    return context.spec.shadow.sample_rate if context.spec.shadow and not is_full else 0


def _may_stay_open(context: Context, route: Route | None) -> bool:
    """A mistyped source, or a consumer that is briefly missing, must not stop production."""
    fault = context.world.source_fault
    if not route or not fault or fault.reason in NOT_ALLOWED:
        return False
    is_the_refused_one = (route.stream, route.consumer) == context.spec.tasks.address
    return not (fault.reason in ("SourceUnsupported", "SourceClaimed") and is_the_refused_one)


def _patience_seconds(context: Context, origin: Origin) -> float:
    longest_wait = max(origin.ack_wait, *origin.backoff, 0) / NANOSECONDS
    deliveries = max(origin.max_deliver, CANARY_MAX_DELIVER)
    return deliveries * (context.spec.tasks.timeout.total_seconds() + longest_wait + 60)
