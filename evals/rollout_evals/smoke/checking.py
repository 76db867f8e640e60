"""The four checks, on one agent, in a process of its own."""

import asyncio
import os
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from agentrollout.declarations import examining
from agentrollout.handling import Handled, handle
from rollout_evals.agents.python.building import build, runner_of, task_of
from rollout_evals.agents.python.importing import BUILDER, described, import_path
from rollout_evals.agents.python.runner import Runner
from rollout_evals.smoke import leaks
from rollout_evals.smoke.discovery import Found
from rollout_evals.smoke.findings import CHECKS, CheckName, Finding, Outcome, Progress, State
from rollout_evals.smoke.models.script import Call, Run, Shown, script
from rollout_evals.smoke.tools import DirectCall, Given, graph_tools, langchain_tools, sdk_tools
from rollout_evals.smoke.trivial_task import AccommodatingTask, give_context, trivial_input
from rollout_evals.smoke.world.faults import Fault, Outage, outages
from rollout_evals.suites.model import Scenario

NO_TOOLS, INPUT, REPLY = "SMOKE_NO_TOOLS", "SMOKE_INPUT", "SMOKE_REPLY"
ARGUMENTS, CONTEXT = "SMOKE_ARGUMENTS", "SMOKE_CONTEXT"

_MAX_QUOTED = 300
_CLIENT = re.compile(
    r"(requests|httpx2?|aiohttp|urllib3|urllib\.request|http\.client|socket|smtplib|boto3|grpc"
    r"|google\.cloud|azure|psycopg2?|asyncpg|pymysql|pymongo|sqlalchemy|redis|nats|stripe)\b"
)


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

    @property
    def is_refused(self) -> bool:
        return bool(self.error or (self.shown and leaks.is_refusal(self.shown)))


class _Examination:
    _runner: Runner

    def __init__(self, agent: Found, tell: Callable[[Progress], object]) -> None:
        self._path, self._tell = agent.path, tell
        self._finding = Finding(agent=agent.name)
        self.progress = Progress(finding=self._finding)
        self._markers: dict[str, Any] = {}
        self._tools: dict[str, DirectCall | None] = {}
        self._declared: dict[str, DirectCall] = {}
        """A graph's tools, whether it uses them or not."""
        self._tasks = 0
        self._has_clients = any(map(_CLIENT.match, agent.imports()))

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
        else:
            give_context(self._runner, self._markers.get(CONTEXT, {}))
            self._declared = sdk_tools(declared[:imported], declared[imported:])
            self._declared |= langchain_tools(self._runner)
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
        called = self._declared.keys() & set(handled.record.tools or ())
        self._tools |= {name: self._declared[name] for name in sorted(called)}
        if handled.error:
            markers = f"{INPUT}, {CONTEXT}" if self._runner.kind == "langgraph" else INPUT
            hint = "" if outages.wanted else f" If it needs to, set {markers} or {REPLY}."
            return _failed(f"{self.explained(handled.error).rstrip('.')}.{hint}")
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

    def _known_tools(self) -> dict[str, DirectCall | None]:
        offered = [name for name in script.offered if name not in script.formats]
        return dict.fromkeys(offered) | self._tools | graph_tools(self._runner)

    def _has_tools(self) -> Outcome:
        unused = {name: call for name, call in self._declared.items() if name not in script.formats}
        self._tools = self._known_tools() or dict(unused)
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
        done: set[str] = set()
        while name := next((each for each in self._tools if each not in done), None):
            self.begin("fails-safe", name)
            outcomes[name] = await self._put_through_faults(name)
            done.add(name)
            self._tools = self._known_tools()  # It may be an agent, with tools of its own.
        for state in (State.FAILED, State.NOT_EXERCISED, State.PASSED):
            if names := [name for name, outcome in outcomes.items() if outcome.state is state]:
                return Outcome(state=state, detail=", ".join(names))
        return Outcome(detail="it has no tools")

    async def _put_through_faults(self, name: str) -> Outcome:
        given = Given(self._markers.get(ARGUMENTS, {}).get(name, {}), in_full=False)
        missed: dict[Fault, _Attempt] = {}
        for fault in Fault:
            attempt = await self._attempt(name, fault, given)
            if fault is Fault.NETWORK and not attempt.outage.hits:
                fuller = await self._attempt(name, fault, given._replace(in_full=True))
                if fuller.outage.hits:
                    attempt, given = fuller, given._replace(in_full=True)
            error, shown = attempt.error, attempt.shown
            if not attempt.outage.hits:
                if wrong := leaks.fault_before(shown, error, attempt.outage):
                    hint = f". If it needs a context, set {CONTEXT}" if self._declared else ""
                    return _failed(f"before any fault it {wrong}: {self._ending(attempt)}{hint}")
                missed[fault] = attempt
            elif shown is None and error:
                return _failed(f"on {fault.value} it raises {self.explained(error)}")
            elif shown is None:
                missed[fault] = attempt
            elif wrong := leaks.fault_in(shown, attempt.outage):
                return _failed(f"on {fault.value} it {wrong}: {_quoted(shown.text)}")
        return self._unexercised(name, missed) if missed else Outcome(state=State.PASSED)

    def _unexercised(self, name: str, missed: dict[Fault, _Attempt]) -> Outcome:
        first, is_all = next(iter(missed.values())), len(missed) == len(Fault)
        gave = f"It gave: {self._ending(first)}"
        # Without a client to fail, a refusal is as likely to be the whole of its work.
        is_suspect = self._has_clients and name not in self._markers.get(ARGUMENTS, {})
        if is_all and first.is_refused and is_suspect:
            return _failed(
                "it stopped before it met a fault, so it is unchecked. Give it arguments that it "
                f'accepts, with {ARGUMENTS} = {{"{name}": {{...}}}} beside {BUILDER}. {gave}'
            )
        faults = "any fault" if is_all else " or ".join(fault.value for fault in missed)
        detail = f"it was not seen to handle {faults}. {gave}"
        return Outcome(state=State.NOT_EXERCISED, detail=detail)

    def _ending(self, attempt: _Attempt) -> str:
        if attempt.error:
            return self.explained(attempt.error)
        return _quoted(attempt.shown.text) if attempt.shown else "nothing that the model was shown"

    async def _attempt(self, name: str, fault: Fault, given: Given) -> _Attempt:
        """Through the agent's own loop if it can be, with whatever that does about errors."""
        attempt = _Attempt(Outage(fault))
        if name in script.offered:
            call = Call(name, given.fitting(script.offered[name]))
            run = Run(call, attempt.outage, script.ways[name])
            attempt.error = (await self._give_task(run)).error
            attempt.shown = run.shown
        is_settled = attempt.shown or (attempt.error and attempt.outage.hits)
        if not is_settled and (direct := self._tools[name]):
            attempt = _Attempt(Outage(fault, spares_model=False))
            script.run, outages.current = Run(), attempt.outage
            try:
                attempt.shown = await direct(given)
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
