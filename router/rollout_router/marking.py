"""A marker in JetStream for each core task in a pod's hand, which is how the operator sees them.

It is off the task's path, and holds nothing of the task. A marker that no router removes expires
with `tasks.timeout`.
"""

import asyncio
import itertools

from rollout_api.keys import Track
from rollout_backends.stored_messages import (
    delete_message,
)
from rollout_router.line import MAX_BATCH, Alarm, Line


class Markers:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._alarm = Alarm()
        self._to_add: dict[object, Track] = {}
        self._sequences: dict[object, int] = {}
        self._to_remove: list[int] = []
        line.on_change.append(self._alarm.ring)

    def add(self, task: object, track: Track) -> None:
        self._to_add[task] = track
        self._alarm.ring()

    def remove(self, task: object) -> None:
        self._to_add.pop(task, None)
        if sequence := self._sequences.pop(task, None):
            self._to_remove.append(sequence)
            self._alarm.ring()

    async def run(self) -> None:
        await self._line.repeat(self._step, self._alarm)

    async def write(self) -> None:
        removing, self._to_remove = self._to_remove[:MAX_BATCH], self._to_remove[MAX_BATCH:]
        adding = itertools.islice(self._to_add.items(), MAX_BATCH)
        writes = [*map(self._delete, removing), *itertools.starmap(self._store, adding)]
        for failure in await asyncio.gather(*writes, return_exceptions=True):
            if failure:
                raise failure

    async def _step(self) -> None:
        await self.write()
        if not self._to_add and not self._to_remove:
            await self._alarm.sleep(30)

    async def _store(self, task: object, track: Track) -> None:
        stored = await self._line.jetstream.request(self._line.names.subject("held", track), b"")
        if self._to_add.pop(task, None):
            self._sequences[task] = stored["seq"]
        else:
            self._to_remove.append(stored["seq"])

    async def _delete(self, sequence: int) -> None:
        await delete_message(self._line.jetstream, self._line.names.held_stream, sequence)
