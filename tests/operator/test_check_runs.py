"""A suite's run against a real Worker on a bare NATS server, with a stand-in for the judge.

The operator and the agent have only the NATS permissions that the manual lists.
"""

import asyncio
import contextlib

import nats
import pytest
import yaml
from prometheus_client import CollectorRegistry

from agentrollout import Result, Worker, contract
from judge_server import JudgeServer, failure, good_calibration
from rollout_api.checks import Checks
from rollout_api.connections import JudgeConnection
from rollout_api.spec import Spec
from rollout_backends.buckets import Entry
from rollout_backends.jetstream import NANOSECONDS, JetStream
from rollout_backends.names import VERDICTS_BUCKET, Names
from rollout_backends.origin import Origin
from rollout_backends.probes import DeliveryPolicy, Probes
from rollout_backends.verdicts import Verdicts
from rollout_cli.plugin.nats_permissions import core_permissions, nats_permissions
from rollout_evals.suites.model import Judging
from rollout_operator import children
from rollout_operator.checking import running
from rollout_operator.revisions import Revision
from rollout_operator.suites import open_gate
from rollout_sandbox.certificates import Certificates
from rollout_sandbox.nats_server import NatsServer
from simulated_rollout import MINIMAL_SPEC

CHECKS = Checks(config_map="suite")
JUDGING = {"model": "judge-model", "criteria": [{"name": "relevancy"}]}
POLICY = DeliveryPolicy(30 * NANOSECONDS, 2)


def gate(*, calibrated=True, **written):
    scenarios = [{"name": name, "input": {"ask": name}} for name in ("a", "b", "c")]
    written = {"scenarios": scenarios, "rules": {"answers": "size(output) > 0"}} | written
    data = {"suite.yaml": yaml.safe_dump(written)}
    if calibrated:
        data["suite.calibration.json"] = good_calibration(Judging.model_validate(JUDGING))
    return open_gate(CHECKS, {"data": data})


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return found


class Bench:
    def __init__(self, url, client, delivery, stack, monkeypatch):
        self._delivery = delivery
        self._url, self._stack, self._monkeypatch = url, stack, monkeypatch
        self.jetstream, self.names = JetStream(client), Names("acme", "support")
        self.judge = stack.enter_context(JudgeServer())
        self.tasks = []

    async def start_agent(self, answer, **tasks):
        """With the environment that its pod would get."""
        delivery = self._delivery
        source = {"core": {"subject": "tasks", "queue": "q"}} if delivery == "Core" else {}
        tasks = (source or MINIMAL_SPEC["tasks"]) | tasks
        self.spec = Spec.model_validate(MINIMAL_SPEC | {"isolation": {}, "tasks": tasks})
        owner, revision = children.Owner(self.names, "uid"), Revision.of(self.spec.template, {})
        built = children.deployment(
            owner, self.spec, "check", revision, 1, 1, is_pushed=delivery == "Push"
        )
        for variable in built["spec"]["template"]["spec"]["containers"][0]["env"]:
            self._monkeypatch.setenv(variable["name"], variable["value"])

        async def handle(task):
            self.tasks.append(task)
            return await answer(task)

        probes = self.probes()
        await probes.ensure("uid/1", Origin("TASKS", "support", delivery), POLICY)
        assert not await probes.is_bound()
        worker = Worker(
            handle, concurrency=64, url=self._url, metrics_port=None, registry=CollectorRegistry()
        )
        serving = asyncio.create_task(worker.serve())
        self._stack.push_async_callback(asyncio.wait, [serving])
        self._stack.callback(worker.stop)
        async with asyncio.timeout(60):
            while not await probes.is_bound():  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    def probes(self):
        return Probes(self.jetstream, self.names, "check")

    def run(self, opened, **login):
        """As a new operator would, with nothing in memory."""
        settings = {"namespaces": ["*"], "url": self.judge.url, "models": ["judge-model"]}
        judge = JudgeConnection.model_validate(settings | login)
        job = running.Job("uid", 1, opened, self.spec.tasks, judge, "tasks.new")
        verdicts = Verdicts(self.jetstream, self.names)
        runner = running.Runner(job, self.probes(), verdicts, lambda: None)
        self._stack.push_async_callback(runner.close)
        return runner

    @property
    def asked(self):
        return sorted(task.json()["ask"] for task in self.tasks)


async def decided(runner):
    await until(lambda: runner.progress.has_passed is not None)
    return runner.progress


async def echo(task):
    return Result(output=task.json()["ask"], input_tokens=10)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    listed = nats_permissions("acme", "support", "TASKS", "support")
    listed += core_permissions("acme", "support", "tasks").replace("_USER", "_CORE")
    users = "".join(
        f"{{user: {user}_{kind}, password: secret, permissions: ${user}_{kind}}}\n"
        for user in ("OPERATOR", "ROUTER", "STABLE", "SHADOW", "DRILLS")
        for kind in ("USER", "CORE")
    )
    settings = f"{listed}authorization {{ users: [{users}] }}"
    with NatsServer(tmp_path_factory.mktemp("nats"), "oldest", settings) as serving:
        yield serving


@pytest.fixture
def delivery():
    return "Pull"


@pytest.fixture
async def bench(server, delivery, monkeypatch):
    monkeypatch.setattr(running, "FIRST_PAUSE_SECONDS", 0.02)
    async with contextlib.AsyncExitStack() as stack:
        kind = "CORE" if delivery == "Core" else "USER"
        operator, agent = (
            server.url.replace("//", f"//{user}_{kind}:secret@") for user in ("OPERATOR", "SHADOW")
        )
        client = await nats.connect(operator)
        stack.push_async_callback(client.close)
        bench = Bench(agent, client, delivery, stack, monkeypatch)
        await bench.probes().delete()
        await Verdicts(bench.jetstream, bench.names).delete(keep_reasons=False)
        yield bench


@pytest.mark.parametrize("delivery", ["Pull", "Push", "Core"])
async def test_a_restart_goes_on_from_nats_and_spends_nothing_twice(bench):
    released = asyncio.Event()

    async def slow_on_c(task):
        if task.json()["ask"] == "c":
            await released.wait()
        return await echo(task)

    bench.judge.decide = lambda asked: (0.2, "Off the point.") if asked.output == "c" else 0.9
    await bench.start_agent(slow_on_c)
    first = bench.run(gate(judge=JUDGING))
    await until(lambda: first.progress.finished == 2 and len(bench.tasks) == 3)
    await first.close()
    second = bench.run(gate(judge=JUDGING))
    await until(lambda: second.progress.finished == 2)
    released.set()
    progress = await decided(second)
    assert progress.failures == ("c: relevancy scored 0.2 (needs 0.7)",)
    assert (progress.has_passed, bench.asked, len(bench.judge.requests)) == (False, [*"abc"], 3)

    await Verdicts(bench.jetstream, bench.names).delete(keep_reasons=True)
    reasons = Entry(bench.jetstream, VERDICTS_BUCKET, bench.names.reasons_key)
    assert b"Off the point." in (await reasons.read()).value
    await Verdicts(bench.jetstream, bench.names).delete(keep_reasons=False)
    assert not (await reasons.read()).value


async def test_a_judge_that_is_down_decides_nothing_until_it_is_back(bench):
    bench.judge.decide = failure(401, "Private words.")
    await bench.start_agent(echo)
    runner = bench.run(gate(judge=JUDGING))
    fault = await until(lambda: runner.progress.fault)
    assert (fault.reason, runner.progress.has_passed) == ("JudgeUnavailable", None)
    assert "refused the key" in fault.message
    assert "Private" not in fault.message
    bench.judge.decide = 0.9
    assert (await decided(runner)).has_passed
    assert bench.asked == [*"abc"]


async def test_the_judge_is_reached_with_its_key_and_authority(bench, tmp_path):
    certificates, key = Certificates(tmp_path / "tls"), tmp_path / "key"
    certificates.generate()
    await bench.start_agent(echo)
    with JudgeServer(api_key="right", tls=certificates.server_context()) as judge:
        tls = {
            "caFile": certificates.authority,
            "certFile": certificates.admin,
            "keyFile": certificates.admin_key,
        }
        runner = bench.run(gate(judge=JUDGING), url=judge.url, apiKeyFile=key, tls=tls)
        assert "Cannot read" in (await until(lambda: runner.progress.fault)).message
        key.write_bytes(b"\xef\xbb\xbfright\r\n")
        assert (await decided(runner)).has_passed


@pytest.mark.parametrize("answer", [0.0, failure(401)])
async def test_an_uncalibrated_judge_stops_nothing(bench, answer):
    bench.judge.decide = answer
    await bench.start_agent(echo)
    assert (await decided(bench.run(gate(judge=JUDGING, calibrated=False)))).has_passed


@pytest.mark.parametrize("answered_first", [0, 1])
async def test_an_outage_of_the_model_condemns_nothing(bench, answered_first):
    is_down = True

    async def answer(task):
        is_hit = is_down and len(bench.tasks) > answered_first
        return Result(outcome="errored") if is_hit else await echo(task)

    await bench.start_agent(answer)
    runner = bench.run(gate(concurrency=1))
    await until(lambda: len(bench.tasks) > 12)
    assert (runner.progress.fault.reason, runner.progress.has_passed) == ("AgentErrors", None)
    is_down = False
    assert (await decided(runner)).has_passed


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_scenario_that_errors_twice_while_another_works_has_failed(bench, hangs):
    async def answer(task):
        if task.json()["ask"] != "b":
            return await echo(task)
        return await asyncio.Event().wait() if hangs else Result(outcome="errored")

    await bench.start_agent(answer)
    progress = await decided(bench.run(gate(timeout="1s" if hangs else "1m")))
    assert progress.has_passed is False
    assert "b: its outcome is errored" in progress.failures


async def test_an_error_that_used_up_a_retry_is_sent_again(bench):
    first_answers = [Result(outcome="errored"), Result(output="")]

    async def answer(task):
        return first_answers.pop(0) if first_answers else await echo(task)

    await bench.start_agent(answer)
    assert (await decided(bench.run(gate(concurrency=1, retries=1)))).has_passed


async def test_an_agent_that_sends_no_records_is_held_before_the_round_is_over(bench):
    await bench.start_agent(lambda _: asyncio.Event().wait())
    runner = bench.run(gate(timeout="1s", repeats=50))
    fault = await until(lambda: runner.progress.fault)
    assert (fault.reason, runner.progress.has_passed) == ("AgentErrors", None)
    assert "in a row had no result record" in fault.message


async def test_a_run_stops_though_the_client_swallows_a_cancellation(bench, monkeypatch):
    await bench.start_agent(lambda _: asyncio.Event().wait())
    runner = bench.run(gate(concurrency=1, timeout="10m"))
    await until(lambda: bench.tasks)
    request, is_caught = bench.jetstream.client.request, asyncio.Event()

    async def swallow_once(*arguments, **options):
        if not is_caught.is_set():
            is_caught.set()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return await request(*arguments, **options)

    monkeypatch.setattr(bench.jetstream.client, "request", swallow_once)
    async with asyncio.timeout(60):
        await is_caught.wait()
        await runner.close()
    assert bench.asked == ["a"]


async def test_a_broken_rule_fails_it_whatever_else_errored(bench):
    async def answer(task):
        return await echo(task) if task.json()["ask"] == "a" else Result(outcome="errored")

    await bench.start_agent(answer)
    progress = await decided(bench.run(gate(rules={"never a": "output != 'a'"})))
    assert (progress.failures[0], bench.asked) == ("a: rule never a is broken", [*"abc"])


@pytest.mark.parametrize("id_from", [{"header": "Job"}, {"jsonPointer": "/job/id"}])
async def test_a_task_has_its_id_and_key_where_the_agent_looks_for_them(bench, id_from):
    await bench.start_agent(echo, idFrom=id_from, stickyHeader="Chat")
    await decided(bench.run(gate()))
    task = bench.tasks[0]
    assert (task.headers.get("Job") or task.json()["job"]["id"]) == task.id
    assert task.headers["Chat"] == task.headers[contract.HEADER_KEY] == task.id
    assert (task.subject, task.isolated) == ("tasks.new", True)


async def test_an_edited_suite_is_not_judged_on_the_old_ones_answers(bench):
    await bench.start_agent(echo)
    assert (await decided(bench.run(gate()))).has_passed
    edited = gate(scenarios=[{"name": "a", "input": {"ask": ""}}])
    assert (await decided(bench.run(edited))).failures == ("a: rule answers is broken",)


async def test_another_attempt_finds_nothing_of_the_last(bench):
    await bench.start_agent(echo)
    await decided(bench.run(gate()))
    for run, records in (("uid/1", 3), ("uid/2", 0)):
        probes = bench.probes()
        await probes.ensure(run, Origin("TASKS", "support"), POLICY)
        await probes.read()
        assert len(probes.records) == records


@pytest.mark.parametrize(
    ("data", "reason", "words"),
    [
        ({"other.yaml": ""}, "SuiteMissing", "no key suite.yaml (it has: other.yaml)"),
        ({"suite.yaml": "rules:\n  pays: output >\n"}, "SuiteInvalid", "suite.yaml:2: "),
        ({"suite.yaml": "outputSchema: gone.json\n"}, "SuiteInvalid", "gone.json"),
    ],
)
def test_a_bad_suite_is_refused_with_its_key_and_line(data, reason, words):
    fault = open_gate(CHECKS, {"data": data})
    assert fault.reason == reason
    assert words in fault.message
