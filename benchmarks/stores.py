"""How long the operator takes to read each store, with little in it and with much.

The longest stall is the longest that the event loop, which all rollouts share, ran nothing else.
"""

import argparse
import asyncio
import contextlib
import json
import random
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nats
from prometheus_client import CollectorRegistry, Counter, Histogram, start_http_server

from agentrollout import contract
from benchmarks.pairs import pairs
from benchmarks.reporting import show
from rollout_api.connections import Connections, PrometheusConnection
from rollout_api.keys import Track
from rollout_api.metrics import MetricLimits
from rollout_api.series import PrometheusSource
from rollout_api.shadow import Shadow
from rollout_api.stores import FirestoreStore, Store
from rollout_backends import prometheus
from rollout_backends.errors import BackendError
from rollout_backends.jetstream import JetStream
from rollout_backends.lanes import Lanes
from rollout_backends.names import Names
from rollout_backends.origin import Origin
from rollout_backends.results import Results, Window
from rollout_backends.shadow.collecting import Collector, Run
from rollout_backends.shadow.history import ensure_history
from rollout_backends.stores.jetstream import JetStreamStore
from rollout_backends.stores.opening import Stores
from rollout_sandbox.firestore_server import FirestoreServer
from rollout_sandbox.loopback import HOST
from rollout_sandbox.nats_server import NatsServer
from rollout_sandbox.prometheus_server import PrometheusServer

ORIGIN = Origin("TASKS", "agent")
REVISIONS: dict[Track, str] = {"stable": "old", "canary": "new", "shadow": "new", "control": "old"}
TIMEOUT_SECONDS = 180
TICK_SECONDS = 0.002

Published = tuple[str, bytes, dict[str, str] | None]


class Bench:
    def __init__(self, jetstream: JetStream) -> None:
        self.rows: list[tuple[str, ...]] = []
        self._jetstream = jetstream

    @contextlib.asynccontextmanager
    async def _timing(self, what: str, size: str) -> AsyncIterator[None]:
        stall = 0.0

        async def tick() -> None:
            nonlocal stall
            while True:
                before = time.perf_counter()
                await asyncio.sleep(TICK_SECONDS)
                stall = max(stall, time.perf_counter() - before - TICK_SECONDS)

        ticking = asyncio.create_task(tick())
        began, used = time.perf_counter(), time.process_time()
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
        seconds = time.perf_counter() - began, time.process_time() - used
        await asyncio.sleep(2 * TICK_SECONDS)
        ticking.cancel()
        self.rows.append((what, size, *(f"{s:.3f}" for s in (*seconds, stall))))

    async def _rollout(self, shadow: Shadow | None = None) -> Names:
        names = Names("bench", f"agent{len(self.rows)}")
        await Lanes(self._jetstream, names).ensure(ORIGIN, shadow=shadow)
        await ensure_history(self._jetstream, names, ORIGIN, shadow)
        return names

    async def _publish(self, messages: Iterable[Published]) -> None:
        unconfirmed = 0
        for subject, data, headers in messages:
            await self._jetstream.client.publish(subject, data, headers=headers)
            if (unconfirmed := unconfirmed + 1) % 500 == 0:
                await self._jetstream.client.flush()
        await self._jetstream.client.flush()

    async def _holds(self, stream: str, count: int) -> None:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while True:
                info = await self._jetstream.call(f"STREAM.INFO.{stream}")
                if info["state"]["messages"] >= count:
                    return
                await asyncio.sleep(0.05)

    async def look(self, count: int, kinds: int) -> None:
        names, chance = await self._rollout(), random.Random(count)

        def messages() -> Iterator[Published]:
            for record, _ in pairs(count):
                if kinds:
                    record |= {"kind": chance.randrange(kinds), "key": chance.randrange(count)}
                yield _reported(names, "canary" if chance.random() < 0.1 else "stable", record)

        await self._publish(messages())
        await self._holds(names.results_stream, count)
        size = f"{count:,} records" + (f" with keys, of {kinds:,} kinds" if kinds else "")
        async with self._timing("JetStream: a canary's look", size):
            window = Window(1, "old", "new", 0, datetime.now(UTC))
            stage = (await Results(self._jetstream, names).read(window, with_records=True)).reported
        _require(stage.stable.tasks + stage.canary.tasks == count)

    async def replay(self, count: int) -> None:
        shadow = Shadow(replay=count)
        names = await self._rollout(shadow)
        await self._publish(
            (names.history_subject("tasks"), bytes(256), {contract.HEADER_TASK_ID: f"TASKS:{n}"})
            for n in range(count)
        )
        await self._holds(names.history_stream, count)
        # As in a real replay, production's results all come before the others.
        await self._publish(_reported(names, "stable", record) for record, _ in pairs(count))
        run = Run("uid/1", shadow, ORIGIN, timedelta(minutes=1))
        store = JetStreamStore(self._jetstream, names, "new", "old")
        # This starts the run. The collector that is timed is a new one, and reads all again.
        await Collector(self._jetstream, names).collect(run, store, is_running=True)
        await self._publish(
            _reported(names, track, record)
            for pair in pairs(count)
            for track, record in zip(run.tracks, pair, strict=True)
        )
        await self._holds(names.results_stream, 3 * count)
        collector = Collector(self._jetstream, names)
        async with self._timing("JetStream: a shadow's replay", f"{count:,} tasks, three tracks"):
            judged = 0
            while judged < count:
                judged = (await collector.collect(run, store, is_running=True)).tally.pairs

    async def firestore(self, address: str, count: int) -> None:
        names = await self._rollout(Shadow())
        folder = f"bench/{names.rollout}"
        spec = Store(firestore=FirestoreStore(production=f"{folder}/a", shadow=f"{folder}/b"))
        everyone = {"namespaces": ["*"]}
        database = {"project": "bench", "emulator": address, "collections": [f"{folder}/*"]}
        connections = {
            "nats": {"default": everyone | {"url": f"nats://{HOST}", "subjects": [">"]}},
            "firestore": {"default": everyone | database | {"delay": "0s"}},
        }
        began, stores = datetime.now(UTC), Stores(Connections.model_validate(connections))
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(stores.close)
            stores.keep_up(self._jetstream, names, spec)
            store = stores.open(self._jetstream, names, spec, "new", "old")
            await store.read("shadow", await store.cursor_at("shadow", began), 1)
            await self._publish(_reported(names, "shadow", record) for record, _ in pairs(count))
            for what in ("copying, then reading", "reading"):
                async with self._timing(f"Firestore emulator: {what}", f"{count:,} records"):
                    cursor, left = await store.cursor_at("shadow", began), count
                    while left:
                        page = await store.read("shadow", cursor, 500)
                        cursor, left = page.cursor, left - len(page.entries)
                        await asyncio.sleep(0 if page.entries else 0.05)

    async def prometheus(self, server: PrometheusServer, pods: dict[str, int]) -> None:
        registry = CollectorRegistry()
        _export(registry, pods)
        exporter, _ = start_http_server(0, HOST, registry)
        server.set_targets({f"{HOST}:{exporter.server_port}": {}})
        connection = PrometheusConnection.model_validate({"url": server.url, "namespaces": ["*"]})

        async def read(rollout: str, seconds: int) -> None:
            scope = prometheus.Scope("bench", rollout, "old", "new", MetricLimits())
            end = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=1)
            start = end - timedelta(seconds=seconds)
            source = PrometheusSource()
            await prometheus.read_increase(connection, source, scope, start, end, needs_counts=True)

        with contextlib.closing(exporter.socket):
            # Prometheus takes up a target within five seconds, and a look spans ten.
            await asyncio.sleep(17)
            with contextlib.suppress(BackendError):
                await read("unknown", 1)  # Loads the client.
            for rollout, count in pods.items():
                async with self._timing("Prometheus: a canary's look", f"{count:,} pods, 10 s"):
                    await read(rollout, 10)
            exporter.shutdown()


def _export(registry: CollectorRegistry, pods: dict[str, int]) -> None:
    labels = (*contract.TRACK_LABELS, "pod")
    tasks = Counter(contract.SERIES_TASKS, "", (*labels, "outcome"), registry=registry)
    names = (contract.SERIES_DURATION, contract.SERIES_TOKENS, contract.SERIES_CONTEXT)
    means = [Histogram(name, "", labels, registry=registry, buckets=[1]) for name in names]
    squares = [Counter(n + contract.SQUARES_SUFFIX, "", labels, registry=registry) for n in names]
    for rollout, count in pods.items():
        for pod in range(count):
            track: Track = "stable" if pod % 10 else "canary"
            values = ("bench", rollout, track, REVISIONS[track], str(pod))
            for outcome in ("completed", "failed", "errored", "escalated"):
                tasks.labels(*values, outcome).inc()
            for mean, square in zip(means, squares, strict=True):
                mean.labels(*values).observe(0.5)
                square.labels(*values).inc(0.25)


def _reported(names: Names, track: Track, record: dict[str, object]) -> Published:
    return names.results_subject(track, REVISIONS[track]), json.dumps(record).encode(), None


def _require(is_whole: bool) -> None:
    if not is_whole:
        raise SystemExit("Not every record was read.")


async def report(url: str, directory: Path, stores: list[str], replayed: int) -> None:
    async with await nats.connect(url) as client:
        bench = Bench(JetStream(client))
        if "results" in stores:
            for count, kinds in ((200, 0), (50_000, 0), (50_000, 20), (50_000, 50_000)):
                await bench.look(count, kinds)
        if "history" in stores:
            for count in (300, replayed):
                await bench.replay(count)
        if "firestore" in stores and (reason := FirestoreServer.missing()):
            print(f"Firestore is not measured. {reason}\n")
        elif "firestore" in stores:
            with FirestoreServer(directory / "firestore") as emulator:
                for count in (200, 5000):
                    await bench.firestore(emulator.address, count)
        if "prometheus" in stores:
            with PrometheusServer(directory / "prometheus") as server:
                await bench.prometheus(server, {"small": 2, "large": 200})
        title = f"**The stores**, in seconds, with NATS {client.connected_server_version}:"
    show(title, ("Reading", "Size", "Time", "CPU", "Longest stall"), bench.rows)


def main() -> None:
    stores = ["results", "history", "firestore", "prometheus"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=stores, action="append")
    parser.add_argument("--nats", choices=["oldest", "default", "newest"], default="default")
    parser.add_argument("--replay", type=int, default=50_000, help="the larger replay's tasks")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        NatsServer(Path(name) / "nats", options.nats) as server,
    ):
        asyncio.run(report(server.url, Path(name), options.only or stores, options.replay))


if __name__ == "__main__":
    main()
