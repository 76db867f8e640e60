"""Tasks reach the right lane, in the right share, and the user's objects stay as they are."""

import asyncio
import math

import pytest

from agentrollout import Result
from nats_fixtures import on_both_deliveries, on_every_release
from nats_rig import NAMES, SUBJECT, seconds
from rollout_router.share import falls_in_share
from waiting import eventually

TASKS = 2000


def assert_a_tenth(chosen, total):
    # Six standard deviations: by chance, once in a hundred million runs.
    assert abs(chosen - total / 10) < 6 * math.sqrt(total * 0.1 * 0.9)


async def tally_of(rig, tasks):
    async def complete():
        routed = (await rig.read_results(with_records=False)).routed
        return routed and routed.stable + routed.canary >= tasks and routed

    return await eventually(complete)


def test_the_share_is_even_over_periodic_keys_and_keeps_its_keys_as_it_rises():
    keys = [f"TASKS:{n}".encode() for n in range(50_000)]

    def share(weight, salt="salt"):
        return {key for key in keys if falls_in_share(salt, key, weight)}

    tenth = share(10)
    for phase in range(10):
        assert_a_tenth(len(tenth.intersection(keys[phase::10])), 5000)
    assert set() == share(0) < tenth < share(25) < share(100) == set(keys)
    assert_a_tenth(len(tenth & share(10, "another attempt")), len(tenth))


@on_every_release
@pytest.mark.parametrize("retention", ["limits", "interest", "workqueue"])
@on_both_deliveries
async def test_every_kind_of_stream_is_served_and_left_unchanged(rig, retention):
    async def configuration():
        stream, consumer = await rig.jetstream.call("STREAM.INFO.TASKS"), await rig.origin_info()
        return stream["config"], stream["state"]["consumer_count"], consumer["config"]

    await rig.create_stream(subjects=["tasks.>"], retention=retention)
    await rig.create_consumer(filter_subject="tasks.acme.>", max_deliver=3)
    before = await configuration()
    await rig.adopt()
    await rig.route(50)
    ids = await rig.produce(100)
    await rig.produce(5, subject="tasks.other.new")
    stable, canary = rig.start_agent("stable"), rig.start_agent("canary")
    rig.start_router()
    await rig.drained()

    assert sorted(stable.ids + canary.ids) == sorted(ids)
    assert stable.ids
    assert canary.ids
    assert {task.subject for task in stable.tasks + canary.tasks} == {SUBJECT}
    assert await configuration() == before


@pytest.mark.parametrize(
    ("workers", "routers", "burst"), [(1, 1, TASKS), (9, 1, TASKS), (1, 1, 1), (9, 2, 200)]
)
async def test_the_share_does_not_depend_on_workers_routers_or_bursts(rig, workers, routers, burst):
    await rig.set_up()
    await rig.route(10, pods=workers)
    stable = [rig.start_agent("stable") for _ in range(workers)]
    canary = rig.start_agent("canary", concurrency=4)
    for _ in range(routers):
        rig.start_router()
    await rig.routers_wait(routers)
    ids = []
    while len(ids) < TASKS:
        ids += await rig.produce(burst)
    await rig.drained()

    assert sorted(canary.ids + [n for agent in stable for n in agent.ids]) == sorted(ids)
    assert_a_tenth(len(canary.ids), TASKS)
    tally = await tally_of(rig, TASKS)
    assert (tally.stable, tally.canary) == (TASKS - len(canary.ids), len(canary.ids))


async def test_a_canary_that_fails_at_once_gets_only_its_share_and_stable_finishes_it(rig):
    async def fail(_):
        return Result(outcome="errored")

    await rig.set_up()
    await rig.route(10)
    stable, canary = rig.start_agent("stable"), rig.start_agent("canary", fail, concurrency=16)
    rig.start_router()
    ids = await rig.produce(TASKS)
    await rig.drained()

    tried = set(canary.ids)
    assert_a_tenth(len(tried), TASKS)
    assert sorted(stable.ids) == sorted(ids)
    assert {task.id for task in stable.tasks if task.moved} == tried
    reported = (await rig.read_results()).reported
    assert (reported.stable.tasks, reported.canary.tasks) == (TASKS - len(tried), len(tried))


@on_both_deliveries
async def test_a_full_canary_lane_spills_and_does_not_stall_stable(rig):
    # The canary's lane may take its part of a burst, and this bounds what is pushed in one.
    await rig.set_up(max_ack_pending=100)
    await rig.route(50)
    stable = rig.start_agent("stable")
    rig.start_router()
    await rig.produce(TASKS)
    await rig.routed()
    await rig.lane_empties("stable")

    stuck = await rig.lanes.stored("canary")
    assert 0 < stuck < TASKS / 4
    assert len(stable.ids) == TASKS - stuck
    tally = await tally_of(rig, TASKS)
    assert tally.canary == stuck
    assert tally.withheld > TASKS / 8


async def test_a_backlog_stays_in_the_users_stream(rig):
    await rig.set_up()
    await rig.route(pods=10)
    await rig.produce(500)
    looks = await rig.client.subscribe(f"$JS.API.CONSUMER.INFO.{NAMES.lanes_stream}.stable")
    rig.start_router()
    await eventually(lambda: looks.delivered > 6, what="the router to look for room many times")

    # Room for 20. A look that comes before the lane's consumer has heard of them finds it again.
    delivered = (await rig.origin_info())["delivered"]["consumer_seq"]
    assert 20 <= await rig.lanes.stored() == delivered <= 3 * 20


@on_both_deliveries
async def test_at_zero_pods_every_task_stays_in_the_users_stream(rig):
    await rig.set_up()
    await rig.route()
    rig.start_router()
    await rig.routers_wait(1)
    await rig.route(10, pods=0)
    await rig.routers_wait(0)
    ids = await rig.produce(50)
    heartbeats = await rig.client.subscribe(NAMES.tally_subject)
    await heartbeats.next_msg(30)
    await rig.origin_shows(num_pending=50)

    await rig.route()
    stable = rig.start_agent("stable")
    await rig.drained()
    assert stable.ids == ids


@on_every_release
async def test_the_origins_limits_on_a_pull_are_kept(rig):
    await rig.set_up(max_batch=3, max_expires=seconds(0.2), max_bytes=100_000)
    await rig.route()
    stable = rig.start_agent("stable")
    rig.start_router()
    ids = await rig.produce(50)
    await rig.drained()
    assert stable.ids == ids


@on_both_deliveries
async def test_a_deleted_route_is_no_longer_served(rig):
    await rig.set_up()
    await rig.route()
    rig.start_router()
    await rig.routers_wait(1)
    await rig.routes.delete(NAMES)
    await rig.routers_wait(0)
    await rig.produce(3)
    await rig.origin_shows(num_pending=3)


async def test_an_unreadable_route_changes_nothing(rig):
    await rig.set_up()
    await rig.route()
    stable = rig.start_agent("stable")
    rig.start_router()
    await rig.routers_wait(1)
    await asyncio.gather(
        rig.jetstream.request("$KV.agentrollout_routes.acme.support", b'{"format": 2}'),
        rig.jetstream.request("$KV.agentrollout_routes.NOT_A_NAME", b"{}"),
    )
    ids = await rig.produce(100)
    await rig.drained()
    assert stable.ids == ids
