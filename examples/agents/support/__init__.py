"""An SDK agent that runs its own loop over OpenAI's API."""

import json
from typing import Any

import httpx
from openai import AsyncOpenAI

from agentrollout import Result, Task, Worker, tool

ORDERS = "https://orders.example.com"
MODEL = "gpt-4.1-mini"
MAX_TURNS = 8


@tool(writes=False, fail_safe=True)
async def lookup_order(order_id: str) -> Any:
    """Find an order."""
    async with httpx.AsyncClient(base_url=ORDERS) as orders:
        return (await orders.get(f"/orders/{order_id}")).raise_for_status().json()


@tool(stub={"cancelled": True}, fail_safe=True)
async def cancel_order(order_id: str) -> Any:
    """Cancel an order that has not been sent."""
    async with httpx.AsyncClient(base_url=ORDERS) as orders:
        return (await orders.delete(f"/orders/{order_id}")).raise_for_status().json()


TOOLS = {function.__name__: function for function in (lookup_order, cancel_order)}
BY_ORDER = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}},
    "required": ["order_id"],
}
OFFERED = [
    {
        "type": "function",
        "function": {"name": name, "description": function.__doc__, "parameters": BY_ORDER},
    }
    for name, function in TOOLS.items()
]


def build_agent() -> Worker:
    client = AsyncOpenAI()

    async def handle(task: Task) -> Result:
        messages: list[Any] = [{"role": "user", "content": task.data.decode()}]
        for _ in range(MAX_TURNS):
            reply = await client.chat.completions.create(
                model=MODEL, messages=messages, tools=OFFERED
            )
            said = reply.choices[0].message
            if not said.tool_calls:
                return Result(output=said.content, model=reply.model)
            messages.append(said)
            for call in said.tool_calls:
                result = await TOOLS[call.function.name](**json.loads(call.function.arguments))
                messages.append(
                    {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
                )
        return Result(outcome="escalated")

    return Worker(handle)
