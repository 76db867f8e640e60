"""The loop that takes tasks from a lane, runs a handler and reports what happened."""

import asyncio
import contextlib
import logging
import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from prometheus_client import REGISTRY, CollectorRegistry, start_http_server

from agentrollout.contract import Result
from agentrollout.declarations import declared
from agentrollout.domains import DomainClient
from agentrollout.handling import Handler, handle, record_of
from agentrollout.metrics import TaskMetrics
from agentrollout.pacing import Pace
from agentrollout.pulling import Puller, PullError
from agentrollout.receiving import Receiver
from agentrollout.reporting import Reporter
from agentrollout.settings import Settings
from agentrollout.stopping import close, run_until
from agentrollout.subscribing import CoreMessage, Subscriber, WaitingRoom
from agentrollout.task import Task

logger = logging.getLogger("agentrollout")

_NATS_TIMEOUT_SECONDS = 5.0
_REFUSAL_LOG_SECONDS = 10.0


class Worker:
    """Runs `handler` on each task.

    The handler may be `async` or plain. It returns a `Result`, or nothing for "completed". If it
    raises, outlasts `tasks.timeout` or returns the outcome "errored", the task is delivered again,
    except on core NATS, or on an isolated track that is not a drill's.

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
        self.handler = handler
        self._is_examined = declared.get() is not None
        if self._is_examined:
            return
        self._settings = settings = Settings.read(
            url=url, stream=stream, consumer=consumer, subject=subject, queue=queue
        )
        self._stream, self._consumer = settings.stream, settings.consumer
        self._is_throwaway = settings.is_throwaway
        self._concurrency = concurrency
        self._client = DomainClient()
        source = Subscriber if settings.is_core else Puller
        self._source: Puller | Receiver | Subscriber
        self._source = source(self._client, self._stream, self._consumer)
        self._metrics_port = metrics_port
        self._registry = registry
        self._connect_options = _default_connect_options(settings) | connect_options
        metrics = TaskMetrics(registry, settings.labels)
        self._reporter = Reporter(self._client, settings, metrics, retry_delay)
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
        self._raise_if_examined()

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
        self._raise_if_examined()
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

    def _raise_if_examined(self) -> None:
        if self._is_examined:
            raise RuntimeError(
                "This Worker was started while its agent was being imported or built for a check. "
                'Return it from build_agent(), and run it under `if __name__ == "__main__":`.'
            )

    async def _bind(self) -> None:
        await self._client.connect(self._settings.url, **self._connect_options)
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
        await self._hand_back(list(self._unanswered) if self._is_throwaway else self._spare_tasks())
        await asyncio.gather(*self._in_hand, return_exceptions=self._is_throwaway)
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
            if not self._is_throwaway:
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
            if message.seconds_here > (self._settings.timeout or math.inf):
                del self._unanswered[message.reply]
                await self._refuse(message, "the task waited longer than its timeout")
            else:
                await self._work(message)

    async def _refuse(self, message: CoreMessage, cause: str) -> None:
        if time.monotonic() - self._refusal_logged_at > _REFUSAL_LOG_SECONDS:
            self._refusal_logged_at = time.monotonic()
            logger.warning("Tasks are failing without being run: %s.", cause)
        task = Task.from_message(message, self._settings.state_prefix)
        errored = Result(outcome="errored")
        record = record_of(task, errored, message.seconds_here, self._settings.details)
        await self._reporter.report(message, task, record, cause)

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
        settings = self._settings
        task = Task.from_message(message, settings.state_prefix)
        keep_alive = asyncio.create_task(self._keep_alive(message))
        try:
            record, error, thread = await handle(
                self.handler,
                task,
                timeout=settings.timeout,
                details=settings.details,
                threads=self._threads,
            )
        finally:
            keep_alive.cancel()
        if error is not None:
            logger.error("Task %s errored on delivery %d", task.id, task.delivery, exc_info=error)
        if self._is_throwaway and self._stopping.is_set() and record.outcome == "errored":
            return  # To be handed back: the signal may have ended a sidecar or a child process.
        if not self._unanswered.pop(message.reply, None) and self._is_throwaway:
            return  # It was handed back, and the handler went on regardless.
        await self._reporter.report(message, task, record)
        if thread and not thread.done():
            await asyncio.wait([thread])  # A thread cannot be stopped, so it keeps its slot.

    async def _keep_alive(self, message: Msg) -> None:
        while True:
            await asyncio.sleep(self._pace.keep_alive_seconds)
            with contextlib.suppress(NatsError):
                await message.in_progress()


def _default_connect_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "max_reconnect_attempts": -1,
        # nats-py's default takes six minutes to notice a server that has stopped answering.
        "ping_interval": 10,
        "error_cb": _log_nats_error,
        "domain": settings.domain,
    }
    if settings.inbox_prefix:
        options["inbox_prefix"] = settings.inbox_prefix
    return options


async def _log_nats_error(error: Exception) -> None:
    logger.warning("NATS: %s", str(error) or type(error).__name__)
