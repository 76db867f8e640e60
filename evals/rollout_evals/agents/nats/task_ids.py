"""The id that a task's record will have, where a router or the agent takes it from the task."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator

from agentrollout.identity import own_id
from rollout_api.spec import IdSource
from rollout_backends.probes import with_id
from rollout_evals.agents.interface import AgentUnavailableError
from rollout_evals.agents.payloads import Payload


class TaskIds:
    def __init__(self, id_from: str | None) -> None:
        """`id_from` is a header's name or a JSON pointer. Raises ValidationError."""
        field = "jsonPointer" if (id_from or "").startswith("/") else "header"
        self._source = IdSource.model_validate({field: id_from})
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._unanswered: set[str] = set()

    def mark(self, payload: Payload, task_id: str) -> tuple[Payload, str]:
        """As a rollout's checks do it: an id that the scenario's input has is left."""
        if pointer := self._source.json_pointer:
            data = with_id(payload.data, pointer, task_id)
            return Payload(data, payload.headers), own_id(b"", pointer, data) or task_id
        if header := self._source.header:
            kept = {n: value for n, value in payload.headers.items() if n.lower() != header.lower()}
            return Payload(payload.data, kept | {header: task_id}), task_id
        return payload, task_id

    @contextlib.asynccontextmanager
    async def alone(self, record_id: str) -> AsyncIterator[None]:
        """Runs that share an id take turns, or one would be given another's record."""
        async with self._turns[record_id]:
            if record_id in self._unanswered:
                raise AgentUnavailableError(
                    "It was not run, since an earlier task with its id may yet be answered. "
                    "Leave the id out of the scenario's input, and each run gets its own"
                )
            self._unanswered.add(record_id)
            yield

    def note_answer(self, record_id: str) -> None:
        self._unanswered.discard(record_id)
