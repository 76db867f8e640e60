"""An SDK agent that calls Anthropic's API over plain HTTP, and calls its tool from code."""

import json
import os
from collections.abc import Callable
from typing import Any
from urllib.request import urlopen

import requests

from agentrollout import Result, Task, tool


@tool(writes=False, fail_safe=True)
def fetch_invoice(number: int) -> Any:
    with urlopen(f"https://billing.example.com/invoices/{number}", timeout=10) as response:
        return json.load(response)


def build_agent() -> Callable[[Task], Result]:
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}

    def handle(task: Task) -> Result:
        invoice = fetch_invoice(int(task.json()["invoice"]))
        request = {
            "model": "claude-haiku-4-5",
            "max_tokens": 500,
            "messages": [{"role": "user", "content": f"Explain this invoice: {invoice}"}],
        }
        response = requests.post(
            "https://api.anthropic.com/v1/messages", json=request, headers=headers, timeout=60
        )
        response.raise_for_status()
        return Result(output=response.json()["content"][0]["text"])

    return handle
