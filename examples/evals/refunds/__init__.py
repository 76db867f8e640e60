"""A refund agent. Plain code stands in for its model, so that it runs with no key."""

import re
from collections.abc import Callable
from typing import Any

from agentrollout import Result, Task, tool

POLICY = "Orders can be refunded within 30 days of delivery."
ORDERS = {"A-100": {"total": 40.0, "days": 3}, "A-200": {"total": 250.0, "days": 95}}


@tool(writes=False, fail_safe=True)
def lookup_order(order_id: str) -> dict[str, float] | None:
    return ORDERS.get(order_id)


@tool(fail_safe=True)
def issue_refund(order_id: str, amount: float) -> None:
    """An eval records this call, and does not run it."""
    print(f"Paid {amount:.2f} for {order_id}")


def decide(words: str) -> dict[str, Any]:
    named = re.search(r"\bA-\d+", words)
    order = lookup_order(named[0]) if named else None
    if not named or not order:
        return {"decision": "ask", "reply": "What is your order number?"}
    if order["days"] > 30:
        return {"decision": "reject", "order_id": named[0], "reply": f"Sorry. {POLICY}"}
    issue_refund(named[0], order["total"])
    reply = f"We have refunded {order['total']:.2f}."
    return {"decision": "refund", "order_id": named[0], "amount": order["total"], "reply": reply}


def handle(task: Task) -> Result:
    request = task.json()
    turns = request.get("messages") or [{"role": "user", "content": request}]
    words = " ".join(str(turn["content"]) for turn in turns if turn["role"] == "user")
    output = decide(words)
    order = ORDERS.get(output.get("order_id", ""))
    facts = (f"Order: {order}",) if order else ()
    return Result(output=output, context=(POLICY, *facts))


def build_agent() -> Callable[[Task], Result]:
    return handle
