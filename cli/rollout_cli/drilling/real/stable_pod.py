"""`pod-kill` on a pod of production. It sends production no task, and only watches."""

import asyncio
import contextlib
import dataclasses
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime

from agentrollout.contract import ResultRecord
from rollout_api import keys
from rollout_backends.jetstream import NANOSECONDS, JetStream
from rollout_backends.lanes import Lane, Lanes
from rollout_backends.names import Names
from rollout_backends.stream_reading import read_stream
from rollout_cli.cluster.api_server import Document
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.drilling.patience import patiently
from rollout_cli.drilling.real import guards
from rollout_cli.drilling.real.orphans import Orphans
from rollout_cli.drilling.real.real_pods import POLL_SECONDS, without
from rollout_evals.chaos.copies import NotRunError
from rollout_evals.chaos.drills.findings import Finding
from rollout_evals.chaos.drills.observed import Observed
from rollout_evals.chaos.drills.stage import START_SECONDS, Stage

DRILL = "pod-kill"

# Those before the kill tell a task that had errored from one that lost its pod.
_EARLIER_RECORDS = 5000
_RECORD_LAG_SECONDS = 1.0


class StablePodKill:
    fault = "A REAL stable pod is killed in mid-task"
    passes = "its tasks are reassigned within {reassignment}"
    _jetstream: JetStream

    def __init__(self, rollouts: Rollouts, names: Names) -> None:
        self._rollouts, self._names = rollouts, names
        self._pod = ""
        self._orphans: Orphans | None = None
        self._is_settled = False

    async def steps(self, stage: Stage) -> None:
        self._jetstream, origin, limits = stage.jetstream, stage.setup.origin, stage.setup.limits
        await self._choose(stage)
        if not await self._lane_until(lambda lane: lane.in_hand > 0, stage.patience):
            raise NotRunError("Stable had no task in hand, so no pod was killed.")
        victim = await self._choose(stage)  # again, since that may have taken minutes
        self._pod = victim["metadata"]["name"]
        results = await self._jetstream.call(f"STREAM.INFO.{self._names.results_stream}")
        # Records bear the server's time, which NATS 2.9 does not tell.
        now = datetime.fromisoformat(results["ts"]) if "ts" in results else datetime.now(UTC)
        self._orphans = Orphans(killed_at=now.timestamp())
        redelivery = max((origin.ack_wait, *origin.backoff)) / NANOSECONDS
        waiting = redelivery + (stage.setup.tasks.timeout + limits.reassignment).total_seconds()
        async with without(self._rollouts.api, victim, self._pods, 0, START_SECONDS):
            last = (await self._lane()).delivered_sequence
            self._is_settled = await self._lane_until(
                lambda lane: lane.settled_sequence >= last, waiting
            )
            await asyncio.sleep(_RECORD_LAG_SECONDS)
            await self._read(self._orphans, results["state"]["last_seq"] - _EARLIER_RECORDS)

    def judge(self, seen: Observed) -> Finding:
        assert self._orphans
        finding = self._orphans.judge(seen, is_settled=self._is_settled)
        return dataclasses.replace(finding, message=f"Killed {self._pod}. {finding.message}")

    async def _choose(self, stage: Stage) -> Document:
        rollout = await patiently(lambda: self._rollouts.get(self._names.rollout))
        pods = await self._pods()
        refusal = guards.why_not_allowed(rollout, DRILL)
        if why := refusal or guards.why_spare_stable(rollout, pods, stage.setup.origin):
            raise NotRunError(f"No pod was killed. {why}")
        return random.choice(pods)

    async def _pods(self) -> list[Document]:
        path = f"/api/v1/namespaces/{self._names.namespace}/pods"
        labels = f"{keys.LABEL_ROLLOUT}={self._names.rollout},{keys.LABEL_TRACK}=stable"
        # An evicted pod stays listed for days.
        query = {"labelSelector": labels, "fieldSelector": "status.phase!=Failed"}
        found = await patiently(lambda: self._rollouts.api.call("GET", path, query=query))
        return found["items"] or []

    async def _lane(self) -> Lane:
        if lane := await Lanes(self._jetstream, self._names).read("stable"):
            return lane
        raise NotRunError("Stable's lane does not exist.")

    async def _lane_until(self, condition: Callable[[Lane], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition(await self._lane()):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(POLL_SECONDS)
        return True

    async def _read(self, orphans: Orphans, after: int) -> None:
        stream, subject = self._names.results_stream, self._names.results_subject("stable", "*")
        reading = read_stream(self._jetstream, stream, max(0, after), subject)
        async with contextlib.aclosing(reading) as messages:
            async for message in messages:
                with contextlib.suppress(ValueError):
                    record = ResultRecord.model_validate_json(message.data)
                    orphans.note(record, message.metadata.timestamp.timestamp())
