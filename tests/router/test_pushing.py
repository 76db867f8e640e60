"""What is particular to push consumers. The other tests here run for both kinds where they can."""

import asyncio

import nats
import pytest
from pydantic import ValidationError

from agentrollout.pulling import round_trip
from agentrollout.receiving import Receiver
from nats_fixtures import on_every_release
from nats_rig import NAMES, PUSH, SOURCE, seconds
from rollout_api.connections import NatsConnection
from rollout_backends.consumer_readers import agent_subscribes, router_pulls
from rollout_backends.errors import RefusedError
from rollout_backends.origin import inspect_origin
from rollout_backends.routes import Route
from rollout_backends.shadow.trespass import TrespassWatch
from shadow_rig import shadow_rig
from waiting import eventually


@pytest.fixture
def delivery():
    return "Push"


async def join(rig, track):
    return await rig.client.subscribe(NAMES.deliver_subject(track), track)


def waiting_for(event):
    async def handle(_):
        await event.wait()

    return handle


async def origin_deliveries(rig):
    return (await rig.origin_info())["delivered"]["consumer_seq"]


async def test_an_agent_binds_with_its_clients_own_call_and_is_seen_without_a_task(rig):
    await rig.set_up()
    await rig.route()
    rig.start_router()
    await rig.lane_shows("stable", waiting_pulls=0)
    async with await nats.connect(rig.url) as client:
        lane = await client.jetstream().subscribe(
            "", queue="stable", durable="stable", stream=NAMES.lanes_stream
        )
        await rig.lane_shows("stable", waiting_pulls=1, deliveries=0)
        await rig.produce(1, b"task")
        message = await lane.next_msg(30)
        await message.ack()
        await rig.drained()
    assert message.data == b"task"


@on_every_release
async def test_a_backlog_stays_in_the_users_stream_and_spends_no_delivery(rig):
    await rig.set_up(max_ack_pending=20, max_deliver=2)
    await rig.route()
    ids = await rig.produce(200)
    looks = await rig.client.subscribe(f"$JS.API.CONSUMER.INFO.{NAMES.lanes_stream}.stable")
    rig.start_router()
    await eventually(lambda: looks.delivered > 6, what="the router to look for room many times")
    await rig.routers_wait(0)
    await rig.origin_shows(num_ack_pending=0)
    # Twice the usual, for a look that comes before the lane's consumer has heard of the tasks.
    assert 8 <= await rig.lanes.stored() <= 2 * (8 + 2 * 20)

    stable = rig.start_agent("stable")
    await rig.drained()
    assert stable.ids == ids
    assert await origin_deliveries(rig) == 200


@on_every_release
async def test_flow_control_and_heartbeats_are_answered_by_the_router_and_the_worker(rig):
    await rig.set_up(flow_control=True, idle_heartbeat=seconds(0.1))
    await rig.route()
    answers = await rig.client.subscribe("$JS.FC.TASKS.>")
    ids = await rig.produce(40, bytes(200_000))
    rig.start_router()
    stable = rig.start_agent("stable")
    await rig.drained()
    assert stable.ids == ids
    assert answers.delivered


async def test_what_else_comes_on_the_deliver_subject_is_not_routed(rig, caplog):
    await rig.set_up()
    await rig.route()
    stable = rig.start_agent("stable")
    rig.start_router()
    await rig.routers_wait(1)
    for reply in ("", "_INBOX.someone"):
        await rig.client.publish(PUSH["deliver_subject"], b"stray", reply)
    await rig.jetstream.create_durable("TASKS", PUSH | {"durable_name": "copy"})
    ids = await rig.produce(1)
    await rig.drained()
    assert stable.ids == ids
    await eventually(lambda: "Another consumer than TASKS.support pushes to" in caplog.text)


@pytest.mark.parametrize("tail", ["x" * 5000, "a b c d"], ids=["long", "spaces"])
async def test_a_request_for_flow_control_that_would_break_a_line_is_not_answered(rig, tail):
    await rig.set_up()
    receiver = Receiver(rig.client, "TASKS", "support", *PUSH.values())
    await receiver.take(1, 0)
    block = f"NATS/1.0 100 Idle\r\nNats-Consumer-Stalled: $JS.FC.TASKS.support.{tail}\r\n\r\n"
    await rig.client.publish_verbatim(PUSH["deliver_subject"], "", block.encode(), b"")
    await round_trip(rig.client)
    sent = rig.client.stats["out_msgs"]
    await receiver.cancel()
    assert (rig.client.stats["out_msgs"], rig.client.is_connected) == (sent, True)


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ("deliver_group", "w" * 5000),
        ("deliver_group", "workers\n"),
        ("deliver_group", "two words"),
        ("deliver_group", "two\twords"),
        ("deliver_subject", "push." + "w" * 300),
    ],
    ids=lambda value: value[:15],
)
async def test_a_name_that_would_break_a_line_is_refused(rig, setting, name):
    with pytest.raises(RefusedError, match=f"has a {setting} that cannot be subscribed to"):
        await rig.set_up(**{setting: name})
    with pytest.raises(ValidationError, match=setting):
        Route(stream="TASKS", consumer="support", stable_pods=1, **{setting: name})


async def test_a_backlog_does_not_stop_a_source_that_is_routed(rig):
    await rig.set_up()
    await rig.route(pods=0)
    for _ in range(50):
        await rig.produce(10, bytes(250_000))
    await rig.adopt()
    await rig.route()
    rig.start_router()
    await eventually(rig.lanes.stored)
    await rig.route(pods=1000)
    await rig.routed()
    assert await origin_deliveries(rig) == await rig.lanes.stored() == 500


@on_every_release
async def test_what_a_dead_canary_held_moves_without_the_operator(rig):
    await rig.set_up(ack_wait=seconds(0.5))
    await rig.route(100)
    pod = await join(rig, "canary")
    rig.start_router()
    ids = await rig.produce(3)
    await eventually(lambda: pod.delivered >= 3)
    await pod.unsubscribe()
    stable = rig.start_agent("stable")
    await rig.route(100, lease=0.001)
    await rig.drained()
    assert {task.id for task in stable.tasks if task.moved} == set(ids)


@on_every_release
@pytest.mark.parametrize(("delivery", "then"), [("Pull", "Push"), ("Push", "Pull")])
async def test_a_consumer_made_again_as_the_other_kind_takes_its_lanes_along(rig, then):
    await rig.set_up("workqueue")
    await rig.route()
    rig.start_router()
    ids = await rig.produce(5)
    await rig.routed()
    await rig.jetstream.call("CONSUMER.DELETE.TASKS.support")
    rig.delivery = then
    await rig.create_consumer()
    ids += await rig.produce(5)
    await rig.adopt()
    await rig.route()
    assert (await rig.lanes.read("stable")).is_pushed == (then == "Push")
    stable = rig.start_agent("stable")
    await rig.drained()
    assert stable.ids == ids


async def test_a_worker_keeps_waiting_tasks_alive_and_hands_them_back_when_it_stops(rig):
    finish = asyncio.Event()
    await rig.set_up(ack_wait=seconds(3))
    await rig.fill_lane("stable", 5)
    signs = await rig.client.subscribe(f"$JS.ACK.{NAMES.lanes_stream}.stable.>")
    first = rig.start_agent("stable", waiting_for(finish), concurrency=2)
    try:
        await eventually(lambda: signs.delivered >= 20, what="keep-alives past the ack wait")
        assert (await rig.lanes.read("stable")).deliveries == 5
        first.worker.stop()
        await rig.lane_shows("stable", waiting_pulls=0)
        second = rig.start_agent("stable")
        await eventually(lambda: len(second.ids) == 3)
    finally:
        finish.set()
    await rig.drained()
    assert (len(first.ids), len({*first.ids, *second.ids})) == (2, 5)


@on_every_release
async def test_what_a_stopping_canary_has_not_started_moves_while_it_finishes_the_rest(rig):
    finish = asyncio.Event()
    await rig.set_up(ack_wait=seconds(3600))
    await rig.route(100, canary_pods=10)
    stable, canary = rig.start_agent("stable"), rig.start_agent("canary", waiting_for(finish))
    rig.start_router()
    try:
        ids = await rig.produce(10)
        await rig.lane_shows("canary", in_hand=10)
        await rig.route(0)
        await rig.lanes.ensure(rig.origin, draining_canary=True)
        canary.worker.stop()
        await eventually(lambda: len(stable.ids) == 9)
    finally:
        finish.set()
    await rig.drained()
    assert sorted(stable.ids + canary.ids) == sorted(ids)


async def test_copies_that_wait_in_a_shadows_pod_are_not_unanswered(rig):
    async with shadow_rig(rig, method="Threshold", ack_wait=1, timeout=0.05) as feed:
        await feed.collect()
        ids = [f"task-{number}" for number in range(12)]

        async def slow(_):
            await asyncio.sleep(0.4)  # So the last waits for twice the run's patience.

        await feed.copy(*ids)
        await feed.report("stable", *ids)
        feed.start_agents(slow)
        assert (await feed.judged(12)).irregularities.unanswered == 0


@on_every_release
@pytest.mark.parametrize("sign", ["ack", "look"])
async def test_a_trespass_shows_by_an_ack_or_an_isolated_clients_look(rig, sign):
    watch = TrespassWatch(rig.client)

    async def has_seen():
        return await watch.watch(NAMES, rig.origin, lambda: None)

    await rig.set_up()
    await has_seen()
    await rig.route()
    stop_router = rig.start_router()
    rig.start_agent("stable")
    await rig.produce(3)
    await rig.drained()
    await stop_router()
    assert not await has_seen()

    isolated = {"inbox_prefix": f"_INBOX.{NAMES.mirror_stream}.shadow"} if sign == "look" else {}
    rig.start_agent(None, stream="TASKS", consumer="support", **isolated)
    await rig.produce(1 if sign == "ack" else 0)
    await eventually(has_seen)


async def test_an_idle_agent_in_the_users_group_is_told_from_a_router(rig):
    await rig.set_up()
    await rig.route()
    rig.start_router()
    await rig.routers_wait(1)
    route = await rig.routes.read(NAMES)
    assert not await agent_subscribes(rig.jetstream, NAMES, route)
    await rig.client.subscribe(*PUSH.values())
    assert await agent_subscribes(rig.jetstream, NAMES, route)
    assert await router_pulls(rig.jetstream, NAMES, route)


@pytest.mark.parametrize(
    ("subject", "is_allowed"),
    [
        ("push.acme.support", True),
        ("_INBOX.abc", True),
        ("push.other.support", False),
        ("_INBOX.agentrollout_router.abc", False),
        ("agentrollout.other.support.deliver.stable", False),
    ],
)
async def test_the_deliver_subject_must_be_the_namespaces(rig, subject, is_allowed):
    await rig.create_stream(subjects=["tasks.acme.>"])
    await rig.create_consumer(deliver_subject=subject)
    fence = ("*.{namespace}.>", "agentrollout.>")
    connection = NatsConnection(url=rig.url, namespaces=("*",), subjects=fence)
    inspecting = inspect_origin(rig.jetstream, SOURCE, connection, "acme")
    if is_allowed:
        assert (await inspecting).deliver_subject == subject
    else:
        with pytest.raises(RefusedError, match="Change its deliver_subject"):
            await inspecting


async def test_a_backlog_that_would_cut_the_connection_is_refused_and_the_fix_works(rig):
    await rig.set_up()
    for _ in range(52):
        await rig.produce(1, bytes(1_000_000))
    with pytest.raises(RefusedError, match="Set max_ack_pending to 50 or less"):
        await rig.adopt()
    await rig.create_consumer(max_ack_pending=50)
    await rig.adopt()
    await rig.route(pods=100)
    rig.start_router()
    await rig.routed()
    assert await origin_deliveries(rig) == await rig.lanes.stored() == 52
