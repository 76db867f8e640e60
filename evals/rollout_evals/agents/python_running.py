"""What the three kinds of Python agent have in common."""

import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Protocol

from agentrollout.contract import Result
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
