"""No task is lost, whatever is killed or deleted."""

import asyncio
import os
import signal
import sys

import pytest

from nats_fixtures import on_both_deliveries, on_every_release
from nats_relay import Relay
from nats_rig import NAMES, seconds
from rollout_backends.routes import ROUTES_STREAM
from rollout_sandbox.environment import private_environment
from rollout_sandbox.processes import Process
from waiting import eventually


@pytest.fixture
def router_processes(tmp_path):
    started = []

    def start(url):
        argv = [sys.executable, "-m", "rollout_cli", "router", "--nats-url", url]
        log = tmp_path / f"router-{len(started)}.log"
        started.append(Process("router", argv, log, private_environment(tmp_path)))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()


async def lanes_ever_stored(rig):
    return (await rig.jetstream.call(f"STREAM.INFO.{NAMES.lanes_stream}"))["state"]["last_seq"]


async def has_stored(rig, goal):
    async def reached():
        return await lanes_ever_stored(rig) >= goal

    await eventually(reached, 60, f"{goal} tasks to have been stored")


async def stores_more(rig, tasks):
    await has_stored(rig, await lanes_ever_stored(rig) + tasks)


async def refuse_publishes(rig):
    await rig.jetstream.ensure_stream({"name": NAMES.lanes_stream, "max_msg_size": 1})


@on_both_deliveries
async def test_killed_routers_lose_nothing_and_store_nothing_twice(rig, router_processes):
    total = 30_000
    await rig.set_up(ack_wait=seconds(1))
    await rig.produce(total)
    # So many pods that the routers never wait, and every kill finds tasks in hand.
    await rig.route(10, pods=2000, canary_pods=2000)

    async def empty_lanes():
        while True:
            await rig.jetstream.call(f"STREAM.PURGE.{NAMES.lanes_stream}")
            await stores_more(rig, 1)

    emptying = asyncio.create_task(empty_lanes())
    try:
        for _ in range(3):
            # One at a time: with two, one that stalls past the ack wait may store a task again.
            router = router_processes(rig.url)
            await stores_more(rig, 1000)
            router.kill()
        router_processes(rig.url)
        await rig.routed()
        # What a push consumer gave up on at a kill comes after the rest.
        await has_stored(rig, total)
    finally:
        emptying.cancel()

    assert (await rig.origin_info())["delivered"]["consumer_seq"] > total, "no kill hit a task"
    assert await lanes_ever_stored(rig) == total


@on_both_deliveries
async def test_sigterm_leaves_no_task_waiting_for_its_ack_wait(rig, router_processes):
    await rig.set_up(ack_wait=seconds(3600))
    await rig.produce(4000)
    await rig.route(pods=2000)
    router = router_processes(rig.url)
    await stores_more(rig, 1)
    router.terminate()
    assert await asyncio.to_thread(router.wait, 30) == 0
    await rig.origin_shows(num_ack_pending=0)
    assert (await rig.origin_info())["num_pending"] + await rig.lanes.stored() == 4000


async def test_a_router_stops_while_nats_is_down(own_server, own_rig, caplog):
    await own_rig.set_up()
    await own_rig.route(10)
    stop_connected = own_rig.start_router()
    await own_rig.routers_wait(1)
    own_server.kill()
    stop_connecting = own_rig.start_router()
    await eventually(lambda: "Connect call failed" in caplog.text)
    await asyncio.gather(stop_connected(), stop_connecting())


@on_every_release
@pytest.mark.parametrize(
    ("ending", "delivery"), [("stop", "Pull"), ("kill", "Pull"), ("stop", "Push")]
)
async def test_a_restart_of_nats_loses_nothing(own_server, own_rig, ending):
    rig = own_rig
    await rig.set_up(ack_wait=seconds(1))
    await rig.route(10)
    ids = await rig.produce(1000)
    stable, canary = rig.start_agent("stable"), rig.start_agent("canary")
    rig.start_router()
    await eventually(lambda: len(stable.ids) > 50)
    getattr(own_server, ending)()
    own_server.start()
    await eventually(lambda: rig.client.stats["reconnects"] and rig.client.is_connected)
    await eventually(lambda: set(stable.ids + canary.ids) == set(ids), 60)

    await rig.route(pods=0)
    await rig.routers_wait(0)


async def test_a_router_outlasts_a_server_that_freezes(own_server, own_rig, caplog):
    rig = own_rig
    await rig.set_up()
    await rig.route()
    await refuse_publishes(rig)
    rig.start_router()
    ids = await rig.produce(3)
    await rig.origin_shows(num_ack_pending=3)
    os.kill(own_server.process.pid, signal.SIGSTOP)
    try:
        await eventually(lambda: "no answer" in caplog.text)
    finally:
        os.kill(own_server.process.pid, signal.SIGCONT)
    await rig.lanes.ensure(rig.origin)
    stable = rig.start_agent("stable")
    await rig.drained()
    assert sorted(stable.ids) == ids


async def test_a_router_connects_again_after_the_server_hangs_up_with_an_error(rig):
    await rig.set_up(ack_wait=seconds(3))
    await rig.route()
    stable = rig.start_agent("stable")
    async with Relay(rig.url) as relay:
        stop = rig.start_router(relay.url)
        await rig.routers_wait(1)
        relay.say_error("User Authentication Revoked")
        await eventually(lambda: relay.connections >= 2)
        ids = await rig.produce(20)
        await rig.drained()
        await stop()
    assert sorted(stable.ids) == sorted(ids)


@on_every_release
@on_both_deliveries
async def test_deleted_lanes_are_served_again_once_they_are_made_again(rig):
    await rig.set_up()
    await rig.route()
    stable = rig.start_agent("stable")
    rig.start_router()
    ids = await rig.produce(20)
    await rig.drained()
    await rig.jetstream.call(f"STREAM.DELETE.{NAMES.lanes_stream}")
    ids += await rig.produce(20)
    await rig.lanes.ensure(rig.origin)
    await rig.drained()
    assert sorted(stable.ids) == sorted(ids)


@on_every_release
async def test_tasks_flow_without_the_routes_bucket_and_a_new_one_is_followed(rig):
    await rig.set_up()
    await rig.route()
    stable = rig.start_agent("stable")
    rig.start_router()
    await rig.routers_wait(1)
    await rig.jetstream.call(f"STREAM.DELETE.{ROUTES_STREAM}")
    ids = await rig.produce(20)
    await rig.drained()
    assert stable.ids == ids

    await rig.route(pods=0)
    await rig.routers_wait(0)


@on_every_release
@on_both_deliveries
async def test_waiting_for_a_lane_that_refuses_spends_no_delivery(rig):
    await rig.set_up(ack_wait=seconds(3), max_deliver=2)
    await rig.route()
    await refuse_publishes(rig)
    tries = await rig.client.subscribe(NAMES.lane_subject("stable"))
    rig.start_router()
    rig.start_router()
    await rig.routers_wait(2)
    ids = await rig.produce(1)
    await eventually(lambda: tries.delivered > 14, what="tries for longer than the ack wait")
    assert (await rig.origin_info())["delivered"]["consumer_seq"] == 1

    await rig.lanes.ensure(rig.origin)
    stable = rig.start_agent("stable")
    await rig.drained()
    assert stable.ids == ids


async def test_waiting_for_a_lane_that_does_not_answer_spends_no_delivery(rig):
    await rig.set_up(ack_wait=seconds(3), max_deliver=2)
    await rig.route()
    rig.start_router()
    rig.start_router()
    await rig.routers_wait(2)
    # With a subscriber, the server does not say that nothing takes the subject.
    tries = await rig.client.subscribe(NAMES.lane_subject("stable"))
    await rig.jetstream.call(f"STREAM.DELETE.{NAMES.lanes_stream}")
    ids = await rig.produce(1)
    await eventually(lambda: tries.delivered > 2, what="tries for longer than the ack wait")
    assert (await rig.origin_info())["delivered"]["consumer_seq"] == 1

    await rig.lanes.ensure(rig.origin)
    stable = rig.start_agent("stable")
    await rig.drained()
    assert stable.ids == ids


@on_every_release
async def test_a_consumer_that_is_made_again_replays_its_tasks_in_the_same_share(rig):
    # 2.9 does not end the pulls of a deleted consumer, so the router waits for its own to expire.
    await rig.set_up(max_expires=seconds(0.5))
    await rig.route(50, canary_pods=100)
    stable, canary = rig.start_agent("stable"), rig.start_agent("canary")
    rig.start_router()
    ids = await rig.produce(100)
    await rig.drained()
    first_time = list(canary.ids)
    await rig.jetstream.call("CONSUMER.DELETE.TASKS.support")
    await rig.create_consumer()
    await rig.drained()

    assert sorted(stable.ids + canary.ids) == sorted(2 * ids)
    assert sorted(canary.ids) == sorted(2 * first_time)


async def test_a_stream_that_is_made_again_is_not_taken_for_duplicates(rig):
    await rig.set_up()
    await rig.route()
    stable = rig.start_agent("stable")
    rig.start_router()
    await rig.produce(5, b"first")
    await rig.drained()
    await rig.jetstream.call("STREAM.DELETE.TASKS")
    await rig.set_up()
    await rig.produce(5, b"second")
    await rig.drained()
    assert [task.data for task in stable.tasks] == 5 * [b"first"] + 5 * [b"second"]
