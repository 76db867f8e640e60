"""A rollout with nothing to do gets a glance at NATS in place of most of its passes.

A glance decides nothing. Whatever it finds changed, or cannot read, leads to a whole pass, as does
any event from Kubernetes.
"""

import zlib
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from rollout_api.connections import NatsConnection
from rollout_api.spec import Tasks
from rollout_api.status import Status
from rollout_backends.errors import BackendError
from rollout_backends.names import Names
from rollout_backends.origin import Origin
from rollout_backends.routes import Route, Routes
from rollout_backends.sources import inspect_source, lanes_of
from rollout_operator.edge.brokers import Broker
from rollout_operator.edge.claiming import Claimant
from rollout_operator.edge.passes import Pass
from rollout_operator.planning.lifecycle import Plan
from rollout_operator.planning.pacing import RESYNC
from rollout_operator.planning.validating import due_validation
from rollout_operator.planning.world import World

LONGEST_REST = timedelta(minutes=10)
"""For what neither a watch nor a glance shows."""

Mark = tuple[object, ...]
"""Changes when a task passes through the lanes, or a part of them is deleted."""


async def mark_lanes(this: Pass) -> Mark | None:
    """Before a pass observes, so that nothing can happen unseen between the two."""
    is_current = this.status.observed_generation == this.rollout["metadata"]["generation"]
    if not this.broker or not is_current or not _is_settled(this.status):
        return None
    try:
        return await _read_mark(this.broker, this.owner.names, this.spec.tasks)
    except BackendError:
        return None


@dataclass(slots=True)
class Rest:
    names: Names
    version: str
    """The rollout's resourceVersion."""
    broker: Broker
    claimant: Claimant
    connection: NatsConnection
    tasks: Tasks
    origin: Origin
    route: Route | None
    mark: Mark
    dead_letters: int
    glance_every: timedelta
    lanes_seen_at: datetime
    until: datetime

    @classmethod
    def after(
        cls, this: Pass, mark: Mark | None, world: World, planned: Plan, now: datetime
    ) -> Self | None:
        """None unless the pass changed nothing, and time alone would change nothing."""
        spec, status, queues, names = this.spec, planned.status, world.queues, this.owner.names
        if not (mark and this.broker and queues and world.origin) or status != this.status:
            return None
        has_work = queues.stored or queues.origin_backlog or queues.route != planned.targets.route
        # Only a pass hears that the copying from Firestore has failed.
        is_copying = spec.shadow and spec.shadow.store.firestore
        if has_work or is_copying or world.deleted_at or not _are_pods_settled(world):
            return None
        until = _next_resync(this.owner.uid, now)
        if validation := due_validation(spec, status, world, until):
            until = validation.looked_at + spec.validators.interval
        return cls(
            names=names,
            version=this.rollout["metadata"]["resourceVersion"],
            broker=this.broker,
            claimant=this.memory.claimant,
            connection=this.connections.nats_for(spec.tasks.connection, names.namespace),
            tasks=spec.tasks,
            origin=world.origin,
            route=queues.route,
            mark=mark,
            dead_letters=queues.dead_letters,
            glance_every=planned.targets.look_again_in,
            lanes_seen_at=now,
            until=until,
        )

    async def goes_on(self, broker: Broker | None, now: datetime) -> bool:
        if broker is not self.broker or not self.lanes_seen_at <= now < self.until:
            return False
        if await self.claimant.may_be_lost(broker.jetstream):
            return False
        try:
            # At zero replicas the glances come more often, but only for the backlog.
            if now - self.lanes_seen_at + self.glance_every > RESYNC:
                self.lanes_seen_at = now
                if not await self._are_lanes_as_left():
                    return False
            origin = await inspect_source(
                broker.jetstream, self.tasks, self.connection, self.names.namespace, self.route
            )
        except BackendError:
            return False
        return origin == self.origin and not origin.backlog

    async def _are_lanes_as_left(self) -> bool:
        jetstream = self.broker.jetstream
        lanes = lanes_of(jetstream, self.names, self.tasks)
        return (
            await _read_mark(self.broker, self.names, self.tasks) == self.mark
            and await Routes(jetstream).read(self.names) == self.route
            # More of them would have come through the lanes, but a person may purge them.
            and (not self.dead_letters or await lanes.dead_letters() == self.dead_letters)
        )


async def _read_mark(broker: Broker, names: Names, tasks: Tasks) -> Mark | None:
    stream = names.held_stream if tasks.core else names.lanes_stream
    if not (info := await broker.jetstream.find(f"STREAM.INFO.{stream}")):
        return None
    counts = (info["state"].get(name) for name in ("messages", "last_seq", "consumer_count"))
    return info["created"], *counts


def _is_settled(status: Status) -> bool:
    is_under_way = status.candidate or status.promotion or status.release or status.raised("Held")
    if status.raised("Leftover"):
        return False  # No watch shows that Deployment going.
    is_served = status.stable and not status.stable.troubled_since
    return status.phase in ("Healthy", "RolledBack") and bool(is_served) and not is_under_way


def _are_pods_settled(world: World) -> bool:
    """A crash and a pod that is slow to end are both judged by their age."""
    are_well = all(p.ready and not p.terminating and not p.crashed_at for p in world.stable.pods)
    are_others_gone = world.canary.is_gone and world.has_no_isolated_pods
    return are_well and world.stable.rolled_out and are_others_gone


def _next_resync(uid: str, now: datetime) -> datetime:
    """Each rollout has its own moment in the cycle, so that a fleet's passes are spread evenly."""
    cycle = LONGEST_REST.total_seconds()
    return now + timedelta(seconds=(zlib.crc32(uid.encode()) - now.timestamp()) % cycle)
