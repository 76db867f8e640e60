"""One suite against one attempt: tried again, ever more slowly, until it is decided."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agentrollout.stopping import run_until
from rollout_api.connections import JudgeConnection
from rollout_api.spec import Tasks
from rollout_api.state import Fault
from rollout_backends.errors import BackendError, UnavailableError
from rollout_backends.probes import Probes
from rollout_backends.verdicts import Verdicts
from rollout_evals.evaluation import Evaluation, Trial
from rollout_evals.judging.model_judge import ModelJudge
from rollout_evals.running import run_suite
from rollout_evals.suites.model import Scenario
from rollout_operator.checking import wording
from rollout_operator.checking.judges import open_judge
from rollout_operator.checking.probed_agent import ProbedAgent
from rollout_operator.edge.passes import fault_of
from rollout_operator.planning.world import CheckProgress
from rollout_operator.revisions import digest
from rollout_operator.suites import Gate

FIRST_PAUSE_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 600.0
_UNANSWERED_BEFORE_HOLD = 3

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    uid: str
    attempt: int
    gate: Gate
    tasks: Tasks
    judge: JudgeConnection | None
    subject: str | None = None


class Runner:
    """It starts at once, and calls `wake` whenever a try has ended."""

    def __init__(
        self, job: Job, probes: Probes, verdicts: Verdicts, wake: Callable[[], None]
    ) -> None:
        self.job, self.wake = job, wake
        self.progress = CheckProgress(job.attempt)
        self._probes, self._verdicts = probes, verdicts
        self._finished = 0
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(run_until(self._stop, self._run()))

    async def close(self) -> None:
        self._stop.set()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                await self._try()
            except BackendError as error:
                self._note(fault=fault_of(error))
            except Exception as error:
                cause = type(error).__name__  # Its text may quote an agent's output.
                logger.error("Running suite %s raised %s", self.job.gate.suite.name, cause)
                self._note(fault=Fault(reason="CheckError", message=f"The run raised {cause}."))
            self.wake()
            if self.progress.has_passed is not None:
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _try(self) -> None:
        job = self.job
        # An agent may use the id as an idempotency key, so it is never one of another run.
        prefix = f"check-{job.attempt}-{digest([job.uid, job.gate.suite.fingerprint])}"
        agent = ProbedAgent(self._probes, job.tasks, prefix, job.subject)
        async with open_judge(job.gate, job.judge, self._verdicts) as judge:
            evaluation = await self._evaluate(agent, judge)
            if evaluation.verdict == "Inconclusive":
                raise agent.outage or _undecided(evaluation, judge)
        self._note(
            has_passed=evaluation.verdict == "Passed",
            message=evaluation.message,
            failures=wording.failures(evaluation),
            fault=None,
        )

    async def _evaluate(self, agent: ProbedAgent, judge: ModelJudge | None) -> Evaluation:
        suite, advisory = self.job.gate.suite, frozenset(self.job.gate.advisory)
        while True:
            await agent.resume()
            self._finished = 0
            evaluation = await run_suite(
                suite, agent, judge, advisory=advisory, on_trial=partial(self._count, agent)
            )
            heading = f"Attempt {self.job.attempt}: {evaluation.verdict}"
            await self._verdicts.keep_reasons(wording.reasons(evaluation, heading))
            if not _rests_on_errors(evaluation):
                return evaluation
            if agent.outage:  # The round is not over: some tasks have not had their turn.
                raise agent.outage
            scenario = _best_witness(evaluation, suite.file.scenarios)
            if not await agent.witness(scenario, suite.file.timeout.total_seconds()):
                cause = (
                    f"{_errors(evaluation):,} of {evaluation.after_retries.trials:,} trials "
                    "errored or had no result record in time, and nothing shows that the agent's "
                    "model works."
                )
                raise _agent_errors(cause, self._probes.malformed)
            if agent.are_errors_its_own:
                return evaluation

    def _count(self, agent: ProbedAgent, _: Trial) -> None:
        self._finished += 1
        self._note(finished=max(self._finished, self.progress.finished))
        # Each task waits out a timeout of its own, so a silent agent's round may take hours.
        if agent.unanswered >= _UNANSWERED_BEFORE_HOLD:
            cause = f"{agent.unanswered:,} tasks in a row had no result record in time."
            self._note(fault=fault_of(_agent_errors(cause, self._probes.malformed)))

    def _note(self, **changes: object) -> None:
        self.progress = dataclasses.replace(self.progress, **changes)  # type: ignore[arg-type]


def _errors(evaluation: Evaluation) -> int:
    """Failed trials with a run that errored. An earlier run counts, for it used up a retry."""
    return sum(
        trial.state == "Failed"
        and any(run.record and run.record.outcome == "errored" for run in trial.runs)
        for scenario in evaluation.scenarios
        for trial in scenario.trials
    )


def _rests_on_errors(evaluation: Evaluation) -> bool:
    """It failed, and would not have if the tasks that errored had passed."""
    quality = evaluation.after_retries
    best = (quality.trials - quality.failed + _errors(evaluation)) / quality.trials
    return evaluation.verdict == "Failed" and best >= evaluation.min_pass_rate


def _best_witness(evaluation: Evaluation, scenarios: tuple[Scenario, ...]) -> Scenario:
    """Of those that did not error, the one that made most use of the model."""
    tokens = {
        trial.scenario: record.tokens or 0
        for scenario in evaluation.scenarios
        for trial in scenario.trials
        if (record := trial.last.record) and record.outcome != "errored"
    }
    return max(scenarios, key=lambda scenario: tokens.get(scenario.name, -1))


def _agent_errors(cause: str, malformed: int) -> UnavailableError:
    unread = f" {malformed:,} of its records are malformed." if malformed else ""
    return UnavailableError(
        "AgentErrors",
        f"{cause}{unread} Read the check pod's log, and see that spec.isolation gives it what it "
        "needs.",
    )


def _undecided(evaluation: Evaluation, judge: ModelJudge | None) -> UnavailableError:
    if judge and judge.fault:
        return UnavailableError("JudgeUnavailable", f"{evaluation.message} Cause: {judge.fault}.")
    if any(each.unscored and not each.advisory for each in evaluation.criteria):
        message = f"{evaluation.message} The judge gave no score."
        return UnavailableError("JudgeUnavailable", message)
    cause = "The agent's records lack a field that a rule reads, or are too large for the rules."
    return UnavailableError("RulesUndecided", f"{evaluation.message} {cause}")
