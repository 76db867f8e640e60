"""The check track as a suite's agent.

A task that errors may have met an outage of the model, so it is sent again in the next round. A
round ends with a witness: a scenario that is run once more, to show whether the agent works just
then. Ids follow from the attempt, the suite and the round, so NATS alone says where a run stands.
"""

from agentrollout.contract import HEADER_SUBJECT, ResultRecord
from rollout_api.spec import Tasks
from rollout_backends.errors import BackendError
from rollout_backends.probes import Probes
from rollout_evals.agents.interface import AgentUnavailableError
from rollout_evals.agents.payloads import payload_of
from rollout_evals.suites.model import Scenario

_WITNESS = "witness"


class ProbedAgent:
    def __init__(self, probes: Probes, tasks: Tasks, prefix: str, subject: str | None) -> None:
        self._probes = probes
        self._tasks = tasks
        self._prefix = prefix
        self._headers = {HEADER_SUBJECT: subject} if subject else {}
        self._round = 0
        self.outage: BackendError | None = None
        self.unanswered = 0
        """How many tasks in a row have had no record in time."""

    async def resume(self) -> None:
        """Go to the first round that is not over."""
        await self._probes.read()
        while self._stored(self._round, _WITNESS) and not self.are_errors_its_own:
            self._round += 1

    @property
    def are_errors_its_own(self) -> bool:
        """It was seen to work after each of the last two rounds."""
        return all(_works(self._stored(self._round - ago, _WITNESS)) for ago in (0, 1))

    async def run(self, scenario: Scenario, run_id: str, timeout: float) -> ResultRecord:
        for number in range(self._round):
            record = self._stored(number, run_id)
            if record and _in_time(record, timeout).outcome != "errored":
                return record
        try:
            return _in_time(await self._ask(scenario, run_id, timeout), timeout)
        except BackendError as error:
            self.outage = error
            raise AgentUnavailableError(str(error)) from None

    async def witness(self, scenario: Scenario, timeout: float) -> bool:
        return _works(await self._ask(scenario, _WITNESS, timeout))

    async def _ask(self, scenario: Scenario, run_id: str, timeout: float) -> ResultRecord:
        if record := self._stored(self._round, run_id):
            return record
        task_id = self._task_id(self._round, run_id)
        payload = payload_of(scenario, task_id)
        await self._probes.send(self._tasks, task_id, payload.data, payload.headers | self._headers)
        record = await self._probes.record_of(task_id, timeout)
        self.unanswered = 0 if record else self.unanswered + 1
        return record or await self._probes.give_up(task_id)

    def _stored(self, number: int, run_id: str) -> ResultRecord | None:
        return next(iter(self._probes.records.get(self._task_id(number, run_id), ())), None)

    def _task_id(self, number: int, run_id: str) -> str:
        return f"{self._prefix}-{number}-{run_id}"


def _in_time(record: ResultRecord, timeout: float) -> ResultRecord:
    is_late = (record.duration_ms or 0) > 1000 * timeout
    return record.model_copy(update={"outcome": "errored"}) if is_late else record


def _works(witness: ResultRecord | None) -> bool:
    """An answer that needed no model says nothing about the model."""
    return bool(witness and witness.outcome != "errored" and witness.tokens != 0)
