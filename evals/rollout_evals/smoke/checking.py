"""The four checks, on one agent, in a process of its own."""

import asyncio
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from agentrollout.declarations import examining
from agentrollout.handling import Handled, handle
from rollout_evals.agents.python import build, runner_of, task_of
from rollout_evals.agents.python_importing import BUILDER, described, import_path
from rollout_evals.agents.python_running import Runner
from rollout_evals.smoke import leaks
from rollout_evals.smoke.discovery import Found
from rollout_evals.smoke.findings import CHECKS, CheckName, Finding, Outcome, Progress, State
from rollout_evals.smoke.models.script import Call, Run, Shown, script
from rollout_evals.smoke.samples import sample
from rollout_evals.smoke.tools import DirectCall, graph_tools, sdk_tools
from rollout_evals.smoke.trivial_task import AccommodatingTask, trivial_input
from rollout_evals.smoke.world.faults import Fault, Outage, outages
from rollout_evals.suites.model import Scenario

NO_TOOLS, INPUT, REPLY = "SMOKE_NO_TOOLS", "SMOKE_INPUT", "SMOKE_REPLY"

_MAX_QUOTED = 300


def check(agent: Found, tell: Callable[[Progress], object]) -> NoReturn:
    """Ends the process, with no wait for the agent's threads."""
    examination = _Examination(agent, tell)
    try:
        with examining() as declared:
            examination.load()  # Outside any loop, since a module may run one of its own.
            asyncio.new_event_loop().run_until_complete(examination.run(declared))
    except BaseException as error:
        examination.progress.cut_short(examination.explained(error))
    examination.begin(None)
    os._exit(0)


@dataclass
class _Attempt:
    outage: Outage
    shown: Shown | None = None
    error: BaseException | None = None


class _Examination:
    _runner: Runner

    def __init__(self, agent: Found, tell: Callable[[Progress], object]) -> None:
        self._path, self._tell = agent.path, tell
        self._finding = Finding(agent=agent.name)
        self.progress = Progress(finding=self._finding)
        self._markers: dict[str, Any] = {}
        self._tools: dict[str, DirectCall | None] = {}
        self._tasks = 0

    def begin(self, check: CheckName | None, tool: str | None = None) -> None:
        self.progress.check, self.progress.tool = check, tool
        self._tell(self.progress)

    def load(self) -> None:
        module = import_path(self._path)
        self._builder = getattr(module, BUILDER)
        home = sys.modules.get(getattr(self._builder, "__module__", ""), module)
        self._markers = vars(home) | vars(module)
        script.answer = self._markers.get(REPLY)

    async def run(self, declared: list[Any]) -> None:
        imported = len(declared)
        built = await build(self._builder)
        self._runner = runner_of(built)
        self._finding.kind = self._runner.kind
        if self._runner.kind == "strands":
            self._tools |= dict.fromkeys(built.tool_names)  # type: ignore[attr-defined]
        elif self._runner.kind == "sdk":
            self._tools |= sdk_tools(declared[:imported], declared[imported:])
        checks = self._finding.checks
        checks["builds"] = Outcome(state=State.PASSED)
        self.begin("answers")
        checks["answers"] = await self._answers()
        self.begin("tools")
        checks["tools"] = self._has_tools()
        self.begin("fails-safe")
        checks["fails-safe"] = await self._fail_safe()

    async def _answers(self) -> Outcome:
        outages.wanted.clear()
        handled = await self._give_task(Run())
        if handled.error:
            hint = "" if outages.wanted else f" If it needs to, set {INPUT} or {REPLY}."
            return _failed(f"{self.explained(handled.error)}.{hint}")
        if handled.record.outcome == "errored":
            return _failed("its outcome is errored")
        return Outcome(state=State.PASSED)

    async def _give_task(self, run: Run) -> Handled:
        script.run = run
        self._tasks += 1
        given = self._markers.get(INPUT)
        scenario = Scenario(
            name="smoke", input=trivial_input(self._runner) if given is None else given
        )
        task = task_of(scenario, f"smoke-{self._tasks}")
        if given is None:
            task = AccommodatingTask(task.id, task.data, task.subject, task.headers)
        try:
            return await handle(self._runner.handler_for(scenario), task)
        finally:
            outages.current = None

    def _has_tools(self) -> Outcome:
        offered = [name for name in script.offered if name not in script.formats]
        self._tools = dict.fromkeys(offered) | self._tools | graph_tools()
        if script.duplicates:
            return _failed(f"more than one tool is named {', '.join(sorted(script.duplicates))}")
        if self._tools:
            return Outcome(state=State.PASSED, detail=", ".join(self._tools))
        if self._markers.get(NO_TOOLS) is True:
            return Outcome(state=State.PASSED, detail=f"none, by {NO_TOOLS}")
        return _failed(f"it has no tools. If it needs none, set {NO_TOOLS} = True beside {BUILDER}")

    async def _fail_safe(self) -> Outcome:
        outcomes = self._finding.tools
        outcomes |= {name: Outcome(detail="not reached") for name in self._tools}
        leaks.watch_errors()
        for name in self._tools:
            self.begin("fails-safe", name)
            outcomes[name] = await self._put_through_faults(name)
        for state in (State.FAILED, State.NOT_EXERCISED, State.PASSED):
            if names := [name for name, outcome in outcomes.items() if outcome.state is state]:
                return Outcome(state=state, detail=", ".join(names))
        return Outcome(detail="it has no tools")

    async def _put_through_faults(self, name: str) -> Outcome:
        missed: dict[str, str] = {}
        for fault in Fault:
            attempt = await self._attempt(name, fault)
            error, shown = attempt.error, attempt.shown
            if not attempt.outage.hits:
                ending = self.explained(error) if error else shown and _quoted(shown.text)
                missed[fault.value] = f" It gave: {ending}" if ending else ""
            elif shown is None and error:
                return _failed(f"on {fault.value} it raises {self.explained(error)}")
            elif shown is None:
                missed[fault.value] = " The model was never shown its result."
            elif wrong := leaks.fault_in(shown, attempt.outage):
                return _failed(f"on {fault.value} it {wrong}: {_quoted(shown.text)}")
        if not missed:
            return Outcome(state=State.PASSED)
        faults = "any fault" if len(missed) == len(Fault) else " or ".join(missed)
        detail = f"it was not seen to handle {faults}.{next(iter(missed.values()))}"
        return Outcome(state=State.NOT_EXERCISED, detail=detail)

    async def _attempt(self, name: str, fault: Fault) -> _Attempt:
        """Through the agent's own loop if it can be, with whatever that does about errors."""
        attempt = _Attempt(Outage(fault))
        if name in script.offered:
            run = Run(Call(name, sample(script.offered[name])), attempt.outage)
            attempt.error = (await self._give_task(run)).error
            attempt.shown = run.shown
        is_settled = attempt.shown or (attempt.error and attempt.outage.hits)
        if not is_settled and (call := self._tools[name]):
            attempt = _Attempt(Outage(fault, spares_model=False))
            script.run, outages.current = Run(), attempt.outage
            try:
                attempt.shown = await call()
            except Exception as error:
                attempt.error = error
            outages.current = None
        return attempt

    def explained(self, error: BaseException) -> str:
        folder = self._path if self._path.is_dir() else self._path.parent
        own = [
            f" ({os.path.relpath(frame.filename, folder)}:{frame.lineno})"
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename.startswith(f"{folder}{os.sep}")
        ]
        text = _quoted(described(error)) + (own[-1] if own else "")
        if outages.wanted and self.progress.check in CHECKS[:2]:
            text += f", after trying to reach {outages.wanted[-1]}, which a smoke check forbids"
        return text


def _failed(detail: str) -> Outcome:
    return Outcome(state=State.FAILED, detail=detail)


def _quoted(text: str) -> str:
    text = " ".join(text.split()).encode(errors="backslashreplace").decode()
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."
