"""Tasks that a lane will not finish go on: from the canary to stable, then to the dead letters."""

import asyncio
import dataclasses

import pytest

from agentrollout import Result
from agentrollout.pulling import Puller
from nats_fixtures import on_both_deliveries, on_every_release
from nats_rig import NAMES, SUBJECT, seconds
from rollout_backends.lanes import Lanes
from rollout_router import reclaiming, sweeping
from waiting import eventually


async def fail(_):
    return Result(outcome="errored")


@pytest.fixture
def frequent_sweeps(monkeypatch):
    monkeypatch.setattr(sweeping, "_SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(sweeping, "_SECOND_LOOK_SECONDS", 0.3)


async def queue_on_canary(rig, count, **route):
    await rig.route(100, canary_pods=count, **route)
    stop_router = rig.start_router()
    ids = await rig.produce(count)
    await rig.routed()
    assert await rig.lanes.stored("canary") == count
    return ids, stop_router


async def take_one(rig, track):
    puller = Puller(rig.client, NAMES.lanes_stream, track)
    [message] = await eventually(lambda: puller.take(1, 5))
    return message


@on_both_deliveries
async def test_a_lapsed_lease_sends_all_to_stable_and_empties_the_canarys_lane(rig):
    await rig.set_up()
    queued, _ = await queue_on_canary(rig, 20)
    stable = rig.start_agent("stable")
    await rig.route(100, lease=0.3)
    await rig.drained()
    later = await rig.produce(20)
    await rig.drained()

    assert [task.id for task in stable.tasks if task.moved] == queued
    assert [task.id for task in stable.tasks if not task.moved] == later


async def test_a_router_that_starts_after_the_lease_ended_gives_the_canary_nothing(rig):
    await rig.set_up()
    await rig.route(100, lease=0.001)
    ids = await rig.produce(20)
    stable = rig.start_agent("stable")
    rig.start_router()
    await rig.drained()
    assert [task.id for task in stable.tasks if not task.moved] == ids


@on_every_release
@on_both_deliveries
async def test_a_rollback_moves_queued_tasks_and_lets_those_in_hand_finish(rig):
    finish = asyncio.Event()

    async def slow(_):
        await finish.wait()

    await rig.set_up(max_ack_pending=2)
    ids, _ = await queue_on_canary(rig, 30)
    stable, canary = rig.start_agent("stable"), rig.start_agent("canary", slow, concurrency=2)
    try:
        await rig.lane_shows("canary", in_hand=2)
        await rig.route(0)
        await rig.lanes.ensure(rig.origin, draining_canary=True)
        await eventually(lambda: len(stable.ids) == 28)
    finally:
        finish.set()
    await rig.drained()
    assert (canary.ids, stable.ids) == (ids[:2], ids[2:])


async def test_a_task_that_the_canarys_consumer_has_not_heard_of_waits_for_no_sweep(
    rig, monkeypatch
):
    read, looks = Lanes.read, []

    async def read_late(lanes, track):
        lane = await read(lanes, track)
        looks.append(track)
        return dataclasses.replace(lane, queued=0) if looks.count("canary") < 4 else lane

    monkeypatch.setattr(sweeping, "_SWEEP_SECONDS", 3600)
    await rig.set_up()
    await rig.fill_lane("canary", 1)
    await rig.route()
    monkeypatch.setattr(Lanes, "read", read_late)
    rig.start_router()
    await rig.lane_empties("canary")
    assert await rig.lanes.stored("stable") == 1


async def test_no_task_is_reclaimed_once_the_share_is_back(rig, monkeypatch):
    monkeypatch.setattr(reclaiming, "_RECLAIM_SECONDS", 60)
    await rig.set_up()
    await queue_on_canary(rig, 1)
    await take_one(rig, "canary")
    await rig.route(0)
    await rig.lane_shows("canary", waiting_pulls=1)

    await rig.route(100, canary_pods=10)
    await rig.lane_shows("canary", waiting_pulls=0)
    await rig.produce(10)
    await rig.routed()
    assert (await rig.lanes.read("canary")).deliveries == 1
    assert await rig.lanes.stored("canary") == 11


@on_every_release
async def test_what_dead_canary_pods_held_is_freed_without_an_ack_wait(rig):
    await rig.set_up(ack_wait=seconds(3600))
    ids, _ = await queue_on_canary(rig, 3)
    await take_one(rig, "canary")
    stable = rig.start_agent("stable")
    await rig.lanes.forget_deliveries("canary")
    await rig.lanes.ensure(rig.origin, draining_canary=True)
    await rig.route(0)
    await rig.drained()
    assert sorted(stable.ids) == ids


@on_every_release
@on_both_deliveries
async def test_a_task_that_fails_everywhere_ends_in_the_dead_letters(rig):
    await rig.set_up(max_deliver=7)
    await rig.route(100)
    stable, canary = rig.start_agent("stable", fail), rig.start_agent("canary", fail)
    rig.start_router()
    rig.start_router()
    await rig.produce(1, b"poison")
    await rig.drained()

    assert [(t.delivery, t.moved) for t in canary.tasks] == [(n, False) for n in range(1, 6)]
    assert [(t.delivery, t.moved) for t in stable.tasks] == [(n, True) for n in range(1, 8)]
    [dead] = await rig.messages(NAMES.dead_stream)
    assert (dead.subject, dead.data) == (f"agentrollout.acme.support.dead.{SUBJECT}", b"poison")
    assert b"Agentrollout-Task-Id: TASKS:1" in dead.headers


@on_every_release
@pytest.mark.usefixtures("frequent_sweeps")
@on_both_deliveries
async def test_exhausted_tasks_move_though_no_router_heard_of_them(rig):
    await rig.set_up(max_deliver=2)
    await rig.fill_lane("stable", 2)
    await rig.fill_lane("canary", 3)
    agents = [rig.start_agent(track, fail) for track in ("stable", "canary")]
    await rig.lane_shows("stable", deliveries=4, work=0)
    await rig.lane_shows("canary", deliveries=6, work=0)
    await agents[0].stop()

    stable = rig.start_agent("stable")
    await rig.route(10)
    rig.start_router()
    await rig.drained()
    assert [task.moved for task in stable.tasks] == [True] * 3
    assert await rig.lanes.dead_letters() == 2


@on_every_release
@pytest.mark.usefixtures("frequent_sweeps")
async def test_an_unheard_exhausted_task_moves_from_a_lane_that_is_never_idle(rig):
    await rig.set_up(max_deliver=2)
    await rig.fill_lane("stable", 2)
    first = await take_one(rig, "stable")
    await take_one(rig, "stable")
    await first.nak()
    await (await take_one(rig, "stable")).nak()
    await Puller(rig.client, NAMES.lanes_stream, "stable").take(1, 0.1)
    await rig.lane_shows("stable", in_hand=1)

    await rig.route(patience_seconds=0.3)
    rig.start_router()
    await eventually(rig.lanes.dead_letters)
    await (await rig.client.subscribe("$JS.API.STREAM.INFO.*")).next_msg(30)
    assert await rig.lanes.dead_letters() == await rig.lanes.stored() == 1


@pytest.mark.usefixtures("frequent_sweeps")
async def test_a_task_with_unlimited_deliveries_is_never_a_dead_letter(rig):
    await rig.set_up()
    await rig.fill_lane("stable", 1)
    await take_one(rig, "stable")
    await rig.route(patience_seconds=0)
    stable = rig.start_agent("stable")
    rig.start_router()
    await rig.produce(3000)
    await eventually(lambda: len(stable.ids) == 3000, 60)
    assert await rig.lanes.dead_letters() == 0


async def test_dead_letters_that_cannot_be_stored_wait_and_hold_up_no_other_move(rig):
    await rig.set_up(max_deliver=2)
    await rig.jetstream.call(f"STREAM.DELETE.{NAMES.dead_stream}")
    await rig.route(100)
    rig.start_router()
    await rig.routers_wait(1)

    async def fail_unless_moved(task):
        return None if task.moved else await fail(task)

    stable = rig.start_agent("stable", fail_unless_moved)
    await rig.fill_lane("stable", 1)
    await rig.lane_shows("stable", deliveries=2, work=0)
    rig.start_agent("canary", fail)
    [moved] = await rig.produce(1)
    await eventually(lambda: moved in stable.ids)

    await rig.lanes.ensure(rig.origin)
    await rig.drained()
    assert await rig.lanes.dead_letters() == 1


async def test_a_replayed_task_is_moved_again_while_its_first_move_is_remembered(rig):
    async def is_stored():
        subject = NAMES.lane_subject("canary", SUBJECT)
        answer = await rig.client.request(subject, b"", 5, headers={"Nats-Msg-Id": "same"})
        return b"duplicate" not in answer.data

    await rig.set_up()
    lanes = await rig.jetstream.call(f"STREAM.INFO.{NAMES.lanes_stream}")
    await rig.jetstream.ensure_stream(lanes["config"] | {"duplicate_window": seconds(1)})
    await eventually(is_stored)
    # Half a window passes, so that the task's id is forgotten well before its move's.
    await Puller(rig.client, "TASKS", "support").take(1, 0.5)
    stable = rig.start_agent("stable")
    await rig.route()
    rig.start_router()
    await eventually(is_stored)
    await rig.route()
    await rig.drained()
    assert len(stable.tasks) == 2
