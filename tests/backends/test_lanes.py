"""Making, watching and deleting a rollout's streams."""

import asyncio
import contextlib
import dataclasses

import pytest

from agentrollout.pulling import Puller
from nats_fixtures import on_every_release
from nats_rig import NAMES, seconds
from rollout_backends.binding import PullListener
from rollout_backends.errors import BackendError
from rollout_backends.jetstream import JetStream
from rollout_backends.lanes import Lanes
from waiting import eventually

PULL = f"$JS.API.CONSUMER.MSG.NEXT.{NAMES.lanes_stream}"


async def config_of(rig, track):
    return (await rig.jetstream.call(f"CONSUMER.INFO.{NAMES.lanes_stream}.{track}"))["config"]


class Watched(JetStream):
    """Notes every call, and runs `before_update` ahead of each change to a stream."""

    def __init__(self, client, before_update=None):
        super().__init__(client)
        self.operations = []
        self._before_update = before_update

    async def call(self, operation, body=None):
        self.operations.append(operation)
        if self._before_update and operation.startswith("STREAM.UPDATE"):
            before_update, self._before_update = self._before_update, None
            await before_update()
        return await super().call(operation, body)


@on_every_release
@pytest.mark.parametrize(
    ("max_deliver", "steps", "on_canary"), [(-1, 0, 5), (2, 1, 2), (10, 8, 5), (10, 2, 5)]
)
async def test_lanes_take_the_origins_policy_and_are_then_left_alone(
    rig, max_deliver, steps, on_canary
):
    backoff = [seconds(n + 1) for n in range(steps)]
    await rig.set_up(max_deliver=max_deliver, backoff=backoff, max_ack_pending=40)
    stable, canary = await config_of(rig, "stable"), await config_of(rig, "canary")
    assert (stable["max_deliver"], stable.get("backoff", [])) == (max_deliver, backoff)
    assert (canary["max_deliver"], canary.get("backoff", [])) == (on_canary, backoff[:4])
    assert stable["max_ack_pending"] == canary["max_ack_pending"] == 40

    watched = Watched(rig.client)
    await Lanes(watched, NAMES).ensure(rig.origin)
    assert {operation.split(".")[1] for operation in watched.operations} == {"INFO"}


@on_every_release
@pytest.mark.parametrize(
    "change",
    [
        {"ack_wait": seconds(90), "max_ack_pending": 7},
        {"max_deliver": 3},
        {"max_deliver": 4, "ack_wait": seconds(2), "backoff": (seconds(2), seconds(4))},
    ],
    ids=["ack_wait", "max_deliver", "backoff"],
)
async def test_lanes_follow_a_change_of_policy_and_back_and_keep_their_tasks(rig, change):
    await rig.set_up()
    await rig.fill_lane("stable", 3)
    before = await config_of(rig, "stable")
    await rig.lanes.ensure(dataclasses.replace(rig.origin, **change))
    config = await config_of(rig, "stable")
    for name, value in change.items():
        assert config[name] == (list(value) if name == "backoff" else value)
    await rig.lanes.ensure(rig.origin)
    assert await config_of(rig, "stable") == before
    await rig.lane_shows("stable", queued=3)


async def test_a_limit_that_an_administrator_set_is_kept(rig):
    await rig.set_up()
    await rig.jetstream.ensure_stream({"name": NAMES.dead_stream, "max_bytes": 10**6})
    await rig.lanes.ensure(rig.origin)
    dead = await rig.jetstream.call(f"STREAM.INFO.{NAMES.dead_stream}")
    assert dead["config"]["max_bytes"] == 10**6


@on_every_release
async def test_only_empty_streams_are_deleted(rig):
    await rig.set_up()
    await rig.produce(1, subject=NAMES.dead_subject("x"))
    await rig.fill_lane("canary", 1)
    everything = await rig.streams()
    assert not await rig.lanes.delete_if_empty()
    assert await rig.streams() == everything

    await rig.jetstream.call(f"STREAM.PURGE.{NAMES.lanes_stream}")
    assert await rig.lanes.delete_if_empty()
    assert await rig.streams() == {"TASKS", NAMES.dead_stream}
    await rig.jetstream.call(f"STREAM.PURGE.{NAMES.dead_stream}")
    assert await rig.lanes.delete_if_empty()
    assert await rig.streams() == {"TASKS"}


@on_every_release
async def test_a_task_that_arrives_during_a_deletion_keeps_the_lanes_open(rig):
    await rig.set_up()
    watched = Watched(rig.client, lambda: rig.fill_lane("canary", 1))
    assert not await Lanes(watched, NAMES).delete_if_empty()
    await rig.fill_lane("stable", 1)
    assert await rig.lanes.stored() == 2


async def test_a_deletion_that_races_with_a_router_takes_no_stored_task(rig, monkeypatch):
    monkeypatch.setattr("rollout_backends.jetstream.TIMEOUT_SECONDS", 2)

    async def store_after(round_trips):
        for _ in range(round_trips):
            await rig.client.flush()
        # A stream that is being deleted may not answer at all.
        with contextlib.suppress(BackendError):
            await rig.fill_lane("stable", 1)
            return 1
        return 0

    for round_trips in range(12):
        await rig.wipe()
        await rig.set_up()
        stored, _ = await asyncio.gather(store_after(round_trips), rig.lanes.delete_if_empty())
        assert await rig.lanes.stored() == stored


@on_every_release
async def test_the_listener_hears_a_worker_that_never_waits(rig):
    await rig.set_up()
    listener = PullListener(rig.client)
    assert not await listener.heard(NAMES, "stable", "old")
    assert not await listener.heard(NAMES, "canary", "new")
    await rig.client.request(f"{PULL}.canary", b'{"batch": 1, "no_wait": true}', 5)

    assert (await rig.lanes.read("canary")).waiting_pulls == 0
    assert await listener.heard(NAMES, "canary", "new")
    assert not await listener.heard(NAMES, "stable", "old")
    assert not await listener.heard(NAMES, "canary", "newer")


async def test_the_listener_hears_a_busy_worker_and_takes_nothing_from_it(rig):
    await rig.set_up()
    await rig.fill_lane("stable", 1)
    listener = PullListener(rig.client)
    assert not await listener.heard(NAMES, "stable", "old")
    puller = Puller(rig.client, NAMES.lanes_stream, "stable")
    [task] = await eventually(lambda: puller.take(1, 5))

    assert task.data == b"{}"
    await rig.lane_shows("stable", in_hand=1, waiting_pulls=0)
    await eventually(lambda: listener.heard(NAMES, "stable", "old"))
    await listener.forget(NAMES, "stable")
    assert not await listener.heard(NAMES, "stable", "old")
