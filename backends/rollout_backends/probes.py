"""A lane for made-up tasks on an isolated track. No router has a part in it.

One stream holds the tasks and their records. A task is stored once however often it is sent, so
whoever sends the same ids again goes on from where the last sender stopped.
"""

import asyncio
import contextlib
import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass

from nats.errors import Error as NatsError
from pydantic import ValidationError

from agentrollout import contract
from agentrollout.contract import ResultRecord
from rollout_api.keys import Track
from rollout_api.spec import Tasks
from rollout_backends.buckets import WRONG_LAST_SEQUENCE
from rollout_backends.errors import RefusedError, UnavailableError
from rollout_backends.jetstream import Document, JetStream, JetStreamError
from rollout_backends.lanes import delivery_settings
from rollout_backends.names import Names
from rollout_backends.origin import Origin
from rollout_backends.stored_messages import next_message

_MAX_BYTES = 64 * 1024 * 1024
_SHORTEST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.5
_ROOM_FOR_OUR_HEADERS = 128


@dataclass(frozen=True)
class DeliveryPolicy:
    """Core NATS has no redelivery, and ignores it."""

    ack_wait: int
    """In nanoseconds."""
    max_deliver: int
    max_ack_pending: int = 1000
    backoff: tuple[int, ...] = ()


@dataclass(frozen=True)
class Backlog:
    unacked: int
    """Tasks that wait, or are in an agent's hand."""
    deliveries: int


class Probes:
    def __init__(self, jetstream: JetStream, names: Names, track: Track) -> None:
        self._jetstream = jetstream
        self._names = names
        self._track: Track = track
        self._stream = names.stream_of(track)
        self._reading = asyncio.Lock()
        self._read_to = 0
        self._read_at = 0.0
        self._deadlines: dict[str, tuple[float, float]] = {}
        """Each awaited task's timeout and when it began to count, in the order of sending."""
        self.records: dict[str, list[ResultRecord]] = {}
        """Those that were read so far, by task id, oldest first."""
        self.malformed = 0

    @property
    def jetstream(self) -> JetStream:
        return self._jetstream

    async def ensure(self, run: str, origin: Origin, policy: DeliveryPolicy) -> None:
        """What another `run` left is deleted."""
        existing = await self._jetstream.find_own(self._stream)
        if not existing or existing["config"].get("description") != run:
            await self.delete()
        await self._jetstream.ensure_stream(
            {
                "name": self._stream,
                "description": run,
                "subjects": [self._subject(">")],
                "storage": "file",
                "num_replicas": origin.replicas,
                "max_bytes": _MAX_BYTES,
                "discard": "new",
            }
        )
        wanted, consumer = self._consumer_settings(origin, policy), await self._consumer()
        config = consumer["config"] if consumer else {}
        if consumer and config.get("deliver_subject", "") != wanted["deliver_subject"]:
            await self._jetstream.find(f"CONSUMER.DELETE.{self._stream}.{self._track}")
        if any(config.get(name, "") != value for name, value in wanted.items()):
            await self._jetstream.create_durable(self._stream, wanted)

    async def is_bound(self) -> bool:
        """An agent waits for tasks, or has been given one."""
        info = await self._consumer()
        return bool(
            info
            and (info["num_waiting"] or info.get("push_bound") or info["delivered"]["consumer_seq"])
        )

    async def backlog(self) -> Backlog:
        if not (info := await self._consumer()):
            raise UnavailableError("ProbesDeleted", f"Stream {self._stream} was deleted.")
        unacked = info["num_pending"] + info["num_ack_pending"]
        return Backlog(unacked, info["delivered"]["consumer_seq"])

    async def send(
        self,
        tasks: Tasks,
        task_id: str,
        data: bytes,
        headers: Mapping[str, str],
        key: str | None = None,
    ) -> None:
        """As a router would pass it on. Does nothing if that id was sent before.

        With an earlier task's id as `key`, it continues that task's conversation.
        """
        headers = _as_routed(tasks, task_id, headers, key or task_id)
        if tasks.id_from and tasks.id_from.json_pointer:
            data = with_id(data, tasks.id_from.json_pointer, task_id)
        client = self._jetstream.client
        size = len(data) + sum(len(f"{n}: {v}\r\n".encode()) for n, v in headers.items())
        if size + _ROOM_FOR_OUR_HEADERS > client.max_payload:  # It would close the connection.
            message = f"Task {task_id} takes {size:,} bytes, which is past NATS's max_payload."
            raise RefusedError("TaskTooLarge", message)
        only_once = {"Nats-Expected-Last-Subject-Sequence": "0"}
        try:
            await self._jetstream.request(self._task_subject(task_id), data, headers | only_once)
            if tasks.core:
                await client.publish(self._names.deliver_subject(self._track), data, "", headers)
        except JetStreamError as error:
            if error.code not in WRONG_LAST_SEQUENCE:
                raise
        except NatsError:
            raise UnavailableError("NatsUnreachable", "NATS cannot be reached.") from None

    async def record_of(
        self, task_id: str, seconds: float, position: int = 0
    ) -> ResultRecord | None:
        """The task's first record, or a later one. None if it does not come in time.

        The agent may be busy with earlier tasks, so the time starts again when one of them ends.
        """
        self._deadlines[task_id] = (seconds, time.monotonic())
        began = time.monotonic()
        try:
            while True:
                is_late = time.monotonic() > sum(self._deadlines[task_id])
                await self.read()
                # nats-py can swallow a cancellation, and a TaskGroup sends only one.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError
                if len(found := self.records.get(task_id, ())) > position:
                    return found[position]
                if is_late:
                    return None
                pause = max(_SHORTEST_PAUSE_SECONDS, (time.monotonic() - began) / 10)
                await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
        finally:
            awaited = list(self._deadlines)
            for later in awaited[awaited.index(task_id) + 1 :]:
                self._deadlines[later] = (self._deadlines[later][0], time.monotonic())
            del self._deadlines[task_id]

    async def give_up(self, task_id: str) -> ResultRecord:
        """Withdraw a task, and record it as errored, so that nobody waits for it again."""
        record = ResultRecord(task_id=task_id, outcome="errored")
        encoded = record.model_dump_json(exclude_none=True).encode()
        await self._jetstream.request(self._subject("results", "none"), encoded)
        await self._jetstream.call(
            f"STREAM.PURGE.{self._stream}", {"filter": self._task_subject(task_id)}
        )
        await self.read()
        return self.records.get(task_id, [record])[0]

    async def withdraw(self) -> None:
        """No task that was sent so far is delivered any more."""
        tasks = {"filter": self._subject("task", "*")}
        await self._jetstream.call(f"STREAM.PURGE.{self._stream}", tasks)

    async def read(self) -> None:
        """Bring `records` up to date. Those who ask at once share one reading."""
        asked_at = time.monotonic()
        async with self._reading:
            while self._read_at <= asked_at:
                began = time.monotonic()
                if not await self._read_next():
                    self._read_at = began

    async def delete(self) -> None:
        await self._jetstream.delete_own(self._stream)
        self.records, self.malformed, self._read_to = {}, 0, 0

    async def _read_next(self) -> bool:
        results = self._subject("results", "*")
        found = await next_message(self._jetstream, self._stream, results, self._read_to + 1)
        if not found:
            return False
        self._read_to, self.malformed = found.sequence, self.malformed + 1
        with contextlib.suppress(ValidationError):
            record = ResultRecord.model_validate_json(found.data())
            self.records.setdefault(record.task_id, []).append(record)
            self.malformed -= 1
        return True

    async def _consumer(self) -> Document | None:
        return await self._jetstream.find(f"CONSUMER.INFO.{self._stream}.{self._track}")

    def _consumer_settings(self, origin: Origin, policy: DeliveryPolicy) -> Document:
        shared = {"durable_name": self._track}
        if origin.delivery == "Core":
            # It never has a message, and only shows whether the queue group has a member.
            return shared | {
                "filter_subject": self._subject("never"),
                "ack_policy": "none",
                "deliver_subject": self._names.deliver_subject(self._track),
                "deliver_group": self._track,
            }
        return {
            **shared,
            **delivery_settings(self._names, origin, self._track),
            "filter_subject": self._subject("task", "*"),
            "ack_policy": "explicit",
            "ack_wait": policy.ack_wait,
            "max_deliver": policy.max_deliver,
            "max_ack_pending": policy.max_ack_pending,
            **({"backoff": list(policy.backoff)} if policy.backoff else {}),
        }

    def _subject(self, *tokens: str) -> str:
        return self._names.probe_subject(self._track, *tokens)

    def _task_subject(self, task_id: str) -> str:
        return self._subject("task", hashlib.sha256(task_id.encode()).hexdigest()[:32])


def with_id(data: bytes, pointer: str, task_id: str) -> bytes:
    """An id that the payload has is left, because the right answer may depend on it."""
    *path, last = (token.replace("~1", "/").replace("~0", "~") for token in pointer.split("/")[1:])
    with contextlib.suppress(ValueError, RecursionError):
        whole = part = json.loads(data)
        for token in path:
            part = part.setdefault(token, {}) if isinstance(part, dict) else None
        if isinstance(part, dict) and last not in part:
            part[last] = task_id
            return json.dumps(whole, ensure_ascii=False).encode()
    return data


def _as_routed(tasks: Tasks, task_id: str, given: Mapping[str, str], key: str) -> dict[str, str]:
    """The id also goes into `idFrom`'s header, for an agent that reports what it finds there."""
    id_header = tasks.id_from.header if tasks.id_from else None
    ours = dict.fromkeys(filter(None, (contract.HEADER_TASK_ID, id_header)), task_id)
    if sticky := tasks.sticky_header:
        # The key is the task's own, so that repeats do not continue each other's conversation.
        value = next((v for name, v in given.items() if name.lower() == sticky.lower()), key)
        ours = {sticky: value, contract.HEADER_KEY: key} | ours
    replaced = {name.lower() for name in ours}
    kept = {
        name: value
        for name, value in given.items()
        # JetStream would obey a header of its own.
        if name.lower() not in replaced and not name.lower().startswith("nats-")
    }
    return kept | ours
