import asyncio
import contextlib
import json
import secrets

import nats
import pytest
from prometheus_client import CollectorRegistry

from agentrollout import Result, Worker
from agentrollout.contract import ENV_RESULTS_SUBJECT, HEADER_TASK_ID
from agentrollout.pulling import round_trip
from agentrollout.stopping import close
from nats_rig import NAMES, SUBJECT, Rig
from rollout_api.configuration import open_connections
from rollout_evals.agents.interface import AgentUnavailableError
from rollout_evals.agents.nats import NatsAgent, SubjectError, listeners
from rollout_evals.agents.payloads import payload_of
from rollout_evals.suites.model import Scenario
from rollout_sandbox.nats_server import NatsServer

PATIENT = 60


def asking(text, **more):
    return Scenario(name="s", input=text, **more)


def agent_at(url, *subjects, **options):
    return NatsAgent(open_connections(url, None).nats["default"], *subjects, **options)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as running:
        yield running


@pytest.fixture
async def client(server):
    connected = await nats.connect(server.url)
    yield connected
    await close(connected)


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(listeners, "PATIENCE_SECONDS", PATIENT)


@pytest.fixture
def name():
    """Of this test's subject and stream."""
    return f"t{secrets.token_hex(4)}"


async def listen(client, subject, answer):
    await client.subscribe(subject, cb=answer)
    await round_trip(client)


@contextlib.asynccontextmanager
async def working(server, handler, **source):
    worker = Worker(
        handler, url=server.url, metrics_port=None, registry=CollectorRegistry(), **source
    )
    serving = asyncio.create_task(worker.serve())
    yield
    worker.stop()
    await serving


@pytest.mark.parametrize(
    ("scenario", "data"),
    [
        (asking("h\u00e9llo"), "h\u00e9llo".encode()),
        (asking({"n": [1, None]}), b'{"n":[1,null]}'),
        (
            asking("b", conversation=[{"role": "assistant", "content": "a"}]),
            b'{"messages":[{"role":"assistant","content":"a"},{"role":"user","content":"b"}]}',
        ),
    ],
)
def test_a_scenario_becomes_a_payload(scenario, data):
    payload = payload_of(scenario.model_copy(update={"headers": {"Tenant": "a"}}), "7")
    assert (payload.data, payload.headers) == (data, {"Tenant": "a", HEADER_TASK_ID: "7"})


async def test_each_task_in_a_stream_gets_its_own_record(server, client, name, monkeypatch):
    monkeypatch.setenv(ENV_RESULTS_SUBJECT, f"{name}.done")
    await client.jetstream().add_stream(name=name, subjects=[name])
    await client.jetstream().add_consumer(name, durable_name="agent")

    async def echo(task):
        return Result(output=task.json())

    async with (
        working(server, echo, stream=name, consumer="agent", concurrency=4),
        agent_at(server.url, name, f"{name}.*") as agent,
    ):
        records = await asyncio.gather(*(agent.run(asking(n), f"{n}", PATIENT) for n in range(20)))
    assert [record.output for record in records] == list(range(20))


async def test_a_record_may_name_the_tasks_position_as_a_router_does(server, client, name):
    await client.jetstream().add_stream(name=name, subjects=[name])

    async def answer(message):
        record = {"task_id": f"{name}:{message.metadata.sequence.stream}", "outcome": "escalated"}
        await client.publish(f"{name}.done", json.dumps(record).encode())

    await client.jetstream().subscribe(name, cb=answer)
    async with agent_at(server.url, name, f"{name}.done") as agent:
        assert (await agent.run(asking("a"), "1", PATIENT)).outcome == "escalated"


async def test_behind_a_router_each_run_gets_its_own_record(server):
    async def echo(task):
        return Result(output=[task.json()["say"], task.id])

    async with Rig(server.url) as rig:
        await rig.set_up()
        await rig.route(id_header="Ticket", id_pointer="/ticket/id")
        rig.start_router()
        rig.start_agent("stable", echo, concurrency=4)
        results = NAMES.results_subject("stable", "*")
        for id_from, own, headers, start in (
            (None, {}, {}, "TASKS:"),
            ("ticket", {}, {"Ticket": "T-1"}, "eval-"),
            ("/ticket/id", {}, {}, "eval-"),
            ("/ticket/id", {"ticket": {"id": 7}}, {}, "7"),
        ):
            scenarios = [asking(own | {"say": n}, headers=headers) for n in range(4)]
            async with agent_at(server.url, SUBJECT, results, id_from=id_from) as agent:
                runs = (agent.run(each, f"{n}", PATIENT) for n, each in enumerate(scenarios))
                outputs = [record.output for record in await asyncio.gather(*runs)]
            assert [said for said, _ in outputs] == [0, 1, 2, 3]
            assert all(task_id.startswith(start) for _, task_id in outputs)


async def test_a_shared_id_is_never_given_an_earlier_tasks_record(server, client, name):
    async def answer(message):
        if json.loads(message.data)["id"] == "easy":
            for task_id in ("hard", "easy"):
                record = {"task_id": task_id, "outcome": "completed", "output": 1}
                await client.publish(f"{name}.done", json.dumps(record).encode())

    await listen(client, name, answer)
    async with agent_at(server.url, name, f"{name}.done", id_from="/id") as agent:
        await agent.run(asking({"id": "easy"}), "1", PATIENT)
        assert (await agent.run(asking({"id": "hard"}), "2", 0.3)).outcome == "errored"
        with pytest.raises(AgentUnavailableError, match="may yet be answered"):
            await agent.run(asking({"id": "hard"}), "3", PATIENT)


async def test_a_core_agents_reply_is_the_output_that_its_record_lacks(server, client, name):
    async def answer(message):
        await client.publish(message.reply, b'{"said": "hi"}')
        for task_id in ("another", message.headers[HEADER_TASK_ID]):
            record = {"task_id": task_id, "outcome": "completed", "tools": [task_id[:4]]}
            await client.publish(f"{name}.done", json.dumps(record).encode())

    await listen(client, name, answer)
    async with agent_at(server.url, name, f"{name}.done") as agent:
        record = await agent.run(asking("a"), "1", PATIENT)
    assert (record.output, record.tools) == ({"said": "hi"}, ("eval",))


@pytest.mark.parametrize(
    ("reply", "headers", "outcome", "output"),
    [
        ("plain words", None, "completed", "plain words"),
        ('{"outcome": "failed"}', None, "completed", {"outcome": "failed"}),
        ('{"task_id": "ID", "outcome": "failed", "output": 3}', None, "failed", 3),
        ("", {"Nats-Service-Error": "no"}, "errored", None),
    ],
)
async def test_an_agent_may_only_reply(server, client, name, reply, headers, outcome, output):
    async def answer(message):
        data = reply.replace("ID", message.headers[HEADER_TASK_ID]).encode()
        await client.publish(message.reply, data, headers=headers)

    await listen(client, name, answer)
    async with agent_at(server.url, name) as agent:
        record = await agent.run(asking("a"), "1", PATIENT)
    assert (record.outcome, record.output) == (outcome, output)
    assert record.duration_ms > 0


async def test_a_subject_that_nobody_listens_on_is_unavailable(server, name):
    async with agent_at(server.url, name, f"{name}.done") as agent:
        with pytest.raises(AgentUnavailableError, match=f"Nothing listens on {name}"):
            await agent.run(asking("a"), "1", PATIENT)


async def test_nothing_is_left_in_a_stream_that_nobody_reads(server, client, name, monkeypatch):
    monkeypatch.setattr(listeners, "PATIENCE_SECONDS", 0)
    await client.jetstream().add_stream(name=name, subjects=[name])
    await client.jetstream().add_consumer(name, durable_name="agent")
    with pytest.raises(SubjectError, match="--results-subject"):
        await agent_at(server.url, name).__aenter__()
    async with agent_at(server.url, name, f"{name}.done") as agent:
        with pytest.raises(AgentUnavailableError, match="No agent reads"):
            await agent.run(asking("a"), "1", PATIENT)
    assert (await client.jetstream().stream_info(name)).state.messages == 0


async def test_an_agent_that_tasks_start_is_waited_for(server, client, name):
    await client.jetstream().add_stream(name=name, subjects=[name])

    async def start(message):
        record = {"task_id": message.headers[HEADER_TASK_ID], "outcome": "completed", "output": 1}
        await client.publish(f"{name}.done", json.dumps(record).encode())

    await listen(client, name, start)
    async with agent_at(server.url, name, f"{name}.done", starts_on_demand=True) as agent:
        assert (await agent.run(asking("a"), "1", PATIENT)).output == 1


async def test_silence_is_an_error_only_of_an_agent_that_was_heard(server, client, name):
    async def answer(message):
        if message.data == b"easy":
            await client.publish(message.reply, b"done")

    await listen(client, name, answer)
    async with agent_at(server.url, name) as agent:
        with pytest.raises(AgentUnavailableError, match="had a reply"):
            await agent.run(asking("hard"), "1", 0.05)
        await agent.run(asking("easy"), "2", PATIENT)
        assert (await agent.run(asking("hard"), "3", 0.05)).outcome == "errored"


async def test_a_malformed_record_or_a_huge_task_is_named(server, client, name):
    async def answer(message):
        record = {"task_id": message.headers[HEADER_TASK_ID], "outcome": "success"}
        await client.publish(f"{name}.done", json.dumps(record).encode())

    await listen(client, name, answer)
    async with agent_at(server.url, name, f"{name}.done") as agent:
        with pytest.raises(AgentUnavailableError, match="maximum payload"):
            await agent.run(asking("a" * (client.max_payload - 1)), "1", PATIENT)
        with pytest.raises(AgentUnavailableError, match="not valid: outcome"):
            await agent.run(asking("a"), "2", PATIENT)


async def test_a_server_that_goes_away_decides_nothing(tmp_path):
    with contextlib.ExitStack() as running:
        url = running.enter_context(NatsServer(tmp_path)).url
        client, heard = await nats.connect(url, allow_reconnect=False), asyncio.Queue()
        await listen(client, "tasks", heard.put)
        async with agent_at(url, "tasks") as agent:
            waiting = asyncio.create_task(agent.run(asking("a"), "1", PATIENT))
            await asyncio.wait_for(heard.get(), PATIENT)
            await close(client)
            await asyncio.to_thread(running.close)
            with pytest.raises(AgentUnavailableError, match="NATS"):
                await waiting


@pytest.mark.parametrize(
    "subjects",
    [("a.*",), ("a b",), ("a\r\nPUB b 0",), ("",), ("a..b",), ("a", "b.>.c"), ("a.b", "a.>")],
)
def test_a_subject_that_cannot_work_is_refused(subjects):
    with pytest.raises(SubjectError):
        agent_at("nats://127.0.0.1:1", *subjects)


async def test_a_login_that_may_not_hear_the_records_sends_nothing(tmp_path):
    denied = '{user: eval, password: pass, permissions: {subscribe: {deny: "done"}}}'
    config = f"authorization {{users: [{{user: agent, password: pass}}, {denied}]}}"
    (tmp_path / "password").write_text("pass\n")
    with NatsServer(tmp_path, config=config, jetstream=False) as server:
        client = await nats.connect(server.url, user="agent", password="pass")
        tasks = await client.subscribe("tasks")
        await round_trip(client)
        login = {"user": "eval", "password_file": tmp_path / "password"}
        connection = open_connections(server.url, None).nats["default"].model_copy(update=login)
        async with NatsAgent(connection, "tasks", "done") as agent:
            with pytest.raises(AgentUnavailableError, match="permissions violation"):
                await agent.run(asking("a"), "1", PATIENT)
        await round_trip(client)
        await close(client)
    assert tasks.delivered == 0


async def test_an_sdk_agent_in_a_queue_group_gives_its_record(server, name, monkeypatch):
    monkeypatch.setenv(ENV_RESULTS_SUBJECT, f"{name}.done")

    async def answer(task):
        task.respond(task.data.upper())
        return Result(input_tokens=7)

    async with (
        working(server, answer, subject=name, queue="agents"),
        agent_at(server.url, name, f"{name}.done") as agent,
    ):
        async with asyncio.timeout(PATIENT):
            record = None
            while record is None:
                with contextlib.suppress(AgentUnavailableError):  # It has yet to join.
                    record = await agent.run(asking("hi"), secrets.token_hex(4), PATIENT)
    assert (record.output, record.input_tokens) == ("HI", 7)
