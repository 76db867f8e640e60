"""One pass over one rollout: observe, plan, write the decision, then carry it out."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from kubernetes.aio.client import ApiClient

from rollout_api import keys
from rollout_api.connections import Connections
from rollout_api.drill_results import drills_name, stored_run
from rollout_api.spec import Spec
from rollout_api.status import Status
from rollout_backends.names import Names
from rollout_backends.routes import Routes
from rollout_backends.stores.opening import Stores
from rollout_operator.children import Owner
from rollout_operator.edge.applying import apply
from rollout_operator.edge.archive import Archive
from rollout_operator.edge.brokers import Broker
from rollout_operator.edge.kube import CONFIG_MAPS, ROLLOUTS, Kube, KubeError
from rollout_operator.edge.looking import to_milliseconds
from rollout_operator.edge.observing import observe
from rollout_operator.edge.passes import Memory, Pass
from rollout_operator.edge.publishing import publish_report, record_event
from rollout_operator.edge.resting import Rest, mark_lanes
from rollout_operator.edge.tearing_down import tear_down
from rollout_operator.metrics import PASS_DURATION, PASSES
from rollout_operator.planning.lifecycle import plan
from rollout_operator.revisions import Document, config_maps_watched
from rollout_operator.slots import Slots
from rollout_operator.witnessing import Sighting, Witness

logger = logging.getLogger(__name__)


class Reconciler:
    def __init__(
        self,
        api: ApiClient,
        brokers: Mapping[str, Broker],
        connections: Connections,
        stores: Stores,
        lease: timedelta,
        witnesses: Sequence[Witness] = (),
        max_concurrent: int = 0,
    ) -> None:
        self._api = api
        self._brokers = brokers
        self._connections = connections
        self._stores = stores
        self._lease = lease
        self._witnesses = witnesses
        self._slots = Slots(max_concurrent)
        self._memories: dict[str, dict[Names, Memory]] = {}
        self._rests: dict[Names, Rest] = {}
        self._with_share: set[Names] = set()

    async def start(self, namespaces: Sequence[str]) -> None:
        """Learn which rollouts are under way, before any other can start. No namespace is all."""
        scopes: Sequence[str | None] = namespaces or (None,)
        for namespace in scopes:
            async for rollout in Kube(self._api, namespace).everything(ROLLOUTS):
                names = Names(rollout["metadata"]["namespace"], rollout["metadata"]["name"])
                status = Status.model_validate(rollout.get("status") or {})
                self._slots.note(names, status)
                if status.weight:
                    self._with_share.add(names)
                # An edit to a ConfigMap must not wait for its rollout's first pass.
                self._memory(names, rollout).config_maps = config_maps_watched(rollout["spec"])

    async def close(self) -> None:
        """Stop what runs between passes."""
        for memories in self._memories.values():
            for memory in memories.values():
                await memory.stop_check()

    @property
    def with_share(self) -> Collection[Names]:
        """Those that have a lease to renew, or a share to end."""
        return self._with_share

    def note_version(self, names: Names, version: str) -> None:
        """A status that someone else wrote is put right by the next timer."""
        if (rest := self._rests.get(names)) and rest.version != version:
            del self._rests[names]

    def connection_of(self, names: Names) -> str:
        """Empty until the rollout has been read, or if there is no such connection."""
        memory = self._memories.get(names.namespace, {}).get(names)
        return memory.connection if memory and memory.connection in self._brokers else ""

    def users_of(self, namespace: str, config_map: str) -> list[Names]:
        memories = self._memories.get(namespace, {})
        return [
            names
            for names, memory in memories.items()
            if config_map in memory.config_maps or config_map == drills_name(names.rollout)
        ]

    async def reconcile(
        self, names: Names, wake: Callable[[], None], is_woken: bool
    ) -> timedelta | None:
        """Returns when to look again, or None if the rollout is gone."""
        if not is_woken and (rest := self._rests.get(names)):
            broker = self._brokers.get(rest.tasks.connection)
            if await rest.goes_on(broker, datetime.now(UTC)):
                PASSES.labels("glanced").inc()
                for witness in self._witnesses:
                    witness.confirm(names)
                return rest.glance_every
        self._rests.pop(names, None)
        began, result = time.monotonic(), "failed"
        try:
            delay = await self._pass_over(names, wake)
        except KubeError as error:
            result = "conflict" if error.status == HTTPStatus.CONFLICT else "failed"
            raise
        else:
            result = "done"
            return delay
        finally:
            PASSES.labels(result).inc()
            PASS_DURATION.observe(time.monotonic() - began)

    async def _pass_over(self, names: Names, wake: Callable[[], None]) -> timedelta | None:
        kube = Kube(self._api, names.namespace)
        rollout = await kube.get(ROLLOUTS, names.rollout)
        if rollout and (rollout.get("status") or {}).get("release", {}).get("done"):
            # It may outlive the operator, and must still be deletable then.
            rollout = await _set_finalizer(kube, rollout, present=False)
        elif rollout and not rollout["metadata"].get("deletionTimestamp"):
            rollout = await _set_finalizer(kube, rollout, present=True)
        if not rollout or keys.FINALIZER not in rollout["metadata"].get("finalizers", []):
            await self._forget(names)
            return None

        former = self._memories.get(names.namespace, {}).get(names)
        if former and former.uid != rollout["metadata"]["uid"]:
            await former.close()
        this = self._begin(kube, names, rollout, wake)
        drills = None
        if this.spec.drills:
            drills = stored_run(await kube.get(CONFIG_MAPS, drills_name(names.rollout)))
        now = to_milliseconds(datetime.now(UTC))
        mark = await mark_lanes(this)
        archive = await Archive.open(this)
        observation = await observe(this, archive, now)
        # With no await between asking for a slot and taking it, two passes cannot get the same one.
        world = dataclasses.replace(observation.world, has_slot=this.has_slot())
        planned = plan(this.spec, this.status, world, now)
        self._slots.note(names, planned.status)
        if planned.status.weight:
            self._with_share.add(names)

        if planned.status != this.status:
            if planned.report:
                # A report that cannot be written, as under a quota, must not keep a verdict back.
                with contextlib.suppress(KubeError):
                    await publish_report(this, planned.report)
            rollout = await kube.write_status(rollout, planned.status.to_wire())
        sighting = Sighting(this.spec, planned.status, observation.world, planned.events, drills)
        for witness in self._witnesses:
            witness.see(sighting)
        try:
            if planned.targets.tear_down and await tear_down(this, observation, now):
                if world.deleted_at or (planned.status.release and planned.status.release.done):
                    await _set_finalizer(kube, rollout, present=False)
            else:
                await apply(this, observation, archive, planned.targets)
        finally:
            for event in planned.events:
                await record_event(this, event, now)
        if not planned.status.weight:
            self._with_share.discard(names)
        if rest := Rest.after(this, mark, world, planned, now):
            self._rests[names] = rest
        return planned.targets.look_again_in - (datetime.now(UTC) - now)

    async def _forget(self, names: Names) -> None:
        """Close the route of a rollout that went without its finalizer: nobody reads its lanes."""
        self._slots.forget(names)
        self._with_share.discard(names)
        for witness in self._witnesses:
            witness.forget(names)
        memory = self._memories.get(names.namespace, {}).get(names)
        if memory:
            await memory.close()
        if memory and (broker := self._brokers.get(memory.connection)):
            self._stores.keep_up(broker.jetstream, names, None)
            if await Routes(broker.jetstream).read(names):
                await Routes(broker.jetstream).delete(names)
                logger.warning(
                    "%s went without draining. Any tasks stay in %s.", names, names.lanes_stream
                )
            await memory.claimant.give_up(broker.jetstream, names)
        self._memories.get(names.namespace, {}).pop(names, None)

    def _memory(self, names: Names, rollout: Document) -> Memory:
        uid, memories = rollout["metadata"]["uid"], self._memories.setdefault(names.namespace, {})
        if names not in memories or memories[names].uid != uid:
            connection = rollout["spec"]["tasks"].get("connection", "default")
            memories[names] = Memory(uid, connection)
        return memories[names]

    def _begin(self, kube: Kube, names: Names, rollout: Document, wake: Callable[[], None]) -> Pass:
        uid, spec = rollout["metadata"]["uid"], Spec.model_validate(rollout["spec"])
        return Pass(
            rollout=rollout,
            owner=Owner(names, uid, self._connections.domain_of(spec.tasks.connection)),
            spec=spec,
            status=Status.model_validate(rollout.get("status") or {}),
            kube=kube,
            broker=self._brokers.get(spec.tasks.connection),
            connections=self._connections,
            stores=self._stores,
            lease=self._lease,
            wake=wake,
            has_slot=lambda: self._slots.has_room_for(names),
            memory=self._memory(names, rollout),
        )


async def _set_finalizer(kube: Kube, rollout: Document, *, present: bool) -> Document:
    metadata = rollout["metadata"]
    finalizers = metadata.get("finalizers", [])
    if (keys.FINALIZER in finalizers) == present:
        return rollout
    others = [name for name in finalizers if name != keys.FINALIZER]
    changes = {
        "/metadata/resourceVersion": metadata["resourceVersion"],
        "/metadata/finalizers": [*others, keys.FINALIZER] if present else others,
    }
    return await kube.patch(ROLLOUTS, metadata["name"], changes)
