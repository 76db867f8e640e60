"""Tenants that share a stream, a NATS account and a router."""

import asyncio
import contextlib
import dataclasses
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentrollout.contract import MAX_RECORD_BYTES
from agentrollout.pulling import Puller
from nats_fixtures import on_every_release
from nats_rig import NAMES, SOURCE, connection_to, pod_environment
from rollout_api.shadow import Shadow
from rollout_api.subjects import any_of, covers, overlap
from rollout_backends.errors import BackendError, RefusedError
from rollout_backends.lanes import Lanes
from rollout_backends.names import Names
from rollout_backends.origin import inspect_origin
from rollout_backends.results import Results, Window
from rollout_backends.routes import Route
from rollout_backends.shadow.history import ensure_history
from rollout_router.service import Router
from rollout_sandbox.loopback import Port
from shadow_rig import shadow_rig
from waiting import eventually

NEIGHBOUR = Names("zenith", "support")
FOREIGN = "tasks.zenith.new"


async def adopt_as_tenant(rig):
    fenced = connection_to(rig.url).model_copy(update={"subjects": ("tasks.{namespace}.>",)})
    rig.origin = await inspect_origin(rig.jetstream, SOURCE, fenced, "acme")
    await rig.lanes.ensure(rig.origin)


@pytest.mark.parametrize("release", ["default", "newest"])
@pytest.mark.parametrize("retention", ["limits", "workqueue"])
async def test_a_filter_that_is_widened_later_leaks_and_loses_nothing(rig, retention):
    await rig.create_stream(subjects=["tasks.>"], retention=retention)
    await rig.create_consumer(filter_subject="tasks.acme.>")
    await adopt_as_tenant(rig)
    await rig.route()
    agent = rig.start_agent("stable")
    rig.start_router()

    await rig.create_consumer(filter_subject="tasks.>")
    await rig.produce(3, subject=FOREIGN)
    own = await rig.produce(3)
    await rig.origin_shows(num_pending=0, num_ack_pending=3)
    await eventually(lambda: len(agent.ids) >= 3)
    assert agent.ids == own
    assert len(await rig.messages("TASKS", FOREIGN)) == 3
    with pytest.raises(RefusedError, match="Narrow its filter"):
        await adopt_as_tenant(rig)


@on_every_release
async def test_tasks_on_a_subject_that_the_stream_no_longer_lists_stay_there(rig):
    await rig.create_stream(subjects=["tasks.acme.>", "tasks.zenith.>"])
    await rig.produce(2, subject=FOREIGN)
    await rig.jetstream.call("STREAM.UPDATE.TASKS", {"name": "TASKS", "subjects": ["tasks.acme.>"]})
    await rig.create_consumer()
    await adopt_as_tenant(rig)
    await rig.route(history_rate=1)
    await ensure_history(rig.jetstream, NAMES, rig.origin, Shadow())
    await rig.produce(1)
    rig.start_router()
    await eventually(rig.lanes.stored)
    await rig.origin_shows(num_pending=0, num_ack_pending=2)
    assert await rig.lanes.stored() == 1
    assert len(await eventually(lambda: rig.messages(NAMES.history_stream))) == 1


@pytest.mark.parametrize(
    ("release", "filters"),
    [
        ("oldest", {"filter_subject": "tasks.acme.*.>"}),
        ("newest", {"filter_subjects": ["tasks.acme.*.new", "tasks.acme.mail.old.>"]}),
    ],
)
async def test_wildcards_and_several_filters_reach_lanes_and_shadow(rig, filters, monkeypatch):
    async def set_up(*_, **consumer):
        await rig.create_stream(subjects=["tasks.>"])
        await rig.create_consumer(**filters, **consumer)
        await adopt_as_tenant(rig)

    monkeypatch.setattr(rig, "set_up", set_up)
    subjects = ["tasks.acme.chat.new", "tasks.acme.mail.new", "tasks.acme.mail.old.é.1"]
    async with shadow_rig(rig) as feed:
        await rig.route(50, history_rate=1)
        await feed.collect()
        stable, canary = rig.start_agent("stable"), rig.start_agent("canary")
        shadow = feed.start_agent("shadow")
        rig.start_router()
        sent = {}
        for subject in subjects:
            await rig.produce(2, subject=subject.replace("acme", "zenith"))
            sent |= dict.fromkeys(await rig.produce(8, subject=subject), subject)
        await rig.drained()
        await eventually(lambda: len(shadow.tasks) == len(sent))
    assert canary.tasks
    assert {task.id: task.subject for task in stable.tasks + canary.tasks} == sent
    assert {task.id: task.subject for task in shadow.tasks} == sent


def subjects_of(*tokens, endings=((),)):
    parts = st.tuples(
        st.lists(st.sampled_from(tokens), min_size=1, max_size=3), st.sampled_from(endings)
    )
    return parts.map(lambda each: ".".join((*each[0], *each[1])))


PATTERNS = subjects_of("a", "a+", "*", endings=((), (">",)))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(PATTERNS, PATTERNS, subjects_of("a", "a+", "aa"))
def test_the_router_and_the_operator_read_wildcards_alike(first, second, subject):
    is_in_first, is_in_second = covers(first, subject), covers(second, subject)
    assert bool(any_of((first, second)).fullmatch(subject)) == (is_in_first or is_in_second)
    assert overlap(first, subject) == is_in_first
    assert overlap(first, second) or not (is_in_first and is_in_second)


@pytest.mark.parametrize("purpose", ["lanes", "results", "dead", "history", "mirror"])
async def test_someone_elses_stream_of_our_name_is_neither_changed_nor_deleted(rig, purpose):
    name = f"agentrollout_acme_support_{purpose}"
    theirs = await rig.jetstream.call(f"STREAM.CREATE.{name}", {"name": name, "subjects": ["own"]})
    with pytest.raises(BackendError, match=name):
        async with shadow_rig(rig) as feed:
            await feed.collect()
    assert await rig.lanes.delete_if_empty()
    assert (await rig.jetstream.call(f"STREAM.INFO.{name}"))["config"] == theirs["config"]


async def serve_neighbour(rig):
    """Another tenant's rollout on the same stream, with an agent that keeps up."""
    config = {"durable_name": "zenith", "ack_policy": "explicit", "filter_subject": FOREIGN}
    await rig.jetstream.create_durable("TASKS", config)
    await Lanes(rig.jetstream, NEIGHBOUR).ensure(dataclasses.replace(rig.origin, consumer="zenith"))
    await rig.routes.write(NEIGHBOUR, Route(stream="TASKS", consumer="zenith", stable_pods=200), 1)


async def roll_back(rig):
    """Tasks that wait for a canary with no pods can only be finished through a rollback."""
    await rig.route(100)
    ids = await rig.produce(5)
    await rig.lane_shows("canary", queued=5)
    agent = rig.start_agent("stable")
    await rig.route(0)
    ids += await rig.produce(5)
    await eventually(lambda: set(agent.ids) == set(ids), 60)


@contextlib.asynccontextmanager
async def running(*coroutines):
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        yield
        assert not any(task.done() for task in tasks)
    finally:
        while busy := [task for task in tasks if task.cancel()]:
            await asyncio.wait(busy, timeout=5)


async def test_a_dead_connection_holds_up_no_other(rig):
    await rig.set_up()
    router, closed = Router(), Port()
    connections = {"dead": f"nats://{closed.address}", "default": rig.url}
    async with running(*(router.serve(n, connection_to(url)) for n, url in connections.items())):
        await roll_back(rig)


@pytest.mark.parametrize("has_agent", [False, True])
async def test_an_endless_backlog_holds_up_no_other_tenant(rig, has_agent):
    async def waiting():
        return (await rig.jetstream.call("CONSUMER.INFO.TASKS.zenith"))["num_pending"]

    async def keep_ahead():
        while True:
            await rig.produce(max(1, 5000 - await waiting()), subject=FOREIGN)

    await rig.set_up(filter_subject="tasks.acme.>")
    await serve_neighbour(rig)
    await rig.produce(5000, subject=FOREIGN)
    if has_agent:
        rig.start_agent(None, environment=pod_environment("stable", NEIGHBOUR), concurrency=4)
    rig.start_router()
    async with running(keep_ahead()):
        await roll_back(rig)
        assert await waiting() > 0


@pytest.mark.parametrize(
    ("release", "consumer"),
    [("oldest", {}), ("newest", {}), ("default", {"max_bytes": 4096})],
)
async def test_huge_tasks_are_pulled_a_few_at_a_time(rig, consumer):
    """Past 64 MB the server would drop the connection, which every tenant shares."""
    await rig.create_stream(subjects=["tasks.>"], storage="memory")
    await rig.create_consumer(**consumer)
    for _ in range(40):
        await rig.produce(1, bytes(1_000_000))
    puller, taken = Puller(rig.client, "TASKS", "support"), []

    async def has_all():
        taken.extend(await puller.take(256, 30))
        assert (await rig.origin_info())["num_ack_pending"] <= len(taken) + 16
        return len(taken) == 40

    await eventually(has_all)
    assert [(m.metadata.sequence.stream, m.metadata.num_delivered) for m in taken] == [
        (sequence, 1) for sequence in range(1, 41)
    ]


async def test_huge_tasks_hold_up_no_other_tenant(rig):
    await rig.set_up(filter_subject="tasks.acme.>")
    await serve_neighbour(rig)
    for _ in range(40):
        await rig.produce(1, bytes(1_000_000), FOREIGN)
    rig.start_router()
    await roll_back(rig)

    async def are_all_routed():
        return await Lanes(rig.jetstream, NEIGHBOUR).stored() == 40

    await eventually(are_all_routed, 60)


async def test_a_flood_of_records_is_read_beside_another_tenants_rollback(rig):
    await rig.set_up(filter_subject="tasks.acme.>")
    await serve_neighbour(rig)
    record = b'{"task_id": "1", "outcome": "completed"}'
    for _ in range(40_000):
        await rig.client.publish(NEIGHBOUR.results_subject("stable", "old"), record)
    await rig.produce(1, record, NEIGHBOUR.results_subject("stable", "old"))
    await rig.route(100)

    window = Window(1, "old", "new", 0, datetime.now(UTC))
    look = asyncio.create_task(Results(rig.jetstream, NEIGHBOUR).read(window, with_records=True))
    await asyncio.sleep(0)
    await rig.route(0)
    assert (await rig.routes.read(NAMES)).canary is None
    assert not look.done()
    assert (await look).sequence == 40_001


async def test_keys_stay_on_the_canary_through_a_lapsed_lease_and_a_rise(rig):
    await rig.set_up()
    stable, canary = (rig.start_agent(track, concurrency=8) for track in ("stable", "canary"))

    async def chats_on_canary(weight, lease=600):
        canary.tasks.clear()
        await rig.route(weight, lease=lease, sticky_header="Chat-Id")
        stop_router = rig.start_router()
        for chat in range(40):
            await rig.jetstream.request("tasks.acme.new", b"", {"Chat-Id": str(chat)})
        await rig.drained()
        await stop_router()
        return {task.state_key for task in canary.tasks}

    first = await chats_on_canary(25)
    assert not await chats_on_canary(25, lease=0)
    assert set() < first == await chats_on_canary(25)
    assert first < await chats_on_canary(60)
    assert len(stable.tasks) > 40


@on_every_release
async def test_records_and_headers_past_their_limits_are_refused_to_the_sender(rig):
    await rig.set_up()
    subject = NAMES.results_subject("stable", "old")
    await rig.produce(1, bytes(MAX_RECORD_BYTES), subject)
    with pytest.raises(BackendError, match="size exceeds maximum"):
        await rig.produce(1, bytes(2 * MAX_RECORD_BYTES), subject)
    with pytest.raises(BackendError, match="header size exceeds"):
        await rig.jetstream.request("tasks.acme.new", b"", {"Large": "x" * 64 * 1024})
