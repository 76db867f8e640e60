"""`nats-node-loss` by deleting a real NATS pod: the one that feeds the copy its tasks."""

import asyncio
import contextlib
import dataclasses
import time
from functools import partial

from rollout_backends.errors import UnavailableError
from rollout_backends.jetstream import NANOSECONDS, JetStream
from rollout_backends.names import Names
from rollout_backends.routes import ROUTES_STREAM
from rollout_cli.cluster.api_server import ApiServer, Document
from rollout_cli.drilling.patience import patiently
from rollout_cli.drilling.real import guards
from rollout_cli.drilling.real.real_pods import POLL_SECONDS, without
from rollout_evals.chaos.copies import NotRunError
from rollout_evals.chaos.drills.findings import Finding
from rollout_evals.chaos.drills.observed import Observed
from rollout_evals.chaos.drills.outcomes import loses_no_task
from rollout_evals.chaos.drills.stage import START_SECONDS, Stage

DRILL = "nats-node-loss"

# Not 0, which would start its successor while it may still run, and on the same store.
_GRACE_SECONDS = 1
_ELECTION_SECONDS = 60


class NatsPodLoss:
    fault = "A REAL NATS pod is deleted"
    passes = "the copy goes on, and no task is lost"
    _jetstream: JetStream

    def __init__(self, api: ApiServer, names: Names, path: str) -> None:
        """`path` is the StatefulSet's."""
        self._api, self._names, self._path = api, names, path
        self._pod = ""

    async def steps(self, stage: Stage) -> None:
        self._jetstream = stage.jetstream
        stateful_set = await patiently(lambda: self._api.call("GET", self._path))
        listed = partial(self._pods, stateful_set)
        pods = await listed()
        if why := (
            guards.why_not_allowed(stateful_set, DRILL)
            or guards.why_spare_nodes(stateful_set, pods)
            or guards.why_unreplicated(await self._production(stage))
        ):
            raise NotRunError(f"No pod was deleted. {why}")
        leader = await self._leader()
        victim = pod_of(leader, pods)
        self._pod = victim["metadata"]["name"]
        redelivery = stage.setup.origin.ack_wait / NANOSECONDS  # An ack may have been lost.
        await stage.send()
        async with without(self._api, victim, listed, _GRACE_SECONDS, START_SECONDS):
            if await self._leader() == leader:
                raise NotRunError(f"{leader} still feeds the copy. Is that the right StatefulSet?")
            await stage.send()
            await stage.finish(redelivery)

    def judge(self, seen: Observed) -> Finding:
        finding = loses_no_task(seen)
        return dataclasses.replace(finding, message=f"Deleted {self._pod}. {finding.message}")

    async def _pods(self, stateful_set: Document) -> list[Document]:
        """By name, because the right to list cannot be limited to them."""
        metadata, spec = stateful_set["metadata"], stateful_set["spec"]
        stem = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        first = spec.get("ordinals", {}).get("start", 0)
        paths = [f"{stem}-{first + n}" for n in range(spec["replicas"])]
        found = filter(None, await patiently(lambda: list(map(self._api.find, paths))))
        return [pod for pod in found if _is_owned_by(pod, metadata["uid"])]

    async def _production(self, stage: Stage) -> dict[str, Document | None]:
        origin, find = stage.setup.origin, self._jetstream.find
        streams = (origin.stream, self._names.lanes_stream, ROUTES_STREAM)
        infos = {f"Stream {name}": await find(f"STREAM.INFO.{name}") for name in streams}
        consumer = await find(f"CONSUMER.INFO.{origin.stream}.{origin.consumer}")
        return infos | {f"Consumer {origin.consumer}": consumer}

    async def _leader(self) -> str:
        """The server that leads the copy's consumer, once that and its stream both have one."""
        stream, deadline = self._names.stream_of("drill"), time.monotonic() + _ELECTION_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(UnavailableError, KeyError):
                of_stream = await self._jetstream.call(f"STREAM.INFO.{stream}")
                of_consumer = await self._jetstream.call(f"CONSUMER.INFO.{stream}.drill")
                if of_stream["cluster"]["leader"] and (leader := of_consumer["cluster"]["leader"]):
                    return str(leader)
            await asyncio.sleep(POLL_SECONDS)
        raise NotRunError(f"NATS had no leader for {_ELECTION_SECONDS} s.")


def _is_owned_by(pod: Document, uid: str) -> bool:
    return any(owner["uid"] == uid for owner in pod["metadata"].get("ownerReferences", ()))


def pod_of(server: str, pods: list[Document]) -> Document:
    """NATS's chart names a server after its pod, with an optional prefix."""
    for pod in pods:
        if server.endswith(pod["metadata"]["name"]):
            return pod
    raise NotRunError(
        f"No pod was deleted. The copy is fed by the NATS server {server}, and no pod of the "
        "StatefulSet has that name. Name the right one, and set server_name to the pod's name."
    )
