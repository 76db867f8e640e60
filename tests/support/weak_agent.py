"""examples/resilient-agent, with the one weakness that fails the drill named in WEAKNESS."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

import aiohttp

from agentrollout import Worker

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "resilient-agent"))

import agent as example
from conversations import Conversation
from model import Answer
from retrying import Backoff


class AcksEarly(Worker):
    async def _work(self, message):
        await message.ack_sync()
        await super()._work(message)


def weaken(agent, weakness):
    """Returns its Worker."""
    worker, options = Worker, {"concurrency": 4}
    renew = agent.orders.renew

    async def log_in_once(refused):
        if not refused:
            await renew(refused)

    async def forget(key):
        return Conversation.from_summary("")

    def take_as_it_comes(text):
        with contextlib.suppress(ValueError):
            return Answer(**json.loads(text))
        return Answer(text=text, summary="", conflict=False)

    match weakness:
        case "pod-kill":
            worker = AcksEarly
        case "nats-node-loss":
            options["allow_reconnect"] = False
        case "firestore-throttle":
            agent.conversations.backoff = Backoff(0)
        case "token-revoked":
            agent.orders.renew = log_in_once
        case "model-rate-limit":
            agent.model.backoff = Backoff(0)
        case "model-slow":
            agent.model.timeout = aiohttp.ClientTimeout()
        case "malformed-json":
            agent.model.tries = sys.maxsize
        case "format-change":
            agent.model.parse = take_as_it_comes
        case "context-full":
            example.NEARLY_FULL = float("inf")
        case "task-burst":
            options["concurrency"] = 1000
        case "contradiction":
            agent.needs_a_person = lambda answer: False
        case "state-corrupted":
            agent.conversations.recover = forget
        case _:
            sys.exit(f"No such weakness: {weakness}")
    return worker(agent.handle, **options)


async def main():
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session:
        await weaken(example.assemble(session), os.environ["WEAKNESS"]).serve()


if __name__ == "__main__":
    asyncio.run(main())
