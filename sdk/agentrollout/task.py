"""A task, as a handler sees it."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from nats.aio.msg import Msg

from agentrollout.calls import Call, current_log
from agentrollout.contract import (
    ENV_ID_HEADER,
    ENV_ID_POINTER,
    ENV_STICKY_HEADER,
    HEADER_DELIVERY,
    HEADER_KEY,
    HEADER_MOVED,
    HEADER_SUBJECT,
    HEADER_TASK_ID,
    Result,
    default_task_id,
    random_task_id,
)
from agentrollout.identity import own_id, safe_key
from agentrollout.subscribing import Answer, CoreMessage

# For a task so large that it had no room for headers.
_LANE_PREFIX = re.compile(r"^agentrollout\.[^.]+\.[^.]+\.lane\.[^.]+\.")


@dataclass(frozen=True)
class Task:
    id: str
    """The same on every delivery and on every track: use it as an idempotency key."""
    data: bytes
    subject: str
    """The subject that the producer published to."""
    headers: Mapping[str, str]
    delivery: int = 1
    """1 the first time that this track gets the task."""
    moved: bool = False
    """It was first routed to a canary, which may have done a part of it."""
    state_prefix: str = ""
    """Empty in production."""
    _reports: list[Result] = field(default_factory=list, init=False, repr=False, compare=False)
    _answers: list[Answer] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def isolated(self) -> bool:
        """It is a copy of a real task, and must change nothing real."""
        return bool(self.state_prefix)

    @property
    def state_key(self) -> str:
        """Where to keep the conversation's state. A copy never gets the real task's key."""
        return self.state_prefix + (self.headers.get(HEADER_KEY) or self.id)

    def json(self) -> Any:
        return json.loads(self.data)

    def report(
        self,
        *,
        kind: str | None = None,
        metrics: Mapping[str, bool | float | None] | None = None,
        context: str | Iterable[str] | None = None,
        retries: int | None = None,
        model: str | None = None,
    ) -> None:
        """Say these now, so that the record has them even if the handler then raises."""
        passages = (context,) if isinstance(context, str) else context
        said = {"kind": kind, "metrics": metrics, "retries": retries, "model": model}
        self._reports.append(Result.model_validate(said | {"context": passages}))

    def respond(self, data: bytes | str, headers: Mapping[str, str] | None = None) -> None:
        """Answer a request on core NATS, once the handler has ended. It is recorded as the writing
        tool `respond`, and in isolation it is not sent."""
        if not isinstance(data, bytes | str):
            raise TypeError(f"An answer is bytes or text, not {type(data).__name__}.")
        if self._answers:
            raise RuntimeError("This task has been answered already.")
        if any(not f"{name}{value}".isprintable() for name, value in (headers or {}).items()):
            raise ValueError("A header must not hold a line break or other control character.")
        body = data.encode() if isinstance(data, str) else data
        self._answers.append(Answer(body, {name: str(v) for name, v in (headers or {}).items()}))
        if log := current_log.get():
            log.calls.append(Call("respond", writes=True))

    @property
    def answer(self) -> Answer | None:
        """What was given to `respond`."""
        return self._answers[0] if self._answers else None

    def with_reports(self, result: Result) -> Result:
        """The first kind stands, so that it cannot depend on the outcome. Passages add up.
        Of anything else, the last value stands."""
        if not self._reports:
            return result
        said = (*self._reports, result)
        metrics = {name: value for each in said for name, value in (each.metrics or {}).items()}
        contexts = [each.context for each in said if each.context is not None]
        passages = dict.fromkeys(passage for context in contexts for passage in context)
        merged = {
            "kind": next((each.kind for each in said if each.kind), None),
            "metrics": metrics or None,
            "context": tuple(passages) if contexts else None,
            "retries": next((r.retries for r in reversed(said) if r.retries is not None), None),
            "model": next((each.model for each in reversed(said) if each.model), None),
        }
        return result.model_copy(update=merged)

    @classmethod
    def from_message(cls, message: Msg, state_prefix: str = "") -> Self:
        headers = message.headers or {}
        if HEADER_TASK_ID not in headers:
            headers = _as_routed(headers, message.data)
        if isinstance(message, CoreMessage):
            default_id, delivery = random_task_id(), 2 if HEADER_DELIVERY in headers else 1
        else:
            metadata = message.metadata
            default_id = default_task_id(metadata.stream, metadata.sequence.stream)
            delivery = metadata.num_delivered
        return cls(
            id=headers.get(HEADER_TASK_ID) or default_id,
            data=message.data,
            subject=headers.get(HEADER_SUBJECT) or _LANE_PREFIX.sub("", message.subject),
            headers=headers,
            delivery=delivery,
            moved=HEADER_MOVED in headers,
            state_prefix=state_prefix,
        )


def _as_routed(headers: dict[str, str], data: bytes) -> dict[str, str]:
    """A released agent keeps the ids and conversations that it had under a router."""

    def named_by(variable: str) -> bytes:
        name = os.getenv(variable, "").lower()
        return next((v.encode() for k, v in headers.items() if k.lower() == name), b"")

    found = {
        HEADER_TASK_ID: own_id(named_by(ENV_ID_HEADER), os.getenv(ENV_ID_POINTER), data),
        HEADER_KEY: safe_key(named_by(ENV_STICKY_HEADER)).decode(),
    }
    return headers | {name: value for name, value in found.items() if value}
