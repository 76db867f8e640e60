"""Tasks that a push consumer gives up on, or stops pushing, reach their lane all the same."""

import asyncio
import dataclasses
import json
from urllib.parse import urlsplit

import pytest
from nats.aio.msg import Msg

from nats_fixtures import on_every_release
from nats_rig import NAMES, PUSH, SUBJECT, Rig, seconds
from rollout_router import push_intake, rescuing
from rollout_router.push_intake import PushIntake
from rollout_sandbox.nats_server import NatsServer
from waiting import eventually


@pytest.fixture
def delivery():
    return "Push"


async def bookmark_reaches_the_end(rig):
    """Then nothing is left to rescue, and nothing more is read."""
    last = (await rig.jetstream.call("STREAM.INFO.TASKS"))["state"]["last_seq"]

    async def is_there():
        marks = await rig.messages(NAMES.bookmark_stream)
        return marks and json.loads(marks[-1].data)["sequence"] == last

    await eventually(is_there, 60, f"the bookmark to reach {last}")


async def holds(rig, count):
    async def has_all():
        return await rig.lanes.stored() >= count

    await eventually(has_all, 60, f"{count} tasks in the lanes")
    await bookmark_reaches_the_end(rig)
    assert await rig.lanes.stored() == count


@pytest.fixture
async def strict_rig(tmp_path):
    """Its server drops a client that is 1 MB behind, where the default is 64."""
    with NatsServer(tmp_path, "default", "max_payload: 128KB\nmax_pending: 1MB") as server:
        async with Rig(server.url, "Push") as rig:
            rig.log = server.process.log_path
            yield rig


async def has_dropped_a_client(rig):
    await eventually(lambda: "Slow Consumer" in rig.log.read_text(encoding="utf-8"))


async def be_dropped(rig, subject, group):
    """As a member that has stopped reading, and does not come back."""
    server = urlsplit(rig.url)
    _, writer = await asyncio.open_connection(server.hostname, server.port)
    writer.transport.pause_reading()
    writer.write(f'CONNECT {{"verbose":false}}\r\nSUB {subject} {group} 1\r\n'.encode())
    await has_dropped_a_client(rig)
    writer.close()


async def is_given_up_on(rig, tasks):
    """By a member that acks nothing, with two deliveries a task."""
    silent = await rig.client.subscribe(*PUSH.values())
    await rig.produce(tasks, b"unacked")
    await eventually(lambda: silent.delivered == 2 * tasks)
    await rig.origin_shows(num_ack_pending=0)
    await silent.unsubscribe()
    await rig.routers_wait(0)


@pytest.mark.parametrize("max_deliver", [-1, 2])
async def test_a_burst_that_gets_the_router_dropped_loses_nothing(strict_rig, max_deliver):
    rig = strict_rig
    # Long enough that no redelivery on one spare client overtakes a first delivery on another.
    await rig.set_up(ack_wait=seconds(2), max_deliver=max_deliver)
    await rig.route(pods=1000)
    await rig.produce(200, bytes(100_000))
    rig.start_router()
    await has_dropped_a_client(rig)
    # The operator's next look, which comes too late.
    rig.origin = dataclasses.replace(rig.origin, spare_clients=20)
    await rig.route(pods=1000)
    await holds(rig, 200)


async def test_what_a_stable_pod_was_never_sent_is_queued_again_and_is_no_dead_letter(strict_rig):
    rig = strict_rig
    await rig.set_up(ack_wait=seconds(0.5))
    await rig.route()
    rig.start_router()
    await rig.routers_wait(1)
    await rig.produce(200, bytes(100_000), NAMES.lane_subject("stable", SUBJECT))
    await be_dropped(rig, NAMES.deliver_subject("stable"), "stable")

    async def has_moved_some():
        state = (await rig.jetstream.call(f"STREAM.INFO.{NAMES.lanes_stream}"))["state"]
        return await rig.lanes.dead_letters() or state["last_seq"] > 200 == state["messages"]

    await eventually(has_moved_some)
    assert not await rig.lanes.dead_letters()


@on_every_release
async def test_a_later_router_rescues_what_was_given_up_on_while_none_ran(rig):
    await rig.set_up(ack_wait=seconds(0.2), max_deliver=2)
    await rig.route()
    stop = rig.start_router()
    await rig.routers_wait(1)
    await stop()
    await is_given_up_on(rig, 3)
    rig.start_router()
    await holds(rig, 3)


async def test_what_the_users_own_agent_gave_up_on_before_is_left_alone(rig):
    await rig.set_up(ack_wait=seconds(0.2), max_deliver=2)
    await is_given_up_on(rig, 3)
    await rig.route()
    rig.start_router()
    await rig.produce(1, b"new")
    await bookmark_reaches_the_end(rig)
    assert [task.data for task in await rig.messages(NAMES.lanes_stream)] == [b"new"]


async def test_a_router_joins_anew_if_nats_takes_its_group_for_empty(rig, monkeypatch):
    """No client can bring that state about at will, so the consumer's info is made to show it."""
    read, is_stalled = PushIntake._read_consumer, False

    async def read_consumer(intake):
        return await read(intake) | ({"push_bound": False} if is_stalled else {})

    monkeypatch.setattr(PushIntake, "_read_consumer", read_consumer)
    monkeypatch.setattr(push_intake, "STAND_ASIDE_SECONDS", 0.3)
    await rig.set_up(ack_wait=seconds(0.5))
    await rig.route()
    rig.start_router()
    await rig.routers_wait(1)
    is_stalled = True
    await rig.routers_wait(0)
    is_stalled = False
    await rig.produce(3)
    await holds(rig, 3)


@on_every_release
@pytest.mark.parametrize("retention", ["limits", "workqueue"])
async def test_only_what_was_given_up_on_is_stored_and_as_it_was_sent(rig, retention, caplog):
    await rig.set_up(retention, ack_wait=seconds(0.5), max_deliver=2, filter_subject=SUBJECT)
    await rig.route(pods=1000)
    rig.start_router()
    await rig.routers_wait(1)
    await rig.produce(1, subject="tasks.other.new")
    await rig.produce(5)
    await rig.routed()
    # The server picks a member at random, so some tasks go to these both times.
    for _ in range(3):
        await rig.client.subscribe(*PUSH.values())
    for _ in range(40):
        await rig.jetstream.request(SUBJECT, b"task", {"Tenant": "a"})
    await holds(rig, 45)
    stored = await rig.messages(NAMES.lanes_stream)
    assert sum(m.data == b"task" and b"Tenant: a" in m.headers for m in stored) == 40
    assert "has given up on tasks" in caplog.text


async def test_the_bookmark_is_deleted_with_the_lanes(rig):
    await rig.set_up()
    assert NAMES.bookmark_stream in await rig.streams()
    assert await rig.lanes.delete_if_empty()
    assert await rig.streams() == {"TASKS"}


async def test_the_bookmark_is_deleted_though_the_lanes_are_kept(rig):
    await rig.set_up()
    await rig.fill_lane("stable", 1)
    assert not await rig.lanes.delete_if_empty()
    assert NAMES.bookmark_stream not in await rig.streams()


async def is_done_by_the_users_agent(rig, tasks):
    async def ack(message):
        await message.ack()

    agent = await rig.client.subscribe(*PUSH.values(), cb=ack)
    await rig.produce(tasks, b"done")
    await eventually(lambda: agent.delivered >= tasks)
    await agent.drain()


async def test_a_bookmark_from_long_ago_does_not_run_the_stream_again(rig, monkeypatch, caplog):
    monkeypatch.setattr(rescuing, "_MAX_REPEATS", 10)
    monkeypatch.setattr(rescuing, "MAX_BATCH", 5)
    await rig.set_up(ack_wait=seconds(0.5), max_deliver=2)
    await rig.route(pods=1000)
    stop = rig.start_router()
    await rig.routers_wait(1)
    await stop()
    await is_given_up_on(rig, 1)
    await is_done_by_the_users_agent(rig, 100)
    await rig.origin_shows(num_ack_pending=0)
    rig.start_router()
    await bookmark_reaches_the_end(rig)
    stored = [task.data for task in await rig.messages(NAMES.lanes_stream)]
    assert stored[0] == b"unacked"
    assert len(stored) < 50
    assert "The rescue stops" in caplog.text


async def test_tasks_that_the_lanes_know_do_not_end_a_rescue(rig, monkeypatch):
    monkeypatch.setattr(rescuing, "_MAX_REPEATS", 10)
    monkeypatch.setattr(rescuing, "MAX_BATCH", 5)
    await rig.set_up(ack_wait=seconds(0.5), max_deliver=2)
    await rig.route(pods=1000)
    stop = rig.start_router()
    await rig.routers_wait(1)
    [start] = await rig.messages(NAMES.bookmark_stream)
    await rig.produce(50)
    await holds(rig, 50)
    await stop()
    await rig.jetstream.request(NAMES.bookmark_subject, start.data)
    await is_given_up_on(rig, 1)
    rig.start_router()
    await holds(rig, 51)


async def test_adoption_starts_after_what_the_users_agent_was_sent_not_at_its_ack_floor(rig):
    await rig.set_up(ack_wait=seconds(600))
    await rig.produce(1, b"slow")
    slow = await rig.client.subscribe(*PUSH.values())
    await slow.next_msg(30)
    await slow.unsubscribe()
    await is_done_by_the_users_agent(rig, 20)
    await rig.route()
    rig.start_router()
    [first] = await eventually(lambda: rig.messages(NAMES.bookmark_stream))
    assert json.loads(first.data)["sequence"] == 21


@on_every_release
async def test_tasks_that_were_tried_again_or_terminated_are_not_rescued(rig):
    await rig.set_up(ack_wait=seconds(600), max_deliver=5)
    await rig.route()
    stop = rig.start_router()
    await rig.routers_wait(1)
    await stop()
    agent = await rig.client.subscribe(*PUSH.values())
    for end in (Msg.ack, Msg.term):
        await rig.produce(1)
        await (await agent.next_msg(30)).nak()
        await end(await agent.next_msg(30))
    await agent.unsubscribe()
    await rig.origin_shows(num_ack_pending=0)
    rig.start_router()
    await holds(rig, 0)


async def test_a_rescue_keeps_to_the_subjects_that_the_namespace_may_use(rig):
    await rig.set_up(ack_wait=seconds(0.2), max_deliver=2)
    rig.origin = dataclasses.replace(rig.origin, allowed_subjects=("tasks.acme.>",))
    await rig.route()
    rig.start_router()
    await rig.routers_wait(1)
    await rig.produce(1, b"theirs", "tasks.other.new")
    await rig.produce(1, b"ours")
    await holds(rig, 1)
    assert [task.data for task in await rig.messages(NAMES.lanes_stream)] == [b"ours"]
