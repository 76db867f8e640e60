"""Giving a task to a track's queue group on core NATS, and learning what became of it."""

import asyncio
import itertools
import math
import secrets
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from pydantic import BaseModel, ValidationError

from agentrollout import contract
from agentrollout.pulling import round_trip
from rollout_api.keys import SHADOW_TRACKS, TRACKS, Track
from rollout_router.answering import NO_RESPONDERS, block_of
from rollout_router.line import Line
from rollout_router.parcel import Parcel

# Bounds the memory that an agent costs which neither answers nor reports.
_MAX_IN_HAND = 50_000

OnEnd = Callable[[bool], Awaitable[None]]
"""Called with True once the task is done, or with False if nobody got it."""


@dataclass(frozen=True, slots=True)
class _Given:
    track: Track
    task_id: str
    """Empty if the task had no room for it."""
    at: float
    on_end: OnEnd
    on_expiry: Callable[[], None] | None


class _Reported(BaseModel):
    """A result record's id alone: a task has ended even if the rest of its record is wrong."""

    model_config = contract.ResultRecord.model_config

    task_id: str


class Dispatcher:
    """A task is done at its result record or, on a track that publishes none, at its answer."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._router = secrets.token_hex(6)
        self._numbers = itertools.count()
        self._given: OrderedDict[str, _Given] = OrderedDict()
        self._numbers_of: dict[tuple[str, str], list[str]] = {}
        self._reported_at: dict[str, float] = {}
        self.subscriptions: list[Subscription] = []

    def __len__(self) -> int:
        return len(self._given)

    async def start(self) -> None:
        names, client = self._line.names, self._line.client
        # No queue group: NATS says "no responders" only to a plain subscriber.
        self.subscriptions = [
            await client.subscribe(names.reply_subject("*", self._router, ">"), cb=self._answered),
            await client.subscribe(names.subject("results", "*", "*"), cb=self._reported),
        ]

    async def give(
        self,
        track: Track,
        parcel: Parcel,
        requester: str,
        on_end: OnEnd,
        on_expiry: Callable[[], None] | None = None,
    ) -> None:
        self.expire()
        names, client, number = self._line.names, self._line.client, str(next(self._numbers))
        headers = parcel.core_headers(client.max_payload)
        task_id = parcel.task_id if contract.HEADER_TASK_ID.encode() in headers else ""
        given = _Given(track, task_id, time.monotonic(), on_end, on_expiry)
        self._given[number] = given
        self._numbers_of.setdefault((track, given.task_id), []).append(number)
        reply = names.reply_subject(track, self._router, number, *filter(None, [requester]))
        await client.publish_verbatim(names.deliver_subject(track), reply, headers, parcel.data)

    async def hear_refusals(self) -> bool:
        """Whether each task given so far is now known to have reached someone, or nobody."""
        if not await round_trip(self._line.client):
            return False
        answers = self.subscriptions[0]
        received = answers.delivered
        while answers.delivered - answers.pending_msgs < received:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return True

    def expire(self) -> None:
        cutoff = self._timeout_ago()
        while self._given:
            number, given = next(iter(self._given.items()))
            if given.at > cutoff and len(self._given) < _MAX_IN_HAND:
                return
            self._forget(number)
            if given.on_expiry:
                given.on_expiry()

    def _timeout_ago(self) -> float:
        core = self._line.leased.route.core
        # A task that the agent itself times out is reported just after that.
        return time.monotonic() - (core.timeout_seconds if core else 0) - 1

    async def _answered(self, answer: Msg) -> None:
        track, _, number = answer.subject.split(".")[4:7]
        if not (given := self._given.get(number)) or given.track != track:
            return
        if block_of(answer).startswith(NO_RESPONDERS):
            await self._forget(number).on_end(False)
        # An answer may be the first of several, or only say that the work has begun.
        elif not given.task_id or self._reported_at.get(track, -math.inf) < self._timeout_ago():
            await self._forget(number).on_end(True)

    async def _reported(self, record: Msg) -> None:
        track = record.subject.split(".")[-2]
        try:
            task_id = _Reported.model_validate_json(record.data).task_id
        except ValidationError:
            return
        if track in (*TRACKS, *SHADOW_TRACKS):
            self._reported_at[track] = time.monotonic()
        if numbers := self._numbers_of.get((track, task_id)):
            await self._forget(numbers[0]).on_end(True)

    def _forget(self, number: str) -> _Given:
        given = self._given.pop(number)
        key = (given.track, given.task_id)
        self._numbers_of[key].remove(number)
        if not self._numbers_of[key]:
            del self._numbers_of[key]
        return given
