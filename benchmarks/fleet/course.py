"""What the fleet is put through: a cold start, idling, canaries with edits, and a restart."""

import asyncio
import contextlib
import itertools
import math
import os
import random
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import aiohttp
from kubernetes.aio.client import ApiClient
from nats.aio.client import Client

from benchmarks.fleet import measures
from benchmarks.fleet.measures import Figures, Measure
from benchmarks.fleet.stand_ins import StandIns, agent_rollout
from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_operator.edge.kube import CONFIG_MAPS, ROLLOUTS, Kube, Resource
from rollout_sandbox.installation import Installation
from rollout_sandbox.loopback import Port
from rollout_sandbox.processes import Process

ROLLOUTS_A_NAMESPACE = 10
PROMPT = "Be brief and kind. " * 200
TASKS_A_MINUTE = 40
EDITS_A_SECOND = 2
SCRAPE_SECONDS = 30
# Until each rollout has had a pass that changed nothing.
SETTLE_SECONDS = 35
TIMEOUT_SECONDS = 1200
WRITES = re.compile(
    r'^apiserver_request_total\{(?!.*resource="leases").*verb="(?:POST|PUT|PATCH|APPLY|DELETE\w*)"'
    r".* (\S+)$",
    re.M,
)


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def for_each(rollouts: Iterable[Names], act: Callable[[Names], Awaitable[object]]) -> None:
    """Eight at a time."""
    left = iter(rollouts)

    async def work() -> None:
        for names in left:
            await act(names)

    await asyncio.gather(*(work() for _ in range(8)))


class Fleet:
    def __init__(
        self,
        sandbox: Installation,
        api: ApiClient,
        client: Client,
        http: aiohttp.ClientSession,
        count: int,
    ) -> None:
        self.sandbox, self.api, self.client, self.http = sandbox, api, client, http
        self.stand_ins = StandIns(api, client)
        self.rollouts = [
            Names(f"tenant-{n // ROLLOUTS_A_NAMESPACE}", f"agent-{n % ROLLOUTS_A_NAMESPACE}")
            for n in range(count)
        ]
        self.canaries = self.rollouts[::10]
        self.replicas = dict.fromkeys(self.rollouts, 1)
        self.to_edit = itertools.cycle(random.Random(0).sample(self.rollouts, count))
        self.figures: Figures = {}

    async def measure(self, seconds: float) -> Figures:
        async with asyncio.TaskGroup() as group:
            beside = [group.create_task(self.stand_ins.run()), group.create_task(self.scrape())]
            await self.start_cold()
            await self.idle(seconds)
            beside.append(group.create_task(self.publish()))
            await self.start_canaries()
            await self.be_busy(seconds)
            await self.restart()
            for task in beside:
                task.cancel()
        return self.figures

    async def start_cold(self) -> None:
        self.say("creating")
        for namespace in dict.fromkeys(names.namespace for names in self.rollouts):
            await self.create_namespace(namespace)
        await for_each(self.rollouts, self.create_rollout)
        self.say("starting from cold")
        began = time.monotonic()
        self.sandbox.operator.start()
        await self.until(r'phase\{.*phase="Healthy"', len(self.rollouts))
        self.figures[measures.COLD] = time.monotonic() - began
        self.figures[measures.COLD_CPU] = cpu_seconds(self.sandbox.operator)

    async def create_namespace(self, namespace: str) -> None:
        await Kube(self.api, None).create(
            Resource("api/v1", "namespaces"), {"metadata": {"name": namespace}}
        )
        await Kube(self.api, namespace).create(
            Resource("api/v1", "serviceaccounts"), {"metadata": {"name": "default"}}
        )
        stream = {"name": namespace, "subjects": [f"tasks.{namespace}.*"]}
        await JetStream(self.client).ensure_stream(stream)

    async def create_rollout(self, names: Names) -> None:
        consumer = {
            "durable_name": names.rollout,
            "filter_subject": f"tasks.{names.route_key}",
            "ack_policy": "explicit",
        }
        await JetStream(self.client).create_durable(names.namespace, consumer)
        kube = Kube(self.api, names.namespace)
        prompt = {"metadata": {"name": f"{names.rollout}-prompt"}, "data": {"text": PROMPT}}
        await kube.create(CONFIG_MAPS, prompt)
        await kube.create(ROLLOUTS, agent_rollout(names.rollout, names.namespace))

    async def idle(self, seconds: float) -> None:
        self.say("idle")
        await asyncio.sleep(SETTLE_SECONDS)
        writes = await self.api_writes()
        await self.load_during(asyncio.sleep(seconds), measures.IDLE_OPERATOR, measures.IDLE_ROUTER)
        self.figures[measures.IDLE_WRITES] = await self.api_writes() - writes

    async def start_canaries(self) -> None:
        self.say("starting canaries")
        image = {"/spec/template/spec/containers/0/image": "registry.example.com/agents/support:2"}
        await for_each(
            self.canaries, lambda n: Kube(self.api, n.namespace).patch(ROLLOUTS, n.rollout, image)
        )
        await self.until_in_canary()

    async def be_busy(self, seconds: float) -> None:
        self.say("editing")
        edits: list[asyncio.Task[float]] = []
        done, began = self.stand_ins.tasks_done, time.monotonic()

        async def keep_editing() -> None:
            while time.monotonic() < began + seconds:
                edits.append(asyncio.create_task(self.edit()))
                await asyncio.sleep(1 / EDITS_A_SECOND)

        await self.load_during(keep_editing(), measures.BUSY_OPERATOR, measures.BUSY_ROUTER)
        self.figures[measures.BUSY_TASKS] = (self.stand_ins.tasks_done - done) / (
            time.monotonic() - began
        )
        delays = sorted(await asyncio.gather(*edits))
        self.figures[measures.EDIT_MEDIAN] = delays[len(delays) // 2]
        self.figures[measures.EDIT_P99] = delays[math.ceil(0.99 * len(delays)) - 1]
        await self.until_in_canary()

    async def restart(self) -> None:
        self.say("restarting")
        operator, began = self.sandbox.operator, time.monotonic()
        peak = peak_megabytes(operator)
        operator.kill()
        operator.start()
        passed = r"last_pass_timestamp_seconds\{"
        await self.until(passed, 1)
        converging = asyncio.create_task(self.until(passed, len(self.rollouts)))
        edits = []
        while not converging.done():
            edits.append(asyncio.create_task(self.edit()))
            await asyncio.wait([converging], timeout=1)
        await converging
        self.figures[measures.RESTART] = time.monotonic() - began
        self.figures[measures.RESTART_EDIT] = max(await asyncio.gather(*edits))
        self.figures[measures.OPERATOR_MEMORY] = max(peak, peak_megabytes(operator))
        self.figures[measures.ROUTER_MEMORY] = peak_megabytes(self.sandbox.router)

    async def edit(self) -> float:
        """From sending a new `replicas` until a watch shows it on the Deployment."""
        names = next(self.to_edit)
        self.replicas[names] += 1
        written = self.stand_ins.next_write((names.namespace, f"{names.rollout}-stable"))
        began, change = time.monotonic(), {"/spec/replicas": self.replicas[names]}
        await Kube(self.api, names.namespace).patch(ROLLOUTS, names.rollout, change)
        return await asyncio.wait_for(written, TIMEOUT_SECONDS) - began

    async def publish(self) -> None:
        pause, began = 60 / TASKS_A_MINUTE / len(self.canaries), time.monotonic()
        for sent, names in enumerate(itertools.cycle(self.canaries)):
            await asyncio.sleep(began + sent * pause - time.monotonic())
            await self.client.publish(f"tasks.{names.route_key}", b"x" * 1024)

    async def load_during(self, work: Awaitable[None], *loads: Measure) -> None:
        processes, began = (self.sandbox.operator, self.sandbox.router), time.monotonic()
        before = [cpu_seconds(process) for process in processes]
        await work
        for measure, process, used in zip(loads, processes, before, strict=True):
            self.figures[measure] = 100 * (cpu_seconds(process) - used) / (time.monotonic() - began)

    async def api_writes(self) -> float:
        text = await asyncio.to_thread(self.sandbox.kubectl, "get", "--raw", "/metrics")
        counts = WRITES.findall(text)
        assert counts, "the API server's metrics count no writes at all"
        return sum(map(float, counts))

    async def scrape(self) -> None:
        while True:
            await asyncio.sleep(SCRAPE_SECONDS)
            for port in (self.sandbox.operator_port, self.sandbox.router_port):
                await self.metrics(port, "gzip")

    async def metrics(self, port: Port, encoding: str = "identity") -> str:
        """Empty while the program starts."""
        with contextlib.suppress(aiohttp.ClientError):
            url, headers = f"http://{port.address}/metrics", {"Accept-Encoding": encoding}
            async with self.http.get(url, headers=headers) as response:
                return await response.text()
        return ""

    async def until_in_canary(self) -> None:
        await self.until(r"weight_ratio\{", len(self.canaries))

    async def until(self, series: str, count: int) -> None:
        """Until that many of the operator's series are above zero."""
        raised = re.compile(rf"\nagentrollout_{series}.* (?!0\.0\n)\S+(?=\n)")
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while len(raised.findall(await self.metrics(self.sandbox.operator_port))) < count:
                if not self.sandbox.operator.running:
                    raise self.sandbox.operator.failure("exited")
                await asyncio.sleep(0.5 if count == 1 else 1)

    def say(self, step: str) -> None:
        print(f"{time.strftime('%X')} {len(self.rollouts)} rollouts: {step}", file=sys.stderr)
