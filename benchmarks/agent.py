"""An agent that takes a tenth of a second over a task, and with FAILS set, fails it."""

import asyncio
import os

from agentrollout import Result, Task, Worker


async def handle(_: Task) -> Result:
    await asyncio.sleep(0.1)
    return Result(outcome="errored" if os.getenv("FAILS") else "completed", input_tokens=1000)


if __name__ == "__main__":
    Worker(handle, concurrency=64).run()
