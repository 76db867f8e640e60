"""A Python agent, loaded by name and run on scenarios in isolation."""

import asyncio
import contextlib
import logging
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from agentrollout.contract import DETAILS, ENV_TRACK, ResultRecord
from agentrollout.declarations import examining
from agentrollout.handling import handle
from rollout_evals.agents.interface import Agent, AgentUnavailableError
from rollout_evals.agents.python.building import build, is_builder, runner_of, task_of
from rollout_evals.agents.python.importing import (
    BUILDER,
    AgentLoadError,
    described,
    import_from,
    import_path,
)
from rollout_evals.agents.python.runner import Runner
from rollout_evals.suites.model import Scenario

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
