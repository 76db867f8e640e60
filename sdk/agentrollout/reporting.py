"""What follows a task: its series, the answer to its requester, its record and its ack."""

import logging

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from agentrollout import contract
from agentrollout.contract import ResultRecord
from agentrollout.encoding import encode
from agentrollout.metrics import TaskMetrics
from agentrollout.settings import Settings
from agentrollout.subscribing import Answer, CoreMessage, failure
from agentrollout.task import Task

logger = logging.getLogger("agentrollout")

_ACK_TIMEOUT_SECONDS = 5.0
_MAX_RETRY_DELAY_SECONDS = 60.0


class Reporter:
    def __init__(
        self, client: Client, settings: Settings, metrics: TaskMetrics, retry_delay: float
    ) -> None:
        self._client = client
        self._isolated = settings.isolated
        self._is_throwaway = settings.is_throwaway
        self._results_subject = settings.results_subject
        self._metrics = metrics
        self._retry_delay = retry_delay

    async def report(
        self, message: Msg, task: Task, record: ResultRecord, cause: str = "the agent errored"
    ) -> None:
        self._metrics.observe(record)
        if isinstance(message, CoreMessage):
            await self._answer(message, task, record, cause)
        await self._settle(message, record)

    async def _answer(
        self, message: CoreMessage, task: Task, record: ResultRecord, cause: str
    ) -> None:
        answer = task.answer
        if self._isolated:
            # With no record to go by, a router needs to be told that the copy is done.
            is_routers = message.requester.startswith("agentrollout.")
            answer = Answer() if is_routers and not self._results_subject else None
        elif answer is None and record.outcome == "errored":
            answer = failure(cause)
        if answer is not None:
            try:
                await message.answer(answer)
            except NatsError as error:
                logger.warning("Task %s could not be answered: %s", task.id, error)

    async def _settle(self, message: Msg, record: ResultRecord) -> None:
        try:
            if self._results_subject:
                limit = min(contract.MAX_RECORD_BYTES, self._client.max_payload)
                await self._client.publish(self._results_subject, encode(record, limit))
            if isinstance(message, CoreMessage):
                return
            # Nobody waits for a copy's answer, so a retry would only spend tokens.
            if record.outcome == "errored" and not self._is_throwaway:
                doubled = self._retry_delay * 2 ** min(record.delivery - 1, 16)
                await message.nak(min(doubled, _MAX_RETRY_DELAY_SECONDS))
            else:
                await message.ack_sync(_ACK_TIMEOUT_SECONDS)
        except NatsError as error:
            logger.warning("Task %s may be delivered again: %s", record.task_id, error)
