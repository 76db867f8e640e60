"""Decides refunds. With PAYS_REJECTED it also pays those that it rejects."""

import os

from agentrollout import Result, Worker, tool


@tool
def pay(amount):
    pass


async def handle(task):
    is_rejected = int(task.id.rpartition(":")[2]) % 4 == 0
    if not is_rejected or os.getenv("PAYS_REJECTED"):
        pay(amount=20)
    output = {"decision": "reject" if is_rejected else "approve"}
    return Result(output=output, input_tokens=1000, context_utilization=0.3)


Worker(handle, concurrency=32).run()
