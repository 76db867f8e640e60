"""What a Worker does with a task."""

import asyncio
import contextlib
import hashlib
import json
import threading

import pytest

from agentrollout import Result, Worker, contract, tool
from nats_fixtures import on_every_release
from nats_rig import NAMES, SUBJECT, Rig, seconds
from rollout_sandbox.nats_server import NatsServer
from waiting import eventually

LABELS = {"namespace": "acme", "rollout": "support", "track": "stable", "revision": "old"}
FULL = Result(
    outcome="escalated",
    tools=("lookup_order",),
    writing_tools=(),
    input_tokens=100,
    output_tokens=20,
    context_utilization=0.5,
    output_valid=True,
    output={"action": "refund"},
)


async def records(rig, count):
    async def enough():
        found = await rig.messages(NAMES.results_stream)
        return len(found) >= count and [json.loads(message.data) for message in found]

    return await eventually(enough)


def sample(agent, name, **labels):
    return agent.registry.get_sample_value(name, LABELS | labels)


async def answer_async(_):
    return FULL


@pytest.mark.parametrize("handler", [answer_async, lambda _: FULL], ids=["async", "plain"])
async def test_a_result_is_acked_recorded_and_counted(rig, handler):
    await rig.set_up()
    headers = {contract.HEADER_TASK_ID: "TASKS:7", contract.HEADER_SUBJECT: SUBJECT, "Tag": "a"}
    await rig.client.publish(NAMES.lane_subject("stable", "x"), b'{"n": 1}', headers=headers)
    agent = rig.start_agent("stable", handler)
    [record] = await records(rig, 1)
    await rig.drained()

    [task] = agent.tasks
    assert (task.subject, task.json(), task.headers["Tag"]) == (SUBJECT, {"n": 1}, "a")
    duration = record.pop("duration_ms") / 1000
    extras = {"task_id": "TASKS:7", "delivery": 1, "moved": False}
    assert record == FULL.model_dump(mode="json", exclude_none=True) | extras
    assert sample(agent, "agentrollout_tasks_total", outcome="escalated") == 1
    assert sample(agent, "agentrollout_tasks_total", outcome="errored") == 0
    assert sample(agent, "agentrollout_task_duration_seconds_sum") == duration
    assert sample(agent, "agentrollout_task_tokens_squares_total") == 120**2
    assert sample(agent, "agentrollout_task_context_utilization_sum") == 0.5


@on_every_release
@pytest.mark.parametrize(
    "policy",
    [{"ack_wait": seconds(0.9)}, {"backoff": [seconds(0.9), seconds(60)], "max_deliver": 3}],
    ids=["ack_wait", "backoff"],
)
async def test_a_task_that_outlasts_the_ack_wait_is_delivered_once(rig, policy):
    await rig.set_up(**policy)
    acks = await rig.client.subscribe(f"$JS.ACK.{NAMES.lanes_stream}.>")

    async def slow(_):
        await eventually(lambda: acks.delivered > 4)

    await rig.fill_lane("stable", 1)
    agent = rig.start_agent("stable", slow, concurrency=2)
    await rig.drained()
    assert [task.delivery for task in agent.tasks] == [1]


async def raise_error(_):
    raise RuntimeError("the model is down")


async def return_a_string(_):
    return "done"


async def get_cancelled(_):
    raise asyncio.CancelledError


async def hang(_):
    await asyncio.Event().wait()


def raise_in_a_thread(_):
    raise RuntimeError("the model is down")


@pytest.mark.parametrize(
    "handler", [raise_error, raise_in_a_thread, return_a_string, get_cancelled, hang]
)
async def test_an_error_is_delivered_again_and_counted_once(rig, handler):
    await rig.set_up(max_deliver=2)
    await rig.fill_lane("stable", 1)
    agent = rig.start_agent("stable", handler, environment={contract.ENV_TIMEOUT_SECONDS: "0.1"})
    found = await records(rig, 2)
    assert [(r["outcome"], r["delivery"]) for r in found] == [("errored", 1), ("errored", 2)]
    assert sample(agent, "agentrollout_tasks_total", outcome="errored") == 1


def on_track(track, attempt="1"):
    """Whatever its track, it reads stable's lane."""
    return {contract.ENV_TRACK: track, contract.ENV_ATTEMPT: attempt}


@pytest.mark.parametrize(("track", "writes"), [("stable", 2), ("shadow", 0), ("control", 0)])
async def test_each_task_records_its_own_calls_alike_on_every_track(rig, track, writes):
    written, both_running = [], asyncio.Barrier(2)
    look = tool(writes=False, name="look")(lambda: None)

    @tool
    async def refund():
        written.append(look())

    async def handle(task):
        await asyncio.to_thread(look)
        await both_running.wait()
        await asyncio.create_task(refund())
        if task.id.endswith(":1"):
            raise RuntimeError("the model is down")

    await rig.set_up()
    await rig.fill_lane("stable", 2)
    rig.start_agent("stable", handle, environment=on_track(track), concurrency=2, retry_delay=60)
    found = sorted((r["outcome"], r["tools"], r["writing_tools"]) for r in await records(rig, 2))
    assert found == [(end, ["look", "refund"], ["refund"]) for end in ("completed", "errored")]
    assert len(written) == writes


@pytest.mark.parametrize(
    ("calls", "result", "expected"),
    [
        (0, None, [[], []]),
        (2, None, [["send", "send"], ["send", "send"]]),
        (1, Result(tools=("own", "send")), [["own", "send"], ["send"]]),
        (1, Result(tools=(), writing_tools=()), [[], []]),
    ],
)
async def test_calls_fill_what_a_plain_handler_leaves_out(rig, calls, result, expected):
    send = tool(name="send")(lambda: None)

    def handle(_):
        for _ in range(calls):
            send()
        return result

    await rig.set_up()
    await rig.fill_lane("stable", 1)
    rig.start_agent("stable", handle)
    [record] = await records(rig, 1)
    assert [record["tools"], record["writing_tools"]] == expected


@pytest.mark.parametrize(
    ("environment", "prefix"),
    [
        (on_track("stable"), ""),
        (on_track("canary"), ""),
        (on_track("shadow"), "shadow:old:1:"),
        (on_track("control", "2"), "control:old:2:"),
    ],
)
async def test_only_production_gets_the_real_state_key(rig, environment, prefix):
    await rig.set_up()
    for headers in ({contract.HEADER_KEY: "chat-7"}, {}):
        headers[contract.HEADER_TASK_ID] = "T-1"
        await rig.client.request(NAMES.lane_subject("stable", "x"), b"", 10, headers=headers)
    agent = rig.start_agent("stable", environment=environment)
    await rig.drained()
    assert [task.state_key for task in agent.tasks] == [prefix + "chat-7", prefix + "T-1"]
    assert {task.isolated for task in agent.tasks} == {bool(prefix)}


async def test_an_isolated_error_is_reported_and_not_retried(rig):
    await rig.set_up()
    await rig.fill_lane("stable", 1)
    rig.start_agent("stable", raise_error, environment=on_track("shadow"))
    await rig.drained()
    assert [record["outcome"] for record in await records(rig, 1)] == ["errored"]


async def test_a_drilled_error_is_retried_as_in_production(rig):
    async def second_time(task):
        assert task.isolated
        assert task.delivery == 2

    await rig.set_up()
    await rig.fill_lane("stable", 1)
    rig.start_agent("stable", second_time, environment=on_track("drill"))
    assert [record["outcome"] for record in await records(rig, 2)] == ["errored", "completed"]


@pytest.mark.parametrize("reaction", ["hangs", "breaks", "swallows the cancellation"])
async def test_a_stopped_isolated_pod_hands_its_task_back_unreported(rig, reaction):
    signalled = asyncio.Event()

    async def handle(task):
        if reaction == "breaks":
            await signalled.wait()
            raise ConnectionError("the sidecar is gone")
        with contextlib.suppress(*[] if reaction == "hangs" else [asyncio.CancelledError]):
            await hang(task)

    await rig.set_up(ack_wait=seconds(600))
    await rig.fill_lane("stable", 1)
    first = rig.start_agent("stable", handle, environment=on_track("shadow"), concurrency=2)
    await eventually(lambda: first.tasks)
    signalled.set()
    first.worker.stop()
    await first.stop()
    rig.start_agent("stable", environment=on_track("shadow"))
    await rig.drained()
    assert [(r["outcome"], r["delivery"]) for r in await records(rig, 1)] == [("completed", 2)]


async def test_a_failed_task_is_not_delivered_again(rig):
    await rig.set_up()
    await rig.fill_lane("stable", 1)
    agent = rig.start_agent("stable", lambda _: Result(outcome="failed"))
    await rig.drained()
    assert len(agent.tasks) == 1


async def test_the_retry_delay_doubles(rig):
    await rig.set_up(max_deliver=3)
    acks = await rig.client.subscribe(f"$JS.ACK.{NAMES.lanes_stream}.>")
    await rig.fill_lane("stable", 1)
    rig.start_agent("stable", raise_error, retry_delay=0.05)
    naks = [(await acks.next_msg(30)).data for _ in range(3)]
    assert naks == [b'-NAK {"delay": %d}' % seconds(delay) for delay in (0.05, 0.1, 0.2)]


async def test_a_thread_that_timed_out_keeps_its_slot_until_it_ends(rig):
    finish = threading.Event()
    await rig.set_up()
    await rig.fill_lane("stable", 2)
    environment = {contract.ENV_TIMEOUT_SECONDS: "0.2"}
    rig.start_agent("stable", lambda _: finish.wait(30) and None, environment=environment)
    try:
        [record] = await records(rig, 1)
        lane = await rig.lanes.read("stable")
    finally:
        finish.set()
    assert (record["outcome"], lane.deliveries, lane.waiting_pulls) == ("errored", 1, 0)
    await rig.drained()


async def test_it_never_holds_more_tasks_than_its_concurrency(rig):
    held = []

    async def look(_):
        held.append((await rig.lanes.read("stable")).in_hand)

    await rig.set_up()
    await rig.fill_lane("stable", 200)
    rig.start_agent("stable", look, concurrency=3)
    await rig.drained()
    assert max(held) == 3


@pytest.mark.parametrize(
    ("result", "kept"),
    [
        (Result(tools=("a",), output="x" * 70_000), {"tools"}),
        (Result(tools=("a",), output=object()), {"tools"}),
        (Result(tools=("a",), output=b"\xff"), {"tools"}),
        (Result(tools=("a" * 100,) * 1000, writing_tools=("a" * 100,) * 1000), set()),
    ],
    ids=["oversized", "object", "bytes", "too many tools"],
)
async def test_a_record_that_cannot_be_sent_whole_is_still_sent(rig, result, kept):
    await rig.set_up()
    await rig.fill_lane("stable", 1)
    rig.start_agent("stable", lambda _: result)
    [record] = await records(rig, 1)
    assert record["outcome"] == "completed"
    assert record.keys() & {"tools", "output"} == kept
    assert len(json.dumps(record)) < contract.MAX_RECORD_BYTES


@pytest.mark.parametrize(
    ("details", "kept"), [("", set()), ("calls, input,newer", {"input", "calls"})]
)
async def test_only_the_details_that_the_environment_names_are_published(rig, details, kept):
    await rig.set_up()
    await rig.fill_lane("stable", 1)
    result = Result(calls=[{"name": "look"}], context=["a passage"])
    environment = {contract.ENV_RECORD_DETAILS: details}
    rig.start_agent("stable", lambda _: result, environment=environment)
    [record] = await records(rig, 1)
    assert record.keys() & set(contract.DETAILS) == kept


async def test_a_record_fits_a_server_with_a_small_max_payload(tmp_path):
    with NatsServer(tmp_path, config="max_payload: 4096") as server:
        async with Rig(server.url) as rig:
            await rig.set_up()
            await rig.fill_lane("stable", 1)
            rig.start_agent("stable", lambda _: Result(output="x" * 5000))
            [record] = await records(rig, 1)
            await rig.drained()
    assert "output" not in record


async def test_outside_a_rollout_it_reads_the_users_consumer_within_its_limits(rig):
    await rig.set_up(max_batch=2, max_expires=seconds(1))
    ids = await rig.produce(10)
    agent = rig.start_agent(None, stream="TASKS", consumer="support", concurrency=5)
    await rig.routed()
    assert agent.ids == ids
    assert agent.tasks[0].subject == SUBJECT
    assert await rig.messages(NAMES.results_stream) == []


async def test_in_a_rollout_the_environment_wins_over_the_arguments(rig):
    await rig.set_up()
    await rig.produce(1, b"origin")
    await rig.fill_lane("stable", 1)
    agent = rig.start_agent("stable", stream="TASKS", consumer="support")
    await rig.lane_shows("stable", deliveries=1, work=0)
    assert [task.data for task in agent.tasks] == [b"{}"]


@pytest.mark.parametrize(
    ("change", "timeout", "message"),
    [
        ({"url": None}, "", "Set NATS_URL, or pass url= to Worker"),
        ({"stream": None}, "", "Set AGENTROLLOUT_STREAM, or pass stream="),
        ({"consumer": None}, "", "Set AGENTROLLOUT_CONSUMER, or pass consumer="),
        ({"concurrency": 0}, "", "concurrency must be at least 1, not 0"),
        ({"retry_delay": -1}, "", "retry_delay must be at least 0, not -1"),
        ({}, "10m", "AGENTROLLOUT_TIMEOUT_SECONDS must be a number of seconds, not '10m'"),
        ({}, "-1", "AGENTROLLOUT_TIMEOUT_SECONDS must be a number of seconds, not '-1'"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, change, timeout, message):
    for name in ("NATS_URL", contract.ENV_STREAM, contract.ENV_CONSUMER):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(contract.ENV_TIMEOUT_SECONDS, timeout)
    settings = {"url": "nats://unused.invalid", "stream": "TASKS", "consumer": "support"}
    with pytest.raises(ValueError, match=message):
        Worker(answer_async, **settings | change)


async def test_what_was_reported_outlives_an_error_and_the_key_is_a_digest(rig):
    def handler(task):
        task.report(kind="refund", metrics={"cost": 2, "refunded": False})
        if task.delivery == 1:
            raise RuntimeError
        return Result(kind="done", metrics={"refunded": True, "cost": float("nan"), "a b": 1})

    await rig.set_up()
    headers = {contract.HEADER_TASK_ID: "7", contract.HEADER_KEY: "ann@example.com"}
    await rig.client.publish(NAMES.lane_subject("stable", "x"), b"", headers=headers)
    agent = rig.start_agent("stable", handler)
    found = await records(rig, 2)

    assert [(r["outcome"], r["kind"], r["metrics"]) for r in found] == [
        ("errored", "refund", {"cost": 2, "refunded": False}),
        ("completed", "refund", {"cost": 2, "refunded": True}),
    ]
    assert {r["key"] for r in found} == {hashlib.sha256(b"ann@example.com").hexdigest()[:8]}
    assert sample(agent, "agentrollout_task_metric_squares_total", metric="cost") == 4
    flags = {
        value: sample(agent, "agentrollout_task_flags_total", metric="refunded", value=value)
        for value in ("true", "false")
    }
    assert flags == {"true": 0, "false": 1}


async def test_too_many_metrics_lose_neither_the_record_nor_the_bound_on_series(rig):
    await rig.set_up()
    await rig.client.publish(NAMES.lane_subject("stable", "x"), b"")
    agent = rig.start_agent("stable", lambda _: Result(metrics={f"m{n}": 2 for n in range(9999)}))
    [record] = await records(rig, 1)

    assert (record["outcome"], record.get("metrics")) == ("completed", None)
    names = {s.labels.get("metric") for family in agent.registry.collect() for s in family.samples}
    assert len(names - {None}) == contract.MAX_EXPORTED_METRICS
