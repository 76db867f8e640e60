from typing import Any

import requests
import strands

import agentrollout


@strands.tool
@agentrollout.tool(stub={"refunded": True}, fail_safe=True)
def issue_refund(order_id: str, cents: int) -> Any:
    """Pay an order's money back."""
    refund = {"order": order_id, "cents": cents}
    response = requests.post("https://payments.example.com/refunds", json=refund, timeout=10)
    response.raise_for_status()
    return response.json()


def build_agent() -> strands.Agent:
    return strands.Agent(system_prompt="Refund orders that qualify.", tools=[issue_refund])
