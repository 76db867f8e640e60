"""Workers that only take tasks and ack or answer them. They run in a process of their own."""

import asyncio
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import nats
from nats.aio.msg import Msg

from agentrollout.pulling import Puller
from rollout_backends.origin import Origin

READY = "workers.ready"
SENT_AT = struct.Struct("d")
"""The start of every task: when it was published, on a clock that processes share."""
TIMEOUT_SECONDS = 120
_BATCH = 256


@dataclass
class Work:
    began_at: float = 0
    ended_at: float = 0
    latencies: list[float] = field(default_factory=list)
    """From the producer's publish to a worker's receipt, in milliseconds."""


def work(url: str, sources: Sequence[Origin], tasks: int) -> Work:
    return asyncio.run(asyncio.wait_for(_work(url, sources, tasks), TIMEOUT_SECONDS))


async def _work(url: str, sources: Sequence[Origin], tasks: int) -> Work:
    done, result = asyncio.Event(), Work()

    async def take(message: Msg) -> None:
        result.latencies.append(1000 * (time.monotonic() - SENT_AT.unpack_from(message.data)[0]))
        await client.publish(message.reply)  # An ack and an empty answer are the same message.
        if len(result.latencies) == tasks:
            done.set()

    async def pull(puller: Puller) -> None:
        while not done.is_set():
            for message in await puller.take(_BATCH, 5):
                await take(message)

    async with await nats.connect(url) as client:
        result.began_at, pulling = time.monotonic(), []
        for source in sources:
            if source.delivery == "Pull":
                puller = Puller(client, source.stream, source.consumer)
                pulling.append(asyncio.create_task(pull(puller)))
            else:
                await client.subscribe(source.deliver_subject, source.deliver_group, take)
        await client.publish(READY)
        await done.wait()
        await client.flush()
        result.ended_at = time.monotonic()
        for task in pulling:
            task.cancel()
    return result
