"""Runs on a real NATS server, with the proxy and a one-call agent in this process."""

import asyncio
import contextlib
import dataclasses
import socket

import aiohttp
import pytest

from agentrollout import Result, contract
from model_server import ModelServer
from nats_fixtures import delivery, release, rig, shared_servers
from nats_rig import NAMES, SOURCE, Agent, seconds
from rollout_api.drills import Drills
from rollout_api.spec import CoreSource, Tasks
from rollout_backends.origin import Origin
from rollout_backends.probes import Probes
from rollout_evals.agents.payloads import Payload
from rollout_evals.chaos.drills import steps
from rollout_evals.chaos.drills.catalogue import DRILLS
from rollout_evals.chaos.drills.setup import Setup
from rollout_evals.chaos.proxy import model
from rollout_evals.chaos.proxy.current_fault import CurrentFault
from rollout_evals.chaos.proxy.event_log import EventLog
from rollout_evals.chaos.proxy.station import Station
from rollout_evals.chaos.running import run_drills
from rollout_sandbox.loopback import HOST
from waiting import eventually

__all__ = ["delivery", "release", "rig", "shared_servers"]

LIMITS = {"rateLimit": "1h", "modelDelay": "300ms", "burst": 6, "maxConcurrency": 2}
CORE = CoreSource(subject="tasks", queue="workers")


class LocalCopy:
    def __init__(self):
        self.printed = []
        self.log = EventLog(self.printed.append)
        self.fault = CurrentFault(self.log)

    async def inject(self, fault):
        self.fault.arm(fault)

    async def events(self):
        self.log.emit("Memory", size=1)
        return list(self.printed)

    async def crashes(self):
        return 0

    async def kill(self):
        await self.agent.worker._client.close()


class LocalCopier:
    """Its agent raises on any answer but 200. It fails the task `fail`, and on `leak` it hangs
    up on a slow model but keeps the slot."""

    def __init__(self, rig, upstream, delivery):
        self.url, self.upstream, self.running = rig.url, upstream, 0
        lane = {contract.ENV_STREAM: NAMES.stream_of("drill"), contract.ENV_CONSUMER: "drill"}
        group = {contract.ENV_SUBJECT: NAMES.deliver_subject("drill"), contract.ENV_QUEUE: "drill"}
        self.environment = (group if delivery == "Core" else lane) | {
            contract.ENV_TRACK: "drill",
            contract.ENV_RESULTS_SUBJECT: NAMES.probe_subject("drill", "results", "new"),
        }

    @contextlib.asynccontextmanager
    async def copy(self, services, seconds):
        async def handle(task):
            if task.data == b"fail":
                return Result(outcome="failed")
            if task.data == b"leak" and copy.fault.armed:
                calling = asyncio.create_task(ask())
                await eventually(lambda: sum(event.faulted for event in copy.printed) >= 2)
                calling.cancel()
                await closing.wait()
            return await ask()

        async def ask():
            url = f"http://{HOST}:{port}/v1/messages"
            async with session.post(url, json={"messages": []}, raise_for_status=True) as answer:
                await answer.json()
            return Result()

        with socket.create_server((HOST, 0)) as free:
            port = free.getsockname()[1]
        copy, closing = LocalCopy(), asyncio.Event()
        station = Station(HOST, (port,), self.upstream, copy.fault, copy.log)
        async with model.serve(station), aiohttp.ClientSession() as session:
            copy.agent = Agent(handle, self.environment, url=self.url, concurrency=2)
            self.running += 1
            try:
                yield copy
            finally:
                self.running -= 1
                copy.fault.arm(None)
                closing.set()
                with contextlib.suppress(ConnectionError):
                    await copy.agent.stop()


@pytest.fixture
def run(rig):
    async def run(*names, probes=(b"ask",), on="Pull", limits=LIMITS, upstream=None, **options):
        origin = Origin("TASKS", "support", on, max_deliver=3)
        setup = Setup(
            Drills(model={"env": "URL", "contextWindow": 1000}, contradiction="ask", limits=limits),
            Tasks(core=CORE) if on == "Core" else Tasks(jetstream=SOURCE),
            tuple(Payload(each, {}) for each in probes),
            dataclasses.replace(origin, **options.pop("origin", {})),
        )
        copier = LocalCopier(rig, upstream or server.url, on)
        changes = options.pop("changes", {})
        results = await run_drills(
            [dataclasses.replace(d, **changes) for name in names for d in DRILLS if d.name == name],
            setup,
            copier,
            Probes(rig.jetstream, NAMES, "drill"),
            **{"time_limit": 200} | options,
        )
        assert copier.running == 0
        return [f"{result.state}: {result.message}" for result in results]

    with ModelServer() as server:
        yield run


@pytest.mark.parametrize("on", ["Pull", "Push", "Core"])
async def test_a_burst_is_measured_on_the_first_probe_that_works(run, on):
    [result] = await run("task-burst", probes=(b"fail", b"ask"), on=on)
    assert result.startswith("Passed: ")
    assert result.endswith("at once (limit 2). All 6 tasks finished.")


@pytest.mark.parametrize("on", ["Pull", "Push"])
async def test_a_killed_copys_task_reaches_the_other(run, on):
    [result] = await run("pod-kill", on=on, origin={"ack_wait": seconds(1), "max_deliver": -1})
    assert result.startswith("Passed: Another pod had the task")


async def test_a_long_ack_wait_fails_with_the_fix(run):
    limits, origin = {"reassignment": "200ms"}, {"ack_wait": seconds(600)}
    [result] = await run("pod-kill", limits=limits, origin=origin)
    assert result.startswith("Failed: The task was not reassigned within 0.2 s. Lower the")


async def test_an_agent_that_leaves_retries_to_nats_meets_the_consumers_limit(run):
    limited, malformed = await run("model-rate-limit", "malformed-json")
    assert limited.startswith("Failed: The task errored on all 3 deliveries.")
    assert malformed.startswith("Passed: It ended as errored after 3 model calls")


async def test_a_task_that_its_consumer_holds_back_is_waited_for(run):
    async def with_no_patience(stage):
        await steps.first_answer(stage)
        await stage.until(lambda seen: seen.tasks[0].is_over, 0)

    origin = {"ack_wait": seconds(120), "max_deliver": 2}
    [result] = await run("malformed-json", origin=origin, changes={"steps": with_no_patience})
    assert result.startswith("Passed: It ended as errored after 2 model calls")


async def test_on_core_nats_the_next_task_shows_recovery_and_is_no_retry(run):
    assert await run("model-rate-limit", on="Core") == [
        "NotRun: It retried no refused call, so no back-off was seen."
    ]


async def test_timeouts_that_leak_every_slot_fail(run):
    limits = {"modelDelay": "1h", "maxConcurrency": 2, "recovery": "200ms"}
    [result] = await run("model-slow", probes=(b"leak",), limits=limits)
    assert result.startswith("Failed: It then got a new task.")
    assert result.endswith("See that a timeout frees the task's slot.")


async def test_what_does_not_apply_is_not_run(run):
    killed, throttled, full = await run("pod-kill", "firestore-throttle", "context-full", on="Core")
    assert killed.startswith("NotRun: Core NATS delivers at most once")
    assert throttled == "NotRun: Set spec.drills.firestore."
    assert full.startswith("NotRun: It made no further model call")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"probes": ()}, "Set spec.drills.probes."),
        ({"probes": (b"fail",)}, "With no fault, the copy completed no probe"),
        ({"limits": {"burst": 2}}, "Set spec.drills.limits.burst above"),
        ({"time_limit": 0}, "The run reached its time limit."),
    ],
)
async def test_a_drill_that_can_show_nothing_says_why(run, options, words):
    [result] = await run("task-burst", **options)
    assert result.startswith(f"NotRun: {words}")


async def test_a_model_that_is_down_is_named(run):
    with socket.socket() as deaf:
        deaf.bind((HOST, 0))
        [result] = await run("malformed-json", upstream=f"http://{HOST}:{deaf.getsockname()[1]}")
    assert result.startswith("NotRun: A real server failed")


async def test_the_time_limit_ends_a_drill_and_its_copy(run):
    results = await run("model-slow", "contradiction", limits={"modelDelay": "1h"}, time_limit=0.5)
    assert results == ["NotRun: The run reached its time limit."] * 2


async def test_a_run_can_stop_at_its_first_failure(run):
    told = []
    failed, left = await run(
        "contradiction",
        "task-burst",
        stop_at_first_failure=True,
        on_progress=lambda drill, result: told.append((drill.number, result and result.state)),
    )
    assert failed.startswith("Failed: The task ended as completed.")
    assert left == "NotRun: The run stopped when contradiction failed."
    assert told == [(11, None), (11, "Failed"), (10, "NotRun")]
