"""What a fleet of rollouts costs the operator and the router. Linux only; use an idle machine.

The API server, etcd, NATS, the operator and the router are real. This process stands in for the
controllers, the kubelet and the agents, with Deployments and Pods of real size. Each namespace has
ten rollouts on one stream. Both programs are scraped every 30 s.
"""

import argparse
import asyncio
import contextlib
import itertools
import math
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import nats
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient
from nats.aio.client import Client

from benchmarks.fleet_stand_ins import StandIns, agent_rollout
from benchmarks.verdicts.figures import table
from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_operator.edge.kube import CONFIG_MAPS, ROLLOUTS, Kube, Resource
from rollout_sandbox.installation import Installation
from rollout_sandbox.loopback import Port
from rollout_sandbox.nats_server import NatsServer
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


@dataclass(frozen=True)
class Measure:
    title: str
    digits: int = 1
    below: float | None = None
    grows: bool = True
    """It is a cost, which may grow as fast as the count and no faster."""


IDLE_WRITES = Measure("Idle: API writes, but for Leases", 0, below=1, grows=False)
IDLE_OPERATOR = Measure("Idle: operator, % of a core", below=5)
IDLE_ROUTER = Measure("Idle: router, % of a core", below=5)
OPERATOR_MEMORY = Measure("Operator's peak memory, MB", 0, below=250)
ROUTER_MEMORY = Measure("Router's peak memory, MB", 0, below=200)
EDIT_MEDIAN = Measure("A tenth in canary: edit to action, median, s", 3)
EDIT_P99 = Measure("A tenth in canary: edit to action, p99, s", 3, below=1)
BUSY_OPERATOR = Measure("A tenth in canary, and edits: operator, % of a core")
BUSY_ROUTER = Measure("A tenth in canary, and edits: router, % of a core")
BUSY_TASKS = Measure("A tenth in canary: tasks finished a second", grows=False)
COLD = Measure("From cold until all are Healthy, s")
COLD_CPU = Measure("From cold: operator's CPU time, s")
RESTART = Measure("From kill -9 of the operator until all have had a pass, s")
RESTART_EDIT = Measure("Meanwhile: the slowest edit to action, s", 3, grows=False)

Figures = dict[Measure, float]


class Sandbox(Installation):
    def _new_nats(self) -> NatsServer:
        # Each results stream reserves 64 MiB, and the default limit follows the free disk.
        return NatsServer(self.directory / "nats", config="jetstream { max_file_store: 1TB }")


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
        self.figures[COLD] = time.monotonic() - began
        self.figures[COLD_CPU] = cpu_seconds(self.sandbox.operator)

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
        await self.load_during(asyncio.sleep(seconds), IDLE_OPERATOR, IDLE_ROUTER)
        self.figures[IDLE_WRITES] = await self.api_writes() - writes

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

        await self.load_during(keep_editing(), BUSY_OPERATOR, BUSY_ROUTER)
        self.figures[BUSY_TASKS] = (self.stand_ins.tasks_done - done) / (time.monotonic() - began)
        delays = sorted(await asyncio.gather(*edits))
        self.figures[EDIT_MEDIAN] = delays[len(delays) // 2]
        self.figures[EDIT_P99] = delays[math.ceil(0.99 * len(delays)) - 1]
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
        self.figures[RESTART] = time.monotonic() - began
        self.figures[RESTART_EDIT] = max(await asyncio.gather(*edits))
        self.figures[OPERATOR_MEMORY] = max(peak, peak_megabytes(operator))
        self.figures[ROUTER_MEMORY] = peak_megabytes(self.sandbox.router)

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

    async def load_during(self, work: Awaitable[None], *measures: Measure) -> None:
        processes, began = (self.sandbox.operator, self.sandbox.router), time.monotonic()
        before = [cpu_seconds(process) for process in processes]
        await work
        for measure, process, used in zip(measures, processes, before, strict=True):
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


async def measure(sandbox: Installation, count: int, seconds: float) -> Figures:
    async with (
        await config.new_client_from_config(str(sandbox.kubeconfig)) as api,  # type: ignore[no-untyped-call]
        await nats.connect(sandbox.nats.url) as client,
        aiohttp.ClientSession() as http,
    ):
        return await Fleet(sandbox, api, client, http, count).measure(seconds)


def run(count: int, seconds: float) -> Figures:
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        for unused in (sandbox.node, sandbox.controller_manager, sandbox.prometheus):
            unused.kill()
        sandbox.operator.kill()
        return asyncio.run(measure(sandbox, count, seconds))


def report(runs: dict[int, Figures]) -> str:
    least, most = min(runs), max(runs)
    header = ["Measure", *(f"{count:,} rollouts" for count in runs), "Growth", "Target", ""]
    rows = []
    for measure in runs[most]:
        first, last = runs[least][measure], runs[most][measure]
        growth = last / first if measure.grows and first and least < most else None
        targets = {}
        if below := measure.below:
            targets["none" if measure is IDLE_WRITES else f"under {below:g}"] = last < below
        if growth:
            targets[f"at most {most / least:g}x"] = growth <= most / least
        rows.append(
            [
                measure.title,
                *(f"{figures[measure]:.{measure.digits}f}" for figures in runs.values()),
                f"{growth:.1f}x" if growth else "",
                "; ".join(targets),
                "" if not targets else "met" if all(targets.values()) else "**missed**",
            ]
        )
    return table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, nargs="+", default=[100, 1000], metavar="COUNT")
    parser.add_argument("--seconds", type=int, default=60, help="of idling, and of editing")
    options = parser.parse_args()
    if min(options.rollouts) < ROLLOUTS_A_NAMESPACE or options.seconds < 1:
        parser.error(f"--rollouts must be at least {ROLLOUTS_A_NAMESPACE}, and --seconds positive")
    runs = {count: run(count, options.seconds) for count in sorted(options.rollouts)}
    print(report(runs), __doc__.partition("\n\n")[2], sep="\n\n", end="")
    print(
        f"Each canary's rollout gets {TASKS_A_MINUTE} tasks a minute, and the fleet "
        f"{EDITS_A_SECOND} edits a second. {os.cpu_count()} cores."
    )


if __name__ == "__main__":
    main()
