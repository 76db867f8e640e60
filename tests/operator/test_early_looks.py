"""A canary that fails outright is looked at between two intervals, and no other is."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from nats_fixtures import delivery, on_every_release, release, rig, shared_servers
from nats_rig import NAMES
from rollout_backends import alarm
from rollout_backends.results import Results, Tally
from rollout_operator.edge.brokers import Broker
from rollout_operator.edge.looking import to_milliseconds, with_look
from rollout_operator.edge.passes import Memory
from rollout_operator.planning.lifecycle import plan
from simulated_rollout import Rollout
from waiting import eventually

__all__ = ["delivery", "release", "rig", "shared_servers"]


class Canary:
    """A simulated rollout whose looks are real, and never due."""

    def __init__(self, rig, **analysis):
        self.rig, self.wakes, self.tasks = rig, 0, 0
        self.simulation = simulation = Rollout(canary={"analysis": {"interval": "10m"} | analysis})
        simulation.now = to_milliseconds(datetime.now(UTC)) - timedelta(minutes=5)
        simulation.start_canary()
        simulation.stable_lane.deliveries = simulation.canary_lane.deliveries = 10_000
        self.this = SimpleNamespace(
            spec=simulation.spec,
            status=simulation.status,
            owner=SimpleNamespace(names=NAMES),
            broker=Broker(rig.jetstream.client),
            memory=Memory("uid", "default"),
            wake=self._wake,
        )

    def _wake(self):
        self.wakes += 1

    async def observe(self):
        self.now = to_milliseconds(datetime.now(UTC)) + timedelta(milliseconds=1)
        return await with_look(self.this, self.simulation._observe(), self.now)

    async def report(self, track, outcome, count, **fields):
        subject = NAMES.results_subject(track, {"stable": "v1", "canary": "v2"}[track])
        tally = Tally(attempt=1, **{track: count}).model_dump_json().encode()
        await self.rig.jetstream.request(NAMES.tally_subject, tally)
        for _ in range(count):
            self.tasks += 1
            record = {"task_id": self.tasks, "outcome": outcome} | fields
            await self.rig.jetstream.request(subject, json.dumps(record).encode())


@pytest.fixture
async def canary(rig):
    await rig.set_up()
    ours = Canary(rig)
    assert (await ours.observe()).look is None
    return ours


@on_every_release
async def test_a_canary_that_fails_every_task_is_rolled_back_before_a_look_is_due(canary):
    await canary.report("stable", "completed", 45)
    await canary.report("canary", "errored", 5)
    await eventually(lambda: canary.wakes)

    world = await canary.observe()
    status = plan(canary.this.spec, canary.this.status, world, canary.now).status
    assert (status.phase, status.weight) == ("RolledBack", 0)

    canary.this.status = status
    await canary.observe()
    assert canary.this.memory.alarm is None


async def test_an_outage_of_both_tracks_makes_few_passes_and_no_evidence(rig, monkeypatch):
    monkeypatch.setattr(alarm, "PAUSES", (0, 0, 0))
    canary = Canary(rig)
    await rig.set_up()
    await canary.observe()
    await canary.report("stable", "errored", 200)
    await canary.report("canary", "errored", 200)
    _, listening = canary.this.memory.alarm
    await eventually(lambda: canary.wakes >= 3 and listening._heard >= alarm.MAX_RECORDS)

    assert (await canary.observe()).look is None
    assert (canary.wakes, listening._heard) == (3, alarm.MAX_RECORDS)


async def test_a_canary_that_mostly_works_costs_no_pass_and_no_reading(canary, monkeypatch):
    monkeypatch.delattr(Results, "read")
    await canary.report("canary", "errored", 2)
    await canary.report("canary", "errored", 9, delivery=2)
    await canary.report("canary", "no outcome", 9)
    await canary.report("canary", "completed", 20)
    await canary.report("canary", "failed", 10)
    await eventually(lambda: canary.this.memory.alarm[1]._heard == 50)

    assert ((await canary.observe()).look, canary.wakes) == (None, 0)


async def test_threshold_waits_for_its_soak_and_has_no_alarm(rig):
    canary = Canary(rig, method="Threshold")
    await canary.observe()
    assert canary.this.memory.alarm is None
