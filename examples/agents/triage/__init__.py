"""An SDK agent that only routes, and so has no tools."""

from collections.abc import Callable
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel

from agentrollout import Result, Task

SMOKE_NO_TOOLS = True


class Route(BaseModel):
    team: Literal["support", "refunds", "shipping"]


def build_agent() -> Callable[[Task], Result]:
    client = OpenAI()

    def handle(task: Task) -> Result:
        reply = client.chat.completions.parse(
            model="gpt-4.1-mini",
            messages=[{"role": "user", "content": f"Who should take this? {task.data.decode()}"}],
            response_format=Route,
        )
        return Result(output={"team": reply.choices[0].message.parsed.team})

    return handle
