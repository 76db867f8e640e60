"""What a producer sent is what the agent gets, however odd it is."""

import asyncio
from urllib.parse import urlsplit

import pytest

from agentrollout import Result
from nats_fixtures import on_every_release
from nats_rig import NAMES, SUBJECT
from rollout_router.verbatim import header_block
from waiting import eventually


async def send(rig, block, data=b"{}", subject=None):
    """On a bare socket, because nats-py would not send these."""
    server = urlsplit(rig.url)
    reader, writer = await asyncio.open_connection(server.hostname, server.port)
    writer.write(b'CONNECT {"headers":true,"verbose":false}\r\nSUB answer 1\r\n')
    sizes = (len(block), len(block) + len(data))
    writer.write(b"HPUB %s answer %d %d\r\n" % (subject or SUBJECT.encode(), *sizes))
    writer.write(block + data + b"\r\n")
    answer = await asyncio.wait_for(reader.readuntil(b'"seq"'), 10)
    writer.close()
    assert b'"error"' not in answer


@pytest.fixture
async def routing(rig):
    await rig.set_up(max_deliver=2)
    await rig.route(100)
    rig.start_router()
    return rig


@on_every_release
async def test_headers_pass_byte_for_byte_through_a_lane_and_a_move(routing):
    theirs = (b"Tag: one", b"Tag: two", b"Name: caf\xe9", b"odd name: x", b"Empty:")
    orders = (b"Nats-Expected-Stream: TASKS", b"Nats-Msg-Id: order-7")
    spoofed = (b"Agentrollout-Moved: canary", b"agentrollout-task-id: x", b" Agentrollout-Moved: y")
    await send(routing, header_block((*orders, *spoofed, *theirs)))
    await routing.routed()
    ours = (
        b"Agentrollout-Task-Id: TASKS:1",
        b"Agentrollout-Subject: tasks.acme.new",
        b"Agentrollout-Msg-Id: order-7",
    )
    [queued] = await routing.messages(NAMES.lanes_stream)
    assert queued.subject == "agentrollout.acme.support.lane.canary.tasks.acme.new"
    assert queued.headers[0].startswith(b"Nats-Msg-Id: TASKS:1:")
    assert queued.headers[1:] == (*ours, *theirs)

    await routing.route(0)
    await routing.lane_empties("canary")
    [moved] = await routing.messages(NAMES.lanes_stream, NAMES.lane_subject("stable"))
    assert moved.headers[1:] == (*ours, b"Agentrollout-Moved: canary", *theirs)


@on_every_release
@pytest.mark.parametrize(
    ("block", "subject"),
    [
        (b"NATS/1.0 404 No Messages\r\n\r\n", None),
        (b"NATS/1.0 503 caf\xe9\r\n\r\n", None),
        (b"NATS/1.0", None),
        (header_block((b"X-Nats-Expected-Stream: TASKS",)), None),
        (header_block((b"Big: " + b"x" * 65_500,)), None),
        (header_block((b"A: b",)), b"tasks.caf\xe9"),
        (header_block((b"A: b",)), b"tasks." + b"x" * 3000),
    ],
    ids=["status", "bad status", "cut short", "lookalike", "huge", "latin subject", "long subject"],
)
async def test_an_odd_task_arrives_and_holds_up_no_other(routing, block, subject):
    agents = [routing.start_agent(track) for track in ("stable", "canary")]
    await send(routing, block, b"odd", subject)
    await routing.produce(1, b"plain")
    await eventually(lambda: sum(len(agent.tasks) for agent in agents) == 2)
    assert {task.data for agent in agents for task in agent.tasks} == {b"odd", b"plain"}


@on_every_release
async def test_a_task_at_max_payload_reaches_stable_and_then_the_dead_letters(routing):
    async def fail(_):
        return Result(outcome="errored")

    stable = routing.start_agent("stable", fail)
    data = b"x" * routing.client.max_payload
    await routing.produce(1, data)
    await routing.drained()

    assert [(task.data == data, task.subject) for task in stable.tasks] == 2 * [(True, SUBJECT)]
    [dead] = await routing.messages(NAMES.dead_stream)
    assert dead.data == data


async def test_every_size_near_max_payload_can_be_routed_and_moved(routing):
    await routing.route(100, pods=50, canary_pods=50)
    sizes = [routing.client.max_payload - spare for spare in range(0, 330, 15)]
    for size in sizes:
        await routing.produce(1, b"x" * size)
    await routing.routed()
    assert await routing.lanes.stored("canary")
    await routing.route(0)
    stable = routing.start_agent("stable")
    await routing.drained()
    assert sorted(len(task.data) for task in stable.tasks) == sorted(sizes)
