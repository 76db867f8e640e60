"""The loop that takes tasks from a lane, runs a handler and reports what happened."""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import math
import os
import signal
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from prometheus_client import REGISTRY, CollectorRegistry, start_http_server

from agentrollout import contract
from agentrollout.calls import CallLog, current_log
from agentrollout.contract import Result, ResultRecord
from agentrollout.domains import DomainClient
from agentrollout.identity import key_digest
from agentrollout.isolation import pod_is_isolated, state_prefix
from agentrollout.metrics import TaskMetrics
from agentrollout.pacing import Pace
from agentrollout.pulling import Puller, PullError
from agentrollout.receiving import Receiver
from agentrollout.stopping import close, run_until
from agentrollout.subscribing import Answer, CoreMessage, Subscriber, WaitingRoom, failure
from agentrollout.task import Task

Handler = Callable[[Task], Awaitable[Result | None] | Result | None]

logger = logging.getLogger("agentrollout")

_NATS_TIMEOUT_SECONDS = 5.0
_MAX_RETRY_DELAY_SECONDS = 60.0
_REFUSAL_LOG_SECONDS = 10.0


class Worker:
    """Runs `handler` on each task.

    The handler may be `async` or plain. It returns a `Result`, or nothing for "completed". If it
    raises, outlasts `tasks.timeout` or returns the outcome "errored", the task is delivered again,
    except on an isolated track or on core NATS.

    Args:
        concurrency: How many tasks run at once. No more than that are ever pulled. Those that a
            push consumer sends beyond it wait here, and are kept alive. On core NATS they wait
            up to a limit, past which they fail.
        url: The NATS server. Default: `NATS_URL`.
        stream, consumer: What to read when the agent runs outside a rollout.
        subject, queue: The same, for a queue group on core NATS.
        retry_delay: Seconds before an errored task's second delivery. It doubles, up to a minute.
        metrics_port: Where `/metrics` is served once the lane is found. None serves nothing.
        connect_options: Passed to `nats.connect`, such as `user_credentials` or `tls`.
            `domain` is the JetStream domain, when the agent runs outside a rollout.
    """

    def __init__(
        self,
        handler: Handler,
        *,
        concurrency: int = 1,
        url: str | None = None,
        stream: str | None = None,
        consumer: str | None = None,
        subject: str | None = None,
        queue: str | None = None,
        retry_delay: float = 1.0,
        metrics_port: int | None = 9464,
        registry: CollectorRegistry = REGISTRY,
        **connect_options: Any,
    ) -> None:
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}")
        if not retry_delay >= 0:
            raise ValueError(f"retry_delay must be at least 0, not {retry_delay}")
        self._handler = handler
        self._concurrency = concurrency
        self._url = _required(url or os.getenv("NATS_URL"), "NATS_URL", "url")
        self._client = DomainClient()
        self._source: Puller | Receiver | Subscriber
        subject = os.getenv(contract.ENV_SUBJECT) or subject
        # A push consumer's track has a subject too.
        if subject and not os.getenv(contract.ENV_STREAM):
            self._stream = subject
            self._consumer = _setting(contract.ENV_QUEUE, queue, "queue")
            self._source = Subscriber(self._client, subject, self._consumer)
        else:
            self._stream = _setting(contract.ENV_STREAM, stream, "stream")
            self._consumer = _setting(contract.ENV_CONSUMER, consumer, "consumer")
            self._source = Puller(self._client, self._stream, self._consumer)
        self._results_subject = os.getenv(contract.ENV_RESULTS_SUBJECT)
        self._timeout = _timeout_seconds()
        self._isolated = pod_is_isolated()
        self._state_prefix = state_prefix()
        self._retry_delay = retry_delay
        self._metrics_port = metrics_port
        self._registry = registry
        self._connect_options = self._default_connect_options() | connect_options
        labels = {
            name: os.getenv(f"AGENTROLLOUT_{name.upper()}", "") for name in contract.TRACK_LABELS
        }
        self._metrics = TaskMetrics(registry, labels)
        self._threads = ThreadPoolExecutor(concurrency, thread_name_prefix="agentrollout")
        self._in_hand: set[asyncio.Task[None]] = set()
        self._unanswered: dict[str, tuple[Msg, asyncio.Task[None]]] = {}
        self._slots = asyncio.Semaphore(concurrency)
        self._unstarted: set[str] = set()
        self._waiting_room = WaitingRoom()
        self._stopping = asyncio.Event()
        self._pace = Pace()
        self._refusal_logged_at = -math.inf

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT, then finish the tasks in hand."""

        async def main() -> None:
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, self.stop)
            await self.serve()

        asyncio.run(main())

    def stop(self) -> None:
        """Take no more tasks. `serve` returns once those in hand are finished, or on an
        isolated track handed back."""
        self._stopping.set()
        self._source.interrupt()

    async def serve(self) -> None:
        """Like `run`, for a program that has its own event loop and signal handlers."""
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.callback(self._threads.shutdown, wait=False)
            cleanup.push_async_callback(close, self._client)
            if not await run_until(self._stopping, self._bind()):
                return
            if self._metrics_port is not None:
                host = os.getenv("AGENTROLLOUT_METRICS_HOST", "0.0.0.0")
                server, _ = start_http_server(self._metrics_port, host, self._registry)
                cleanup.callback(server.server_close)
                cleanup.push_async_callback(asyncio.to_thread, server.shutdown)
            stopped = asyncio.create_task(self._stopping.wait())
            cleanup.callback(stopped.cancel)
            await self._take_tasks(stopped)

    def _default_connect_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "max_reconnect_attempts": -1,
            # nats-py's default takes six minutes to notice a server that has stopped answering.
            "ping_interval": 10,
            "error_cb": _log_nats_error,
            "domain": os.getenv(contract.ENV_DOMAIN) or None,
        }
        if os.getenv(contract.ENV_STREAM):
            # Tasks arrive on the inbox, so permissions must be able to tell one track's apart.
            options["inbox_prefix"] = f"_INBOX.{self._stream}.{self._consumer}"
        return options

    async def _bind(self) -> None:
        await self._client.connect(self._url, **self._connect_options)
        if isinstance(self._source, Subscriber):
            await self._source.join()
            return
        while True:
            self._raise_if_closed()
            try:
                self._pace = await Pace.of(
                    self._client, self._stream, self._consumer, _NATS_TIMEOUT_SECONDS
                )
                if subject := self._pace.deliver_subject:
                    names = self._stream, self._consumer, subject, self._pace.deliver_group
                    self._source = Receiver(self._client, *names)
                return
            except (PullError, NatsError) as error:
                logger.warning("Waiting for %s on %s: %s", self._consumer, self._stream, error)
                await asyncio.sleep(1)

    async def _take_tasks(self, stopped: asyncio.Task[Any]) -> None:
        while not self._stopping.is_set() and not self._client.is_closed:
            free = min(self._concurrency - len(self._in_hand), self._pace.max_batch)
            if free <= 0 and isinstance(self._source, Puller):
                await asyncio.wait([stopped, *self._in_hand], return_when=asyncio.FIRST_COMPLETED)
                continue
            try:
                await self._start(await self._source.take(free, self._pace.pull_seconds))
            except (PullError, NatsError) as error:
                logger.warning("Cannot pull from %s on %s: %s", self._consumer, self._stream, error)
                await asyncio.wait([stopped], timeout=1)
        await self._start(await self._source.cancel())
        await asyncio.sleep(0)  # Those that have a slot take it.
        # An isolated pod is killed a second after SIGTERM, which is no fault of the agent's.
        await self._hand_back(list(self._unanswered) if self._isolated else self._spare_tasks())
        await asyncio.gather(*self._in_hand, return_exceptions=self._isolated)
        self._raise_if_closed()

    def _spare_tasks(self) -> list[str]:
        """Those that wait for a slot. One on its last delivery would not come again, so it runs."""
        if isinstance(self._source, Subscriber):
            return []
        return [
            reply
            for reply, (message, _) in self._unanswered.items()
            if reply in self._unstarted and message.metadata.num_delivered != self._pace.max_deliver
        ]

    async def _hand_back(self, replies: list[str]) -> None:
        unanswered = [self._unanswered.pop(reply) for reply in replies]
        for _, running in unanswered:
            running.cancel()
            if not self._isolated:
                self._in_hand.discard(running)
        with contextlib.suppress(NatsError):
            for message, _ in unanswered:
                await message.nak()

    def _raise_if_closed(self) -> None:
        # nats-py never reconnects after an error from the server. A pod that ends is restarted.
        if self._client.is_closed:
            raise ConnectionError(f"NATS closed the connection: {self._client.last_error}")

    async def _start(self, messages: list[Msg]) -> None:
        for message in messages:
            if not isinstance(message, CoreMessage):
                running = asyncio.create_task(self._work_in_turn(message))
            elif self._waiting_room.admit(message):
                running = asyncio.create_task(self._work_unless_stale(message))
            else:
                await self._refuse(message, "the agent has too many tasks waiting")
                continue
            self._in_hand.add(running)
            self._unanswered[message.reply] = (message, running)
            running.add_done_callback(self._in_hand.discard)

    async def _work_unless_stale(self, message: CoreMessage) -> None:
        async with self._slots:
            self._waiting_room.release(message)
            if self._timeout and message.seconds_here > self._timeout:
                del self._unanswered[message.reply]
                await self._refuse(message, "the task waited longer than its timeout")
            else:
                await self._work(message)

    async def _refuse(self, message: CoreMessage, cause: str) -> None:
        if time.monotonic() - self._refusal_logged_at > _REFUSAL_LOG_SECONDS:
            self._refusal_logged_at = time.monotonic()
            logger.warning("Tasks are failing without being run: %s.", cause)
        task = Task.from_message(message, self._state_prefix)
        await self._report(message, task, Result(outcome="errored"), message.seconds_here, cause)

    async def _work_in_turn(self, message: Msg) -> None:
        if self._slots.locked():
            self._unstarted.add(message.reply)
            keep_alive = asyncio.create_task(self._keep_alive(message))
            try:
                await self._slots.acquire()
            finally:
                keep_alive.cancel()
                self._unstarted.discard(message.reply)
            with contextlib.suppress(NatsError):
                await message.in_progress()  # Its next keep-alive is a whole interval away.
        else:
            await self._slots.acquire()
        try:
            await self._work(message)
        finally:
            self._slots.release()

    async def _work(self, message: Msg) -> None:
        task = Task.from_message(message, self._state_prefix)
        log = CallLog(task.isolated)
        current_log.set(log)
        keep_alive = asyncio.create_task(self._keep_alive(message))
        thread: asyncio.Future[Any] | None = None
        began = time.perf_counter()
        try:
            async with asyncio.timeout(self._timeout):
                if inspect.iscoroutinefunction(self._handler):
                    answer = self._handler(task)
                else:
                    thread = asyncio.get_running_loop().run_in_executor(
                        self._threads, contextvars.copy_context().run, self._handler, task
                    )
                    answer = await asyncio.shield(thread)
                result = _as_result(await answer if inspect.isawaitable(answer) else answer)
        except (Exception, asyncio.CancelledError):
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            logger.exception("Task %s errored on delivery %d", task.id, task.delivery)
            result = Result(outcome="errored")
        finally:
            keep_alive.cancel()
        if self._isolated and self._stopping.is_set() and result.outcome == "errored":
            return  # To be handed back: the signal may have ended a sidecar or a child process.
        if not self._unanswered.pop(message.reply, None) and self._isolated:
            return  # It was handed back, and the handler went on regardless.
        result = task.with_reports(log.fill(result))
        await self._report(message, task, result, time.perf_counter() - began)
        if thread and not thread.done():
            await asyncio.wait([thread])  # A thread cannot be stopped, so it keeps its slot.

    async def _report(
        self,
        message: Msg,
        task: Task,
        result: Result,
        seconds: float,
        cause: str = "the agent errored",
    ) -> None:
        key = task.headers.get(contract.HEADER_KEY)
        record = ResultRecord(
            **{name: getattr(result, name) for name in Result.model_fields},
            task_id=task.id,
            duration_ms=round(seconds * 1000, 3),
            delivery=task.delivery,
            moved=task.moved,
            key=key_digest(key) if key else None,
        )
        self._metrics.observe(record)
        if isinstance(message, CoreMessage):
            await self._answer(message, task, record, cause)
        await self._settle(message, record)

    async def _keep_alive(self, message: Msg) -> None:
        while True:
            await asyncio.sleep(self._pace.keep_alive_seconds)
            with contextlib.suppress(NatsError):
                await message.in_progress()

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
                await self._client.publish(self._results_subject, _encode(record, limit))
            if isinstance(message, CoreMessage):
                return
            # Nobody waits for a copy's answer, so a retry would only spend tokens.
            if record.outcome == "errored" and not self._isolated:
                doubled = self._retry_delay * 2 ** min(record.delivery - 1, 16)
                await message.nak(min(doubled, _MAX_RETRY_DELAY_SECONDS))
            else:
                await message.ack_sync(_NATS_TIMEOUT_SECONDS)
        except NatsError as error:
            logger.warning("Task %s may be delivered again: %s", record.task_id, error)


def _setting(variable: str, given: str | None, argument: str) -> str:
    return _required(os.getenv(variable) or given, variable, argument)


def _required(value: str | None, variable: str, argument: str) -> str:
    if not value:
        raise ValueError(f"Set {variable}, or pass {argument}= to Worker.")
    return value


def _timeout_seconds() -> float | None:
    text = os.getenv(contract.ENV_TIMEOUT_SECONDS) or "0"
    with contextlib.suppress(ValueError):
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds or None
    raise ValueError(f"{contract.ENV_TIMEOUT_SECONDS} must be a number of seconds, not {text!r}.")


def _as_result(answer: object) -> Result:
    if answer is None:
        return Result()
    if isinstance(answer, Result):
        return answer
    raise TypeError(f"A handler returns a Result or None, not {type(answer).__name__}.")


def _encode(record: ResultRecord, limit: int) -> bytes:
    """A record that is too large, or not JSON, loses its output and tools but is still counted."""
    bulky = {"output", "tools", "writing_tools"}
    for left_out in (set(), {"output"}, bulky):
        with contextlib.suppress(ValueError):
            encoded = record.model_dump_json(exclude_none=True, exclude=left_out).encode()
            if len(encoded) <= limit:
                return encoded
    return record.model_dump_json(exclude_none=True, exclude={*bulky, "metrics"}).encode()


async def _log_nats_error(error: Exception) -> None:
    logger.warning("NATS: %s", str(error) or type(error).__name__)
