"""An agent that writes down each task that it completes, in a file that no fault can reach."""

import asyncio
import json
import os
import random
import time
from pathlib import Path

from agentrollout import Result, Worker, contract

FOLDER = Path(os.environ["FOLDER"])
VERSION = os.environ["VERSION"]


async def handle(task):
    order = json.loads(task.data)
    is_spoilt = (FOLDER / f"spoilt-{VERSION}").exists()
    if order.get("fails") or (is_spoilt and random.Random(order["id"]).random() < 0.6):
        return Result(outcome="errored")
    if task.delivery == 1:
        time.sleep(order.get("blocks", 0))  # noqa: ASYNC251 (so that no keep-alive is sent)
    await asyncio.sleep(order.get("seconds", 0.1))
    if not task.isolated:
        with (FOLDER / "completions").open("a") as file:
            file.write(f"{order['id']} {os.environ[contract.ENV_TRACK]} {VERSION}\n")
    return Result(input_tokens=1000, context_utilization=0.3, output="ok")


Worker(handle, concurrency=32, retry_delay=0.05, reconnect_time_wait=0.5).run()
