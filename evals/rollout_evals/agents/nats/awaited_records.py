"""Waiting for the result record of a task that we sent, among whatever else is published."""

import asyncio
import contextlib
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict, ValidationError

from agentrollout.contract import ResultRecord

_UNCLAIMED_RECORDS = 1024


class MalformedRecordError(Exception):
    """The message names the field, and never shows its value."""


class _Addressed(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    task_id: str


class AwaitedRecords:
    """Hears a results subject, and hands a task's first record to whoever expects it."""

    def __init__(self) -> None:
        self._waiting: dict[str, asyncio.Future[ResultRecord]] = {}
        # A record can overtake the ack that tells its task's id.
        self._unclaimed: dict[str, bytes] = {}

    def hear(self, data: bytes) -> None:
        try:
            task_id = _Addressed.model_validate_json(data).task_id
        except ValidationError:
            return
        if task_id in self._waiting:
            _settle(self._waiting[task_id], data)
            return
        self._unclaimed.setdefault(task_id, data)
        if len(self._unclaimed) > _UNCLAIMED_RECORDS:
            del self._unclaimed[next(iter(self._unclaimed))]

    def forget(self, task_id: str) -> None:
        """A record that came before its task was sent is another task's."""
        self._unclaimed.pop(task_id, None)

    @contextlib.contextmanager
    def expecting(self, task_id: str) -> Iterator[asyncio.Future[ResultRecord]]:
        """The future gives the record, or raises MalformedRecordError."""
        record = self._waiting[task_id] = asyncio.get_running_loop().create_future()
        if data := self._unclaimed.pop(task_id, None):
            _settle(record, data)
        try:
            yield record
        finally:
            del self._waiting[task_id]
            if not record.cancel() and not record.cancelled():
                record.exception()  # Or asyncio logs that nobody read it.


def _settle(record: asyncio.Future[ResultRecord], data: bytes) -> None:
    if record.done():
        return
    try:
        record.set_result(ResultRecord.model_validate_json(data))
    except ValidationError as error:
        first = error.errors()[0]
        record.set_exception(MalformedRecordError(f"{first['loc'][0]}: {first['msg']}"))
