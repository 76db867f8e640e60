"""A scenario as a task, which is the same for a Python agent, on NATS and in a rollout."""

import re
from dataclasses import dataclass

from pydantic_core import to_json

from agentrollout.contract import HEADER_TASK_ID
from rollout_evals.suites.model import Scenario

_HEADER_NAME = re.compile(r"[!-9;-~]+")


@dataclass(frozen=True)
class Payload:
    data: bytes
    headers: dict[str, str]


def payload_of(scenario: Scenario, task_id: str) -> Payload:
    """Raises ValueError for a header that would not arrive as it is written."""
    body = scenario.input
    if scenario.conversation:
        earlier = [message.model_dump() for message in scenario.conversation]
        body = {"messages": [*earlier, {"role": "user", "content": body}]}
    headers = {
        name: value
        for name, value in scenario.headers.items()
        if name.lower() != HEADER_TASK_ID.lower()
    }
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"header {name!r} must be ASCII, with no space or colon")
        if not value.isprintable():
            raise ValueError(f"header {name} must hold no line break or other control character")
    data = body.encode() if isinstance(body, str) else to_json(body)
    return Payload(data, headers | {HEADER_TASK_ID: task_id})
