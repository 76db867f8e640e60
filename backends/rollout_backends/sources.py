"""Choosing between JetStream and core NATS, so that the rest of the operator need not."""

from rollout_api.connections import NatsConnection
from rollout_api.spec import Tasks
from rollout_backends.core import CoreLanes, core_origin
from rollout_backends.jetstream import JetStream
from rollout_backends.lanes import Lanes
from rollout_backends.names import Names
from rollout_backends.origin import Origin, inspect_origin
from rollout_backends.routes import Route


async def inspect_source(
    jetstream: JetStream,
    tasks: Tasks,
    connection: NatsConnection,
    namespace: str,
    route: Route | None,
) -> Origin:
    if tasks.jetstream:
        is_routed = route is not None and (route.stream, route.consumer) == tasks.address
        return await inspect_origin(
            jetstream, tasks.jetstream, connection, namespace, is_routed=is_routed
        )
    return core_origin(tasks, connection, namespace)


def lanes_of(jetstream: JetStream, names: Names, tasks: Tasks) -> Lanes:
    return CoreLanes(jetstream, names) if tasks.core else Lanes(jetstream, names)
