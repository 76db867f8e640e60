"""A scenario as a task, which is the same for a Python agent, on NATS and in a rollout."""

from dataclasses import dataclass

from pydantic_core import to_json

from agentrollout.contract import HEADER_TASK_ID
from rollout_evals.suites.model import Scenario


@dataclass(frozen=True)
class Payload:
    data: bytes
    headers: dict[str, str]


def payload_of(scenario: Scenario, task_id: str) -> Payload:
    body = scenario.input
    if scenario.conversation:
        earlier = [message.model_dump() for message in scenario.conversation]
        body = {"messages": [*earlier, {"role": "user", "content": body}]}
    data = body.encode() if isinstance(body, str) else to_json(body)
    return Payload(data, scenario.headers | {HEADER_TASK_ID: task_id})
