"""Core NATS with a burst, a tap, or a lost connection."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime

import nats
import pytest
from nats.errors import NoRespondersError

from agentrollout import contract, subscribing
from nats_rig import NAMES, Rig, connection_to
from rollout_api.spec import Tasks
from rollout_backends.core import CoreLanes, core_origin
from rollout_backends.names import Names
from rollout_backends.routes import CoreRoute, Route, Share
from rollout_router import relaying
from rollout_router.dispatching import Dispatcher
from rollout_router.line import Line
from rollout_router.parcel import Parcel
from rollout_router.share import LeasedRoute
from rollout_router.storing import Publisher
from rollout_sandbox.nats_server import NatsServer
from waiting import eventually

OTHER = Names("beta", "support")


@pytest.fixture
async def bare(tmp_path):
    with NatsServer(tmp_path, "default") as server:
        async with Rig(server.url) as rig, await nats.connect(server.url) as rig.user:
            yield rig


def route_of(names, weight=0):
    now = datetime.now(UTC)
    share = Share(attempt=1, salt="s", weight=weight, pods=1, lease_seconds=600, renewed_at=now)
    return Route(
        stream=f"core.{names.namespace}",
        consumer="q",
        delivery="Core",
        core=CoreRoute(timeout_seconds=1),
        stable_pods=1,
        canary=share if weight else None,
    )


async def serve(rig, names, weight=0):
    """Returns stable's subscription."""

    async def echo(message):
        await rig.user.publish(message.reply, message.data)

    route = route_of(names, weight)
    tasks = Tasks.model_validate({"core": {"subject": route.stream, "queue": route.consumer}})
    origin = core_origin(tasks, connection_to(rig.url), names.namespace)
    await CoreLanes(rig.jetstream, names).ensure(origin)
    stable = await rig.user.subscribe(names.deliver_subject("stable"), "stable", echo)
    await rig.routes.write(names, route, 1)
    return stable


async def is_served(rig, names, seconds=20):
    with contextlib.suppress(NoRespondersError):
        return bool(await rig.user.request(f"core.{names.namespace}", b"task", seconds))
    return False


async def test_a_namespace_has_its_own_client_while_it_has_a_core_route(bare, monkeypatch):
    clients, run = {}, relaying.Relay.run

    def note_client(relay):
        clients[relay._line.names] = relay._line.client
        return run(relay)

    monkeypatch.setattr(relaying.Relay, "run", note_client)
    bare.start_router()
    for names in (NAMES, OTHER):
        await serve(bare, names)
        await eventually(lambda names=names: is_served(bare, names))
    dropped = clients[OTHER]
    await dropped.close()
    assert await is_served(bare, NAMES)
    await eventually(lambda: clients[OTHER] is not dropped)
    await eventually(lambda: is_served(bare, OTHER))
    await bare.routes.delete(OTHER)
    await eventually(lambda: clients[OTHER].is_closed)
    assert await is_served(bare, NAMES)


async def test_a_router_turns_away_what_it_has_no_room_for(bare, monkeypatch):
    monkeypatch.setattr(relaying, "_MAX_WAITING_TASKS", 5)
    await serve(bare, NAMES)
    bare.start_router()
    await eventually(lambda: is_served(bare, NAMES))
    assert set(await asyncio.gather(*(is_served(bare, NAMES) for _ in range(200)))) == {True, False}


async def test_a_tap_does_not_hide_that_a_track_has_no_subscriber(bare):
    await bare.user.subscribe(NAMES.deliver_subject("*"))
    stable = await serve(bare, NAMES, weight=100)
    bare.start_router()

    async def comes_to(expected):
        with contextlib.suppress(TimeoutError):
            return await is_served(bare, NAMES, 0.3) is expected

    await eventually(lambda: comes_to(True))
    await stable.unsubscribe()
    await eventually(lambda: comes_to(False))


async def test_a_refusal_is_heard_for_a_task_that_was_still_in_the_buffer(bare):
    route, ends = route_of(NAMES), []
    dispatcher = Dispatcher(Line(Publisher(bare.client), NAMES, LeasedRoute(route, 0)))

    async def note(is_done):
        ends.append(is_done)

    await dispatcher.start()
    parcel = Parcel.from_core(nats.aio.msg.Msg(bare.client, route.stream), route)
    for given in range(1, 21):
        await dispatcher.give("stable", parcel, "", note)
        assert await dispatcher.hear_refusals()
        assert ends == [False] * given


async def start_worker(rig, handler, **environment):
    environment[contract.ENV_RESULTS_SUBJECT] = "records"
    agent = rig.start_agent(None, handler, environment=environment, subject="work", queue="q")

    async def has_joined():
        with contextlib.suppress(NoRespondersError):
            return await rig.user.request("work", b"ready?", 20)

    await eventually(has_joined)
    return agent


@pytest.mark.parametrize(("limit", "value"), [("MAX_WAITING_TASKS", 3), ("MAX_WAITING_BYTES", 30)])
async def test_a_worker_fails_the_tasks_that_it_has_no_room_for(bare, monkeypatch, limit, value):
    monkeypatch.setattr(subscribing, limit, value)
    finish = asyncio.Event()

    async def work(task):
        if task.data == b"slow":
            await finish.wait()
        task.respond(b"done")

    records = await bare.user.subscribe("records")
    agent = await start_worker(bare, work)
    slow = asyncio.create_task(bare.user.request("work", b"slow", 20))
    await eventually(lambda: len(agent.tasks) == 2)
    asked = [asyncio.create_task(bare.user.request("work", b"x" * 10, 20)) for _ in range(5)]
    refusals = await asyncio.gather(*asked[3:], return_exceptions=True)
    finish.set()
    assert all("too many" in refusal.headers["Nats-Service-Error"] for refusal in refusals)
    assert [answer.data for answer in await asyncio.gather(slow, *asked[:3])] == [b"done"] * 4
    outcomes = [json.loads((await records.next_msg(20)).data)["outcome"] for _ in range(7)]
    assert outcomes.count("errored") == 2
    assert (await bare.user.request("work", b"x" * 10, 20)).data == b"done"


async def test_a_worker_does_not_start_a_task_that_waited_past_its_timeout(bare):
    async def work(task):
        if task.data == b"endless":
            await asyncio.Event().wait()
        task.respond(b"done")

    agent = await start_worker(bare, work, **{contract.ENV_TIMEOUT_SECONDS: "0.2"})
    sent = [b"endless", b"endless", b"endless", b"late"]
    answers = await asyncio.gather(*(bare.user.request("work", data, 20) for data in sent))
    assert "waited" in answers[-1].headers["Nats-Service-Error"]
    assert b"late" not in [task.data for task in agent.tasks]
