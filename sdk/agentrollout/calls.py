"""The tool calls of the running task."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import ClassVar

from agentrollout.contract import Result


@dataclass(frozen=True)
class Call:
    name: str
    writes: bool


@dataclass
class CallLog:
    agent_has_tools: ClassVar[bool] = False
    """Tells "called no tool" from "does not report its tools"."""

    isolated: bool
    calls: list[Call] = field(default_factory=list)

    def fill(self, result: Result) -> Result:
        """What the handler itself reported wins."""
        if not self.agent_has_tools and not self.calls:
            return result
        calls = tuple(self.calls)
        seen = {
            "tools": tuple(call.name for call in calls),
            "writing_tools": tuple(call.name for call in calls if call.writes),
        }
        unset = {name: tools for name, tools in seen.items() if getattr(result, name) is None}
        return result.model_copy(update=unset)


current_log: ContextVar[CallLog | None] = ContextVar("agentrollout_calls", default=None)


@contextlib.contextmanager
def recording(log: CallLog) -> Iterator[None]:
    token = current_log.set(log)
    try:
        yield
    finally:
        current_log.reset(token)
