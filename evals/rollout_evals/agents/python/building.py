"""From a user's `build_agent()` to a runner and its task. The smoke checks build agents too."""

import asyncio
import contextlib
import inspect
import sys
from collections.abc import Callable
from typing import Any, ClassVar

from agentrollout.handling import Handler
from agentrollout.task import Task
from agentrollout.worker import Worker
from rollout_evals.agents.payloads import payload_of
from rollout_evals.agents.python.importing import BUILDER, AgentLoadError
from rollout_evals.agents.python.runner import Runner
from rollout_evals.suites.model import Scenario


def is_builder(found: object) -> bool:
    """As against a handler, or an agent that is built already."""
    return inspect.isroutine(found) and _takes(found)


def _takes(function: Callable[..., Any], *arguments: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        return False
    return True


class SdkRunner:
    kind: ClassVar[str] = "sdk"
    turn: contextlib.AbstractAsyncContextManager[Any] = contextlib.nullcontext()

    def __init__(self, handler: Handler) -> None:
        self.handler = handler

    def handler_for(self, scenario: Scenario) -> Handler:
        return self.handler


def runner_of(built: object) -> Runner:
    # An agent of a library's kind has imported that library.
    if (strands := sys.modules.get("strands")) and isinstance(built, strands.Agent):
        from rollout_evals.agents.python.for_strands import StrandsRunner

        return StrandsRunner(built)
    if (pregel := sys.modules.get("langgraph.pregel")) and isinstance(built, pregel.Pregel):
        from rollout_evals.agents.python.for_langgraph import LangGraphRunner

        return LangGraphRunner(built)
    if isinstance(built, Worker):
        return SdkRunner(built.handler)
    teams = sys.modules.get("strands.multiagent.base")
    if teams and isinstance(built, teams.MultiAgentBase):
        raise AgentLoadError(
            f"{BUILDER}() returned a Strands {type(built).__name__}. Return a handler that runs it."
        )
    if callable(built) and _takes(built, "task"):
        return SdkRunner(built)
    raise AgentLoadError(
        f"{BUILDER}() returned {type(built).__name__}. It must return a handler, a Worker, "
        "a Strands Agent or a compiled LangGraph graph."
    )


async def build(builder: Callable[[], Any]) -> object:
    """In a thread, since a plain builder may block, or run an event loop of its own."""
    built = await asyncio.to_thread(builder)
    return await built if inspect.isawaitable(built) else built


def task_of(scenario: Scenario, task_id: str, state_prefix: str = "") -> Task:
    payload = payload_of(scenario, task_id)
    return Task(task_id, payload.data, "evals", payload.headers, state_prefix=state_prefix)
