"""What the SDK's Worker adds to a task that takes no time.

The baseline is a bare loop on nats-py that does the same on the wire: it pulls as many tasks at
once, publishes a result record for each, and waits for each ack to be confirmed.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import nats
from nats.aio.msg import Msg
from prometheus_client import CollectorRegistry

from agentrollout import Result, Task, Worker, contract
from benchmarks.reporting import Goal, show_goals
from rollout_sandbox.nats_server import NatsServer

STREAM, CONSUMER, RESULTS = "TASKS", "agent", "results"
TIMEOUT_SECONDS = 120

Loop = Callable[[str, int, int], Awaitable[None]]


async def with_worker(url: str, tasks: int, concurrency: int) -> None:
    async def handle(_: Task) -> Result:
        nonlocal tasks
        if not (tasks := tasks - 1):
            worker.stop()
        return Result(input_tokens=900, output_tokens=100)

    worker = Worker(
        handle,
        concurrency=concurrency,
        url=url,
        stream=STREAM,
        consumer=CONSUMER,
        metrics_port=None,
        registry=CollectorRegistry(),
    )
    await worker.serve()


async def with_bare_loop(url: str, tasks: int, concurrency: int) -> None:
    async def handle(message: Msg) -> None:
        task_id = f"{STREAM}:{message.metadata.sequence.stream}"
        record = {"task_id": task_id, "outcome": "completed"}
        usage = {"input_tokens": 900, "output_tokens": 100, "duration_ms": 0}
        await client.publish(RESULTS, json.dumps(record | usage).encode())
        await message.ack_sync()

    async with await nats.connect(url) as client:
        subscription = await client.jetstream().pull_subscribe_bind(CONSUMER, STREAM)
        while tasks:
            messages = await subscription.fetch(min(tasks, concurrency))
            await asyncio.gather(*map(handle, messages))
            tasks -= len(messages)


async def milliseconds(url: str, loop: Loop, tasks: int, concurrency: int) -> tuple[float, float]:
    """A task's, by the clock and of this process's CPU."""
    async with asyncio.timeout(TIMEOUT_SECONDS), await nats.connect(url) as client:
        jetstream = client.jetstream()
        await jetstream.add_stream(name=STREAM, subjects=["tasks", RESULTS])
        await jetstream.add_consumer(STREAM, durable_name=CONSUMER, filter_subject="tasks")
        for _ in range(tasks):
            await jetstream.publish("tasks", bytes(1024))
        began, used = time.perf_counter(), time.process_time()
        await loop(url, tasks, concurrency)
        elapsed, used = time.perf_counter() - began, time.process_time() - used
        await jetstream.purge_stream(STREAM)
    return 1000 * elapsed / tasks, 1000 * used / tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=5000)
    tasks, goals = parser.parse_args().tasks, []
    os.environ[contract.ENV_RESULTS_SUBJECT] = RESULTS
    with tempfile.TemporaryDirectory() as directory, NatsServer(Path(directory)) as server:
        for concurrency in (1, 32):
            (ours, our_cpu), (bare, bare_cpu) = (
                asyncio.run(milliseconds(server.url, loop, tasks, concurrency))
                for loop in (with_worker, with_bare_loop)
            )
            goals.append(
                Goal(
                    f"Added to a task, {concurrency} at a time",
                    f"{ours - bare:.2f} ms, of {ours:.2f} ms ({our_cpu:.2f} ms of CPU)",
                    f"a bare loop: {bare:.2f} ms ({bare_cpu:.2f} ms of CPU)",
                    "under 1 ms",
                    ours - bare < 1,
                )
            )
    show_goals("**The SDK's Worker:**", goals)


if __name__ == "__main__":
    main()
