"""One router process's throughput and added latency, on a local NATS server.

A task counts once a worker, in another process, has taken it from its lane. The baselines are on
nats-py. The serial loop stands in the router's place, and takes, publishes and acks one task at a
time. The plain consumer only takes and acks, by `fetch` or in a subscription. The workers pull in a
cheaper way than `fetch`, so they are also timed on the source directly. Core NATS has no backlog,
so there 256 requesters each wait for an answer. Run it on an idle machine.
"""

import argparse
import asyncio
import contextlib
import dataclasses
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Literal, get_args

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

from benchmarks.reporting import Goal, show, show_goals
from benchmarks.workers import READY, SENT_AT, TIMEOUT_SECONDS, Work, work
from rollout_api.keys import TRACKS
from rollout_api.shadow import Shadow
from rollout_backends.core import CoreLanes
from rollout_backends.jetstream import JetStream
from rollout_backends.lanes import Lanes
from rollout_backends.names import Names
from rollout_backends.origin import Delivery, Origin
from rollout_backends.routes import CoreRoute, Route, Routes, Share
from rollout_backends.shadow.history import ensure_history
from rollout_sandbox.environment import private_environment
from rollout_sandbox.nats_server import NatsServer
from rollout_sandbox.processes import Process

Way = Literal["router", "history", "serial", "plain", "direct"]

KB = 1024
TASKS_BY_SIZE = {64: 20_000, KB: 20_000, 256 * KB: 800}
RATE = 1000
LATENCY_SECONDS = 3
REQUESTERS = 256
PODS = 3
NAMED = {"Pull": "pull consumer", "Push": "push consumer", "Core": "queue group"}


class Run:
    """One measurement, on streams and subjects of its own."""

    def __init__(self, client: Client, number: int, delivery: Delivery) -> None:
        self._client, self._jetstream = client, JetStream(client)
        self._names = Names("bench", f"agent{number}")
        self._subject = f"tasks.{number}"
        self._is_core = delivery == "Core"
        self.origin = Origin(
            self._subject if self._is_core else f"TASKS{number}", "agent", delivery
        )
        if delivery != "Pull":
            subject = self._subject if self._is_core else f"pushed.{number}"
            self.origin = dataclasses.replace(
                self.origin, deliver_subject=subject, deliver_group="agent"
            )
        self.lanes = [
            Origin(
                self._names.lanes_stream,
                track,
                delivery,
                deliver_subject=self._names.deliver_subject(track),
                deliver_group=track,
            )
            for track in TRACKS
        ]

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[None]:
        jetstream, origin = self._jetstream, self.origin
        if not self._is_core:
            await self._client.jetstream().add_stream(name=origin.stream, subjects=[self._subject])
            pushing = {"deliver_subject": origin.deliver_subject, "deliver_group": "agent"}
            config = {"durable_name": origin.consumer, "ack_policy": "explicit"}
            await jetstream.create_durable(
                origin.stream, config | (pushing if origin.deliver_subject else {})
            )
        await (CoreLanes if self._is_core else Lanes)(jetstream, self._names).ensure(origin)
        await ensure_history(jetstream, self._names, origin, Shadow(history_megabytes=64))
        yield
        await Routes(jetstream).delete(self._names)
        for stream in (await jetstream.call("STREAM.NAMES"))["streams"]:
            if not stream.startswith("KV_"):
                await jetstream.call(f"STREAM.DELETE.{stream}")

    async def open_route(self, history_rate: float = 0) -> None:
        now, origin = datetime.now(UTC), self.origin
        is_pushed = origin.delivery == "Push"
        route = Route(
            stream=origin.stream,
            consumer=origin.consumer,
            delivery=origin.delivery,
            deliver_subject=origin.deliver_subject if is_pushed else None,
            deliver_group=origin.deliver_group if is_pushed else None,
            core=CoreRoute(timeout_seconds=60) if self._is_core else None,
            stable_pods=PODS,
            canary=Share(attempt=1, salt="", weight=10, pods=1, lease_seconds=600, renewed_at=now),
            history_rate=history_rate,
        )
        await Routes(self._jetstream).write(self._names, route, 1)

    async def fill(self, tasks: int, size: int) -> None:
        for number in range(1, tasks + 1):
            send = self._client.publish if number % 50 else self._jetstream.request
            await send(self._subject, bytes(size))

    async def request(self, tasks: int, size: int) -> None:
        async def requester(own: int) -> None:
            for _ in range(own):
                await self._client.request(self._subject, bytes(size), TIMEOUT_SECONDS)

        await asyncio.gather(
            *(requester(len(range(n, tasks, REQUESTERS))) for n in range(REQUESTERS))
        )

    async def first_task(self) -> None:
        """Returns once the router, or whoever stands in its place, has passed one on."""
        while True:
            with contextlib.suppress(nats.errors.NoRespondersError):
                await self._client.request(self._subject, _task(), TIMEOUT_SECONDS)
                return
            await asyncio.sleep(0.01)

    async def publish_steadily(self, tasks: int) -> None:
        began, reply = time.monotonic(), self._client.new_inbox() if self._is_core else ""
        for number in range(tasks):
            await asyncio.sleep(began + number / RATE - time.monotonic())
            await self._client.publish(self._subject, _task(), reply)

    async def fetch_and_ack(self, tasks: int) -> None:
        context, origin = self._client.jetstream(), self.origin
        subscription = await context.pull_subscribe_bind(origin.consumer, origin.stream)
        while tasks > 0:
            for message in await subscription.fetch(min(tasks, 100), TIMEOUT_SECONDS):
                await message.ack()
                tasks -= 1
        await self._client.flush()

    async def serial_loop(self, tasks: int) -> None:
        context, origin = self._client.jetstream(), self.origin

        async def pass_on(message: Msg) -> None:
            if self._is_core:
                await self._client.request(self.lanes[0].deliver_subject, message.data, 60)
            else:
                headers = {"Nats-Msg-Id": str(message.metadata.sequence.stream)}
                subject = self._names.lane_subject("stable", message.subject)
                await context.publish(subject, message.data, headers=headers)
            await self._client.publish(message.reply)

        if origin.delivery != "Pull":
            await self._client.subscribe(origin.deliver_subject, origin.deliver_group, pass_on)
            return
        subscription = await context.pull_subscribe_bind(origin.consumer, origin.stream)
        for _ in range(tasks):
            await pass_on(*await subscription.fetch(1, TIMEOUT_SECONDS))


def _task() -> bytes:
    return SENT_AT.pack(time.monotonic()).ljust(KB)


class Bench:
    def __init__(self, url: str, pool: Executor) -> None:
        self._url, self._pool, self._numbers = url, pool, count()

    @contextlib.asynccontextmanager
    async def _run(self, delivery: Delivery) -> AsyncIterator[tuple[Run, Client]]:
        async with asyncio.timeout(TIMEOUT_SECONDS), await nats.connect(self._url) as client:
            run = Run(client, next(self._numbers), delivery)
            async with run.streams():
                yield run, client

    async def _start_workers(
        self, run: Run, client: Client, way: Way, tasks: int
    ) -> asyncio.Future[Work]:
        ready = await client.subscribe(READY)
        await client.flush()
        sources = [run.origin] if way in ("plain", "direct") else run.lanes
        loop = asyncio.get_running_loop()
        working = loop.run_in_executor(self._pool, work, self._url, sources, tasks)
        await ready.next_msg(TIMEOUT_SECONDS)
        return working

    async def throughput(self, delivery: Delivery, size: int, way: Way, scale: float) -> float:
        # The serial loop is slow, and steady from its first task.
        tasks = 50 * max(1, round(TASKS_BY_SIZE[size] * scale / (200 if way == "serial" else 50)))
        is_core = delivery == "Core"
        async with self._run(delivery) as (run, client):
            if not is_core:
                await run.fill(tasks, size)
            if (way, delivery) == ("plain", "Pull"):
                began = time.monotonic()
                await run.fetch_and_ack(tasks)
                return tasks / (time.monotonic() - began)
            working = await self._start_workers(run, client, way, tasks + is_core)
            began = time.monotonic()
            if way == "serial":
                await run.serial_loop(tasks)
            elif way in ("router", "history"):
                await run.open_route(history_rate=way == "history")
            if is_core:
                await run.first_task()
                began = time.monotonic()
                await run.request(tasks, size)
            done = await working
        began = done.began_at if way in ("plain", "direct") and not is_core else began
        return tasks / (done.ended_at - began)

    async def latencies(self, delivery: Delivery, way: Way) -> list[float]:
        """Percentiles, of the tasks after the first half second, in which the route is taken up."""
        tasks, early = LATENCY_SECONDS * RATE, RATE // 2
        async with self._run(delivery) as (run, client):
            working = await self._start_workers(run, client, way, 1 + early + tasks)
            if way == "router":
                await run.open_route()
            await run.first_task()
            await run.publish_steadily(early + tasks)
            return statistics.quantiles((await working).latencies[-tasks:], n=100)


async def report(bench: Bench, deliveries: list[Delivery], scale: float) -> None:
    await bench.throughput("Pull", KB, "router", 0.01)  # Every process has started.
    goals, rows = [], []
    for delivery in deliveries:
        name = NAMED[delivery]
        for size in TASKS_BY_SIZE if delivery == "Pull" else [KB]:
            rates = [await bench.throughput(delivery, size, way, scale) for way in get_args(Way)]
            rows.append([name, f"{size:,}", *(f"{rate:,.0f}" for rate in rates)])
            router, _, serial, plain, _ = rates
            if size == KB:
                goals.append(
                    Goal(
                        f"Throughput at 1 KB, {name}",
                        f"{router:,.0f} tasks/s: {router / serial:.1f}x and {router / plain:.0%}",
                        f"serial loop {serial:,.0f}; plain consumer {plain:,.0f}",
                        "2x and 35%",
                        router >= 2 * serial and router >= 0.35 * plain,
                    )
                )
        direct = await bench.latencies(delivery, "direct")
        routed = await bench.latencies(delivery, "router")
        median, p99 = (routed[at] - direct[at] for at in (49, 98))
        goals.append(
            Goal(
                f"Latency added at {RATE:,} tasks/s, {name}",
                f"{median:.1f} ms median, {p99:.1f} ms p99",
                f"with no router: {direct[49]:.1f} ms, {direct[98]:.1f} ms",
                "5 ms, 25 ms",
                median <= 5 and p99 <= 25,
            )
        )
    show_goals("**One router**, with workers on its lanes:", goals)
    ways = ("Router", "With a shadow's history", "Serial loop", "Plain consumer", "Workers alone")
    show("In tasks a second:", ("Source", "Bytes", *ways), rows)


@contextlib.contextmanager
def running_router(url: str, directory: Path) -> Iterator[None]:
    argv = [sys.executable, "-m", "rollout_cli", "router", "--nats-url", url]
    router = Process("router", argv, directory / "router.log", private_environment(directory))
    router.start()
    try:
        yield
    finally:
        router.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nats", choices=["oldest", "default", "newest"], default="default")
    parser.add_argument("--only", choices=get_args(Delivery), action="append")
    parser.add_argument("--scale", type=float, default=1, help="of the numbers of tasks")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        NatsServer(Path(directory), options.nats) as server,
        running_router(server.url, Path(directory)),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        deliveries = options.only or list(get_args(Delivery))
        asyncio.run(report(Bench(server.url, pool), deliveries, options.scale))


if __name__ == "__main__":
    main()
