"""The tool calls of the running task."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar

from agentrollout.contract import Result, ToolCall


@dataclass(frozen=True)
class Call:
    name: str
    writes: bool
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass
class CallLog:
    agent_has_tools: ClassVar[bool] = False
    """Tells "called no tool" from "does not report its tools"."""

    isolated: bool
    keeps_arguments: bool = False
    calls: list[Call] = field(default_factory=list)

    def fill(self, result: Result) -> Result:
        """What the handler itself reported wins."""
        if result.calls is not None and result.tools is None:
            result = result.model_copy(update={"tools": tuple(call.name for call in result.calls)})
        calls = tuple(self.calls)
        if not self.agent_has_tools and not calls:
            return result
        seen: dict[str, tuple[object, ...]] = {
            "tools": tuple(call.name for call in calls),
            "writing_tools": tuple(call.name for call in calls if call.writes),
        }
        # "No calls" beside tools that the handler itself lists would let a rule pass unseen.
        if self.keeps_arguments and (calls or not result.tools):
            seen["calls"] = tuple(ToolCall(name=c.name, arguments=c.arguments) for c in calls)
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
