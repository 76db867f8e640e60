"""A producer with its own stream and consumer, which accounts for every task that it publishes."""

import asyncio
import contextlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.js.api import AckPolicy
from pydantic import ValidationError

from agentrollout.contract import ResultRecord, default_task_id
from rollout_api.keys import TRACKS
from rollout_sandbox.errors import SandboxError

ID_HEADER = "Task-Id"
"""A task that is given this header is accounted for under that id."""

_TIMEOUT_SECONDS = 10
_TICK_SECONDS = 0.02

_T = TypeVar("_T")


class Traffic:
    """Runs in a thread of its own. The consumer's name is also the rollout's."""

    def __init__(
        self,
        url: str,
        stream: str,
        consumer: str,
        payloads: Iterator[bytes],
        per_second: float,
        headers: Callable[[int], dict[str, str]] | None = None,
        replicas: int = 1,
        **consumer_options: Any,
    ) -> None:
        self.published: list[str] = []
        self.failed_publishes = 0
        self.records: list[tuple[str, ResultRecord]] = []
        """Each result record, and the track that sent it."""
        self.completions: Counter[str] = Counter()
        """How often each task was seen through, to any outcome but an error."""
        self.revisions: set[str] = set()
        """Those that have worked on a real task."""
        self._headers = headers or (lambda number: {})
        self._url, self._stream, self._consumer = url, stream, consumer
        self._subject = f"tasks.{consumer}"
        self._payloads, self._per_second = payloads, per_second
        self._replicas, self._consumer_options = replicas, consumer_options
        self._client = Client()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._publishing: Future[None] | None = None
        self._stopping = False
        self._numbers = itertools.count()

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._call(self._connect())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(SandboxError, TimeoutError):
            self.stop()
            self._call(self._client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def unfinished(self) -> list[str]:
        return [task_id for task_id in self.published if task_id not in self.completions]

    def start(self, per_second: float | None = None) -> None:
        self._per_second = per_second or self._per_second
        self._stopping = False
        self._publishing = asyncio.run_coroutine_threadsafe(self._publish(), self._loop)

    def stop(self) -> None:
        """Once this returns, `published` is complete."""
        self._stopping = True
        if self._publishing:
            self._publishing.result(2 * _TIMEOUT_SECONDS)

    def create_source(self, **consumer_options: Any) -> None:
        """Make the stream and the consumer again, after they were lost."""
        self._call(self._create_source(**consumer_options))

    def _call(self, work: Coroutine[Any, Any, _T]) -> _T:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result(_TIMEOUT_SECONDS)
        except (NatsError, OSError) as error:
            raise SandboxError(f"Cannot use NATS: {str(error) or 'no answer'}") from None

    async def _connect(self) -> None:
        async def ignore(_: Exception) -> None:
            pass

        await self._client.connect(
            self._url, error_cb=ignore, reconnect_time_wait=1, max_reconnect_attempts=-1
        )
        await self._create_source()
        await self._client.subscribe(f"agentrollout.*.{self._consumer}.results.>", cb=self._note)

    async def _create_source(self, **consumer_options: Any) -> None:
        jetstream = self._client.jetstream()
        await jetstream.add_stream(
            name=self._stream, subjects=[self._subject], num_replicas=self._replicas
        )
        await jetstream.add_consumer(
            self._stream,
            durable_name=self._consumer,
            ack_policy=AckPolicy.EXPLICIT,
            **self._consumer_options | consumer_options,
        )

    async def _note(self, message: Msg) -> None:
        with contextlib.suppress(ValidationError):
            record = ResultRecord.model_validate_json(message.data)
            *_, track, revision = message.subject.split(".")
            self.records.append((track, record))
            if track in TRACKS:
                self.revisions.add(revision)
                if record.outcome != "errored":
                    self.completions[record.task_id] += 1

    async def _publish(self) -> None:
        began, sent = time.monotonic(), 0
        while not self._stopping:
            due = int((time.monotonic() - began) * self._per_second) - sent
            sent += due
            await asyncio.gather(*map(self._publish_one, itertools.islice(self._payloads, due)))
            await asyncio.sleep(_TICK_SECONDS)

    async def _publish_one(self, payload: bytes) -> None:
        jetstream = self._client.jetstream(timeout=_TIMEOUT_SECONDS)
        headers = self._headers(next(self._numbers))
        try:
            answer = await jetstream.publish(self._subject, payload, headers=headers or None)
        except NatsError:
            self.failed_publishes += 1
        else:
            default_id = default_task_id(answer.stream, answer.seq)
            self.published.append(headers.get(ID_HEADER, default_id))
