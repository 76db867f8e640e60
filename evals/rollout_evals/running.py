"""Running a suite's scenarios: repeats, retries and bounded concurrency."""

import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from agentrollout.contract import ResultRecord
from rollout_evals.agents.interface import Agent, AgentUnavailableError
from rollout_evals.agents.recorded import RecordedAgent
from rollout_evals.evaluation import Evaluation, Run, Trial
from rollout_evals.grading import Grader
from rollout_evals.judging.interface import Judge
from rollout_evals.pooling import work_through
from rollout_evals.suites.model import Scenario
from rollout_evals.suites.suite import Suite
from rollout_evals.tallying import tally

_Job = Callable[[], Awaitable[Trial]]
_MISSES_BEFORE_GIVING_UP = 20


def count_trials(suite: Suite, agent: Agent | RecordedAgent) -> int:
    """How often `run_suite` will call `on_trial`."""
    if isinstance(agent, RecordedAgent):
        return sum(len(records) for _, records in agent.answers(suite.file.scenarios))
    return len(suite.file.scenarios) * suite.file.repeats


async def run_suite(
    suite: Suite,
    agent: Agent | RecordedAgent,
    judge: Judge | None,
    *,
    advisory: frozenset[str] = frozenset(),
    on_trial: Callable[[Trial], None] | None = None,
) -> Evaluation:
    """Without a `judge` the suite's criteria are undecided, but for those that are `advisory`."""
    grader = Grader(suite, judge, advisory)
    if isinstance(agent, RecordedAgent):
        jobs, unmatched = _recorded_jobs(grader, agent), agent.count_unmatched(suite.file.scenarios)
    else:
        jobs, unmatched = _live_jobs(grader, _GivingUp(agent, suite.file.concurrency)), 0
    trials = await work_through(jobs, suite.file.concurrency, on_trial)
    return tally(suite, trials, advisory, unmatched)


class _GivingUp:
    """In an outage, each of thousands of trials would otherwise wait out its timeout."""

    def __init__(self, agent: Agent, concurrency: int) -> None:
        self._agent = agent
        # One short break fails every run in hand at once, so those alone are not enough.
        self._limit = _MISSES_BEFORE_GIVING_UP + concurrency
        self._misses = 0

    async def run(self, scenario: Scenario, run_id: str, timeout: float) -> ResultRecord:
        if self._misses >= self._limit:
            raise AgentUnavailableError(
                f"It was not run, since the agent was not reached {self._limit} times in a row."
            )
        try:
            record = await self._agent.run(scenario, run_id, timeout)
        except AgentUnavailableError:
            self._misses += 1
            raise
        self._misses = 0
        return record


def _live_jobs(grader: Grader, agent: Agent) -> Iterator[_Job]:
    file = grader.suite.file
    for position, scenario in enumerate(file.scenarios, start=1):
        for repeat in range(1, file.repeats + 1):
            yield partial(_try_while_failing, grader, agent, scenario, position, repeat)


async def _try_while_failing(
    grader: Grader, agent: Agent, scenario: Scenario, position: int, repeat: int
) -> Trial:
    runs = []
    for attempt in range(1, grader.suite.file.retries + 2):
        runs.append(await _run(grader, agent, scenario, f"{position}-{repeat}-{attempt}"))
        # An outage earns no second answer, which would let it turn a failure into a pass.
        if runs[-1].state != "Failed":
            break
    return Trial(scenario=scenario.name, repeat=repeat, runs=tuple(runs))


async def _run(grader: Grader, agent: Agent, scenario: Scenario, run_id: str) -> Run:
    started = time.monotonic()
    try:
        record = await agent.run(scenario, run_id, grader.suite.file.timeout.total_seconds())
    except AgentUnavailableError as error:
        cause = str(error) or "The agent was not reached."
        return Run(run_id=run_id, state="Undecided", unavailable=cause)
    if record.duration_ms is None:
        record = record.model_copy(update={"duration_ms": (time.monotonic() - started) * 1000})
    return await grader.grade(scenario, run_id, record)


def _recorded_jobs(grader: Grader, agent: RecordedAgent) -> Iterator[_Job]:
    answers = agent.answers(grader.suite.file.scenarios)
    for position, (scenario, records) in enumerate(answers, start=1):
        for repeat, record in enumerate(records, start=1):
            yield partial(_grade_recorded, grader, scenario, position, repeat, record)


async def _grade_recorded(
    grader: Grader, scenario: Scenario, position: int, repeat: int, record: ResultRecord | None
) -> Trial:
    run_id = f"{position}-{repeat}-1"
    if record is None:
        cause = "No record has this scenario's name as its task_id."
        run = Run(run_id=run_id, state="Undecided", unavailable=cause)
    else:
        run = await grader.grade(scenario, run_id, record)
    return Trial(scenario=scenario.name, repeat=repeat, runs=(run,))
