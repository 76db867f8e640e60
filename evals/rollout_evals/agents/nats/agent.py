"""Sending tasks to an agent on NATS, and telling its silence from an outage."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Iterator
from typing import Any, Self

from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.errors import MaxPayloadError
from pydantic import ValidationError

from agentrollout.contract import ResultRecord
from agentrollout.domains import DomainClient
from agentrollout.pulling import round_trip
from agentrollout.stopping import close
from agentrollout.subscribing import Answer
from rollout_api.connections import NatsConnection
from rollout_backends.jetstream import TIMEOUT_SECONDS, JetStream
from rollout_backends.nats_login import read_login
from rollout_evals.agents.interface import AgentUnavailableError
from rollout_evals.agents.nats.awaited_records import AwaitedRecords, MalformedRecordError
from rollout_evals.agents.nats.listeners import is_unread, stream_of
from rollout_evals.agents.nats.replies import as_record, position_in
from rollout_evals.agents.nats.subjects import SubjectError, check_subjects
from rollout_evals.agents.nats.task_ids import TaskIds
from rollout_evals.agents.payloads import Payload, payload_of
from rollout_evals.suites.model import Scenario

# How long a record that has no output waits for a reply that may hold it.
_REPLY_SECONDS = 0.25


class NatsAgent:
    """An async context manager. Without `results_subject`, a task's reply is its result.

    It never reconnects: a record that was published meanwhile would be lost, and the agent blamed.
    """

    def __init__(
        self,
        connection: NatsConnection,
        subject: str,
        results_subject: str | None = None,
        *,
        starts_on_demand: bool = False,
        id_from: str | None = None,
    ) -> None:
        check_subjects(subject, results_subject)
        try:
            self._ids = TaskIds(id_from)
        except ValidationError:
            raise SubjectError(
                f"--id-from {id_from!r} must be a header's name, or a JSON pointer such as /id."
            ) from None
        self._connection = connection
        self._subject = subject
        self._results_subject = results_subject
        self._starts_on_demand = starts_on_demand
        self._client = DomainClient()
        self._token = secrets.token_hex(6)
        self._inbox = self._client.new_inbox()
        self._records = AwaitedRecords()
        self._replies: dict[str, asyncio.Queue[Msg]] = {}
        self._stream: str | None = None
        self._has_answered = False
        self._last_error = ""
        self._outage: asyncio.Future[str]

    async def __aenter__(self) -> Self:
        """Raises CredentialsError and SubjectError. Any other failure is left for `run`."""
        self._outage = asyncio.get_running_loop().create_future()
        login = await asyncio.to_thread(read_login, self._connection)
        try:
            await self._connect(login)
            await self._look_for_reader()
        except (NatsError, OSError) as error:
            url, cause = self._connection.url, self._last_error or _worded(error)
            self._give_up(f"NATS at {url.host}:{url.port} cannot be reached: {cause}")
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await close(self._client)

    async def run(self, scenario: Scenario, run_id: str, timeout: float) -> ResultRecord:
        task_id = f"eval-{self._token}-{run_id}"
        payload, record_id = self._ids.mark(payload_of(scenario, task_id), task_id)
        async with self._ids.alone(record_id):
            self._records.forget(record_id)
            return await self._ask(task_id, record_id, payload, timeout)

    async def _ask(
        self, task_id: str, record_id: str, payload: Payload, timeout: float
    ) -> ResultRecord:
        began = time.perf_counter()
        try:
            with self._listening(task_id) as replies:
                async with asyncio.timeout(timeout):
                    await self._send(task_id, payload)
                    record = await self._result(task_id, record_id, replies)
            self._ids.note_answer(record_id)
        except TimeoutError:
            await self._rule_out_outage(timeout)
            record = ResultRecord(
                task_id=task_id, outcome="errored", output=f"no result came in {timeout:g}s"
            )
        except MalformedRecordError as error:
            raise AgentUnavailableError(f"The result record is not valid: {error}") from None
        if record.duration_ms is None:
            return record.model_copy(update={"duration_ms": (time.perf_counter() - began) * 1000})
        return record

    async def _connect(self, login: dict[str, Any]) -> None:
        await self._client.connect(
            str(self._connection.url),
            name="agentrollout",
            domain=self._connection.domain,
            allow_reconnect=False,
            # nats-py counts the first connection's tries by these too.
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=int(TIMEOUT_SECONDS),
            ping_interval=10,
            error_cb=self._hear_error,
            closed_cb=self._hear_closing,
            **login,
        )
        await self._client.subscribe(f"{self._inbox}.*", cb=self._hear_reply)
        if self._results_subject:
            await self._client.subscribe(self._results_subject, cb=self._hear_record)
        await round_trip(self._client)

    async def _look_for_reader(self) -> None:
        if self._starts_on_demand:
            return
        self._stream = await stream_of(JetStream(self._client), self._subject)
        if self._stream and not self._results_subject:
            raise SubjectError(
                f"Stream {self._stream} stores {self._subject}, so the agent cannot reply. "
                "Name the subject of its result records, with --results-subject."
            )
        await self._check_reader()

    async def _check_reader(self) -> None:
        if self._stream and await is_unread(JetStream(self._client), self._stream, self._subject):
            self._give_up(
                f"No agent reads {self._subject} from stream {self._stream}. Start it, or if "
                "tasks are what start it, pass --send-anyway"
            )

    @contextlib.contextmanager
    def _listening(self, task_id: str) -> Iterator[asyncio.Queue[Msg]]:
        replies = self._replies[task_id] = asyncio.Queue()
        try:
            yield replies
        finally:
            del self._replies[task_id]

    async def _send(self, task_id: str, payload: Payload) -> None:
        self._raise_if_out()
        try:
            # nats-py leaves the headers out of its own check, and the server would hang up.
            if Answer(payload.data, payload.headers).size > self._client.max_payload:
                raise MaxPayloadError
            reply = f"{self._inbox}.{task_id}"
            await self._client.publish(self._subject, payload.data, reply, payload.headers)
        except NatsError as error:
            raise AgentUnavailableError(f"The task was not sent: {_worded(error)}") from None

    async def _result(
        self, task_id: str, record_id: str, replies: asyncio.Queue[Msg]
    ) -> ResultRecord:
        with contextlib.ExitStack() as waits:
            ids = {task_id, record_id}
            records = [waits.enter_context(self._records.expecting(each)) for each in ids]
            answer: ResultRecord | None = None
            is_stored = False
            while True:
                reply = asyncio.ensure_future(replies.get())
                waits.callback(reply.cancel)
                record = next((each.result() for each in records if each.done()), None)
                if record and (record.output is not None or answer or is_stored):
                    break
                if record:
                    await asyncio.wait([reply], timeout=_REPLY_SECONDS)
                    if not reply.done():
                        break
                else:
                    events: list[asyncio.Future[Any]] = [reply, self._outage, *records]
                    await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
                    self._raise_if_out()
                if not reply.done():
                    reply.cancel()
                elif position := position_in(reply.result(), self._subject):
                    # A router gives a task an id of its own, which by default is its position.
                    records.append(waits.enter_context(self._records.expecting(position)))
                    is_stored = True
                else:
                    answer = as_record(task_id, reply.result())
                    if not self._results_subject:
                        record = answer
                        break
        self._has_answered = True
        if answer and record.output is None:
            return record.model_copy(update={"output": answer.output})
        return record

    async def _rule_out_outage(self, timeout: float) -> None:
        """Silence is the agent's fault only if it is there, and has been heard before."""
        if not await round_trip(self._client):
            self._give_up("NATS has stopped answering")
        if not self._outage.done():
            await self._check_reader()
        self._raise_if_out()
        if not self._has_answered:
            where = self._results_subject
            raise AgentUnavailableError(
                f"No record of any task came on {where} in {timeout:g}s. Check that the agent "
                "publishes there, with the task's Agentrollout-Task-Id as task_id. If its "
                "rollout has tasks.idFrom, pass --id-from"
                if where
                else f"No task on {self._subject} had a reply in {timeout:g}s. If the agent "
                "publishes result records, pass --results-subject"
            )

    def _give_up(self, cause: str) -> None:
        if not self._outage.done():
            self._outage.set_result(cause)

    def _raise_if_out(self) -> None:
        if self._outage.done():
            raise AgentUnavailableError(self._outage.result())

    async def _hear_record(self, message: Msg) -> None:
        self._records.hear(message.data)

    async def _hear_reply(self, message: Msg) -> None:
        if replies := self._replies.get(message.subject.rpartition(".")[2]):
            replies.put_nowait(message)

    async def _hear_error(self, error: Exception) -> None:
        self._last_error = _worded(error)
        # JetStream's API is only a help. Any other refusal, or a dropped message, loses results.
        if self._client.is_connected and "$js." not in self._last_error.lower():
            self._give_up(f"NATS reported: {self._last_error}")

    async def _hear_closing(self) -> None:
        self._give_up("The connection to NATS was lost")


def _worded(error: Exception) -> str:
    return str(error).removeprefix("nats: ") or type(error).__name__
