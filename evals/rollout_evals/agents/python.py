"""An agent in this process: an SDK handler or Worker, a Strands Agent or a LangGraph graph."""

import asyncio
import contextlib
import inspect
import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from agentrollout.contract import DETAILS, ENV_TRACK, ResultRecord
from agentrollout.declarations import examining
from agentrollout.handling import Handler, handle
from agentrollout.task import Task
from agentrollout.worker import Worker
from rollout_evals.agents.interface import Agent, AgentUnavailableError
from rollout_evals.agents.payloads import payload_of
from rollout_evals.agents.python_importing import (
    BUILDER,
    AgentLoadError,
    described,
    import_from,
    import_path,
)
from rollout_evals.agents.python_running import Runner
from rollout_evals.suites.model import Scenario

__all__ = ["AgentLoadError", "PythonAgent", "load_agent"]

logger = logging.getLogger(__name__)

_BUILD_SECONDS = 120


def load_agent(target: str, base: Path) -> Agent:
    """`target` is a package's folder or a file, from `base`, or `module:function`.
    Raises `AgentLoadError`."""
    name, _, function = target.partition(":")
    function = function or BUILDER
    try:
        with _isolation.held(), examining():
            module = _import(name, base.resolve())
    except (Exception, SystemExit) as error:
        raise AgentLoadError(f"cannot import {name}: {described(error)}") from error
    if not hasattr(module, function):
        raise AgentLoadError(f"{name} has no {function}()")
    found = getattr(module, function)
    return PythonAgent(found if is_builder(found) else lambda: found)


def _import(name: str, base: Path) -> ModuleType:
    path = base / name
    if path.is_dir() and not (path / "__init__.py").exists() and (path / "agent.py").is_file():
        path /= "agent.py"
    if path.exists():
        return import_path(path)
    if not all(part.isidentifier() for part in name.split(".")):
        raise AgentLoadError(f"there is no {path}")
    # A suite often lies in a folder of its own, and the command is run from the project's.
    top = name.partition(".")[0]
    roots = (base, Path.cwd(), Path.cwd() / "src")
    holding = (root for root in roots if (root / top).is_dir() or (root / f"{top}.py").is_file())
    return import_from(next(holding, base), name)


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
        from rollout_evals.agents.python_strands import StrandsRunner

        return StrandsRunner(built)
    if (pregel := sys.modules.get("langgraph.pregel")) and isinstance(built, pregel.Pregel):
        from rollout_evals.agents.python_langgraph import LangGraphRunner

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


class PythonAgent:
    """Built anew for every run. Writing tools of the SDK are stubbed, as in an isolated pod."""

    def __init__(self, builder: Callable[[], Any]) -> None:
        self._builder = builder
        self._building = asyncio.Lock()
        self._last: tuple[object, Runner] | None = None

    async def run(self, scenario: Scenario, run_id: str, timeout: float) -> ResultRecord:
        # No two runs share a state key, even in a store that outlives this process.
        task = task_of(scenario, run_id, f"eval:{secrets.token_hex(6)}:")
        with _isolation.held():
            runner = await self._runner()
            handler = runner.handler_for(scenario)
            async with runner.turn:
                handled = await handle(handler, task, timeout=timeout, details=DETAILS)
        if handled.error:
            logger.warning("Scenario %r errored: %r", scenario.name, described(handled.error))
        return handled.record

    async def _runner(self) -> Runner:
        async with self._building:
            try:
                with examining():
                    built = await asyncio.wait_for(build(self._guarded), _BUILD_SECONDS)
                # A builder may give the same object every time, which then needs the same runner.
                if not self._last or self._last[0] is not built:
                    self._last = built, runner_of(built)
            except Exception as error:
                raise AgentUnavailableError(f"cannot build it: {described(error)}") from error
            return self._last[1]

    def _guarded(self) -> object:
        try:
            return self._builder()
        except SystemExit as error:
            raise AgentLoadError(f"it exited with {error.code!r}") from None


class _Isolation:
    """By the environment too, since a thread that the agent starts knows nothing of its task."""

    def __init__(self) -> None:
        self._holders = 0
        self._before: str | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if not self._holders:
            self._before = os.environ.get(ENV_TRACK)
            os.environ[ENV_TRACK] = "eval"
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                os.environ.pop(ENV_TRACK, None)
                os.environ.update({} if self._before is None else {ENV_TRACK: self._before})


_isolation = _Isolation()
