"""What the three kinds of Python agent have in common."""

import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Protocol

from agentrollout.calls import current_log
from agentrollout.contract import Result, ToolCall
from agentrollout.task import Task
from rollout_evals.suites.model import Scenario


class Runner(Protocol):
    """Runs scenarios on one built agent, which remembers nothing from one to the next."""

    kind: ClassVar[str]
    turn: contextlib.AbstractAsyncContextManager[Any]
    """Held during a run, and waited for before the run's clock starts."""

    def handler_for(
        self, scenario: Scenario
    ) -> Callable[[Task], Awaitable[Result | None] | Result | None]: ...


class SeenCalls:
    """The calls that a library reports during one task, and those of the SDK's tools that it knows
    nothing of, because a node, a hook or another tool made them."""

    def __init__(self) -> None:
        self._by_sdk = log.calls if (log := current_log.get()) else []
        self._by_library: list[tuple[int, ToolCall]] = []

    def note(self, call: ToolCall) -> None:
        self._by_library.append((len(self._by_sdk), call))

    def in_order(self) -> tuple[ToolCall, ...]:
        others = dict(enumerate(self._by_sdk))
        for start, call in self._by_library:
            same = (n for n, other in others.items() if n >= start and other.name == call.name)
            others.pop(next(same, -1), None)
        rest = [(n, ToolCall(name=c.name, arguments=c.arguments)) for n, c in others.items()]
        return tuple(call for _, call in sorted(self._by_library + rest, key=lambda at: at[0]))


def prompt_of(scenario: Scenario) -> str:
    if isinstance(scenario.input, str):
        return scenario.input
    return json.dumps(scenario.input, ensure_ascii=False, default=str)


def output_of(text: str) -> Any:
    """A JSON object or array is parsed, so that a schema and rules can look inside it."""
    text = text.strip()
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
