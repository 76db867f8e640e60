"""The route: all that the operator tells the routers about a rollout. One KV entry each."""

from datetime import datetime
from typing import Literal

from pydantic import ValidationError

from rollout_api.keys import Track
from rollout_api.model import Stored
from rollout_api.spec import QueueName, Subject
from rollout_backends.jetstream import JetStream
from rollout_backends.names import ROUTES_BUCKET, Names
from rollout_backends.origin import Delivery
from rollout_backends.stored_messages import last_message

ROUTES_STREAM = f"KV_{ROUTES_BUCKET}"
ROUTES_PREFIX = f"$KV.{ROUTES_BUCKET}."


class Share(Stored):
    """The canary's share of tasks. It ends by itself unless the operator renews it."""

    attempt: int
    salt: str
    """Decides which tasks fall in the share."""
    weight: int
    pods: int
    lease_seconds: float
    renewed_at: datetime


class CoreRoute(Stored):
    timeout_seconds: float
    """After this, a task is in nobody's hand."""
    fed_tracks: tuple[Track, ...] = ()
    """The isolated tracks that run, and are to be given the mirror's copies."""


class Route(Stored):
    format: Literal[1] = 1
    stream: str
    """On core NATS, the subject."""
    consumer: str
    """On core NATS, the queue."""
    core: CoreRoute | None = None
    delivery: Delivery = "Pull"
    deliver_subject: Subject | None = None
    """Of a push consumer, as is the group."""
    deliver_group: QueueName | None = None
    spare_clients: int = 0
    """How many more clients a router needs in that group, for the backlog that there is."""
    allowed_subjects: tuple[str, ...] | None = None
    """What the namespace may use, if not all. A consumer can be widened while no operator looks."""
    max_batch: int = 0
    """The origin's limit on one pull. Zero is none."""
    max_expires_seconds: float = 0
    stable_pods: int
    """Zero leaves every task in the user's stream."""
    patience_seconds: float = 3600
    """The longest that a task can spend on all its deliveries."""
    id_header: str | None = None
    id_pointer: str | None = None
    sticky_header: str | None = None
    history_rate: float = 0
    """The share of tasks, or of sticky keys, that is copied to the history stream."""
    keep_headers: tuple[str, ...] | None = None
    """Reply and credential headers that are copied all the same."""
    probe: str | None = None
    """When this changes, routers pull anew, by which the operator sees that they are there."""
    canary: Share | None = None

    def weight_at(self, now: datetime) -> int:
        share = self.canary
        if share and (now - share.renewed_at).total_seconds() < share.lease_seconds:
            return share.weight
        return 0


class Routes:
    def __init__(self, jetstream: JetStream) -> None:
        self._jetstream = jetstream

    async def read(self, names: Names) -> Route | None:
        try:
            return parse_route(await self._value(names))
        except ValidationError:
            return None  # so that it is written again

    async def write(self, names: Names, route: Route, replicas: int) -> None:
        await self._jetstream.ensure_bucket(ROUTES_BUCKET, replicas)
        payload = route.model_dump_json(exclude_none=True).encode()
        await self._jetstream.request(ROUTES_PREFIX + names.route_key, payload)

    async def delete(self, names: Names) -> None:
        if await self._value(names):
            await self._jetstream.request(ROUTES_PREFIX + names.route_key, b"")

    async def _value(self, names: Names) -> bytes:
        found = await last_message(self._jetstream, ROUTES_STREAM, ROUTES_PREFIX + names.route_key)
        return found.data() if found else b""


def parse_route(value: bytes) -> Route | None:
    """An empty value is a route that was deleted."""
    return Route.model_validate_json(value) if value else None
