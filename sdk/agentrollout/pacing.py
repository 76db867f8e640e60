"""How a consumer's settings decide the way it is read, and bound the pulls and keep-alives."""

import json
from dataclasses import dataclass
from typing import Self

from nats.aio.client import Client

from agentrollout.pulling import PullError

_NANOSECONDS = 1e9


@dataclass(frozen=True)
class Pace:
    max_batch: int = 10_000
    pull_seconds: float = 10.0
    keep_alive_seconds: float = 5.0
    max_deliver: int = -1
    deliver_subject: str = ""
    """Of a push consumer, as is the group."""
    deliver_group: str = ""

    @classmethod
    async def of(cls, client: Client, stream: str, consumer: str, timeout: float) -> Self:
        # Not `consumer_info`, which drops max_batch and max_expires.
        answer = await client.request(f"$JS.API.CONSUMER.INFO.{stream}.{consumer}", b"", timeout)
        info = json.loads(answer.data)
        if "error" in info:
            raise PullError(info["error"].get("description"))
        config = info["config"]
        waits = [wait for wait in (config.get("ack_wait"), *config.get("backoff", ())) if wait]
        max_expires = config.get("max_expires", 0) / _NANOSECONDS
        return cls(
            config.get("max_batch") or cls.max_batch,
            min(max_expires or cls.pull_seconds, cls.pull_seconds),
            min([cls.keep_alive_seconds, *(wait / _NANOSECONDS / 3 for wait in waits)]),
            config.get("max_deliver", -1),
            config.get("deliver_subject", ""),
            config.get("deliver_group", ""),
        )
