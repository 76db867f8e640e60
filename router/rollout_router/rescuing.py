"""Reading from the user's stream the tasks that a push consumer has given up on.

When a member of its group is dropped, dies or leaves in the midst of a send, many servers count
that task's deliveries as used up (nats-server PR 8512). They do not say which task it was, but it
stays in `num_redelivered`. So when that rises, every task that the consumer has settled since it
was last seen in order is forwarded again, and the lanes know by their ids those that they have had.
"""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime

from nats.aio.msg import Msg
from pydantic import ValidationError

from rollout_api.state import State
from rollout_backends.jetstream import NANOSECONDS, Document
from rollout_backends.stored_messages import StoredMessage, last_message, next_message
from rollout_router.line import MAX_BATCH, Line
from rollout_router.verbatim import RawHeaders

_PAGE_BYTES = 8 * 1024 * 1024
# A bookmark can be weeks old, and the lanes know only the tasks of the last minutes.
_MAX_REPEATS = 1000

logger = logging.getLogger(__name__)


class _Bookmark(State):
    """Kept in NATS, because the routers that a task was lost with may all be gone."""

    consumer_created: str
    sequence: int
    """No task up to here is left to rescue."""
    written_off: int
    """How many tasks the consumer had given up on by then."""


class Rescuer:
    def __init__(self, line: Line, forward: Callable[[list[Msg]], Awaitable[None]]) -> None:
        self._line = line
        self._forward = forward
        self._bookmark: _Bookmark | None = None
        self._saved: _Bookmark | None = None
        self._redelivered_at_rescue = 0
        self._stored = 0

    def note_stored(self, message: Msg) -> None:
        """The lanes did not know this task. Only a rescued one has no consumer's sequence."""
        self._stored += not message.metadata.sequence.consumer

    async def follow(self, consumer: Document) -> None:
        redelivered, in_hand = consumer["num_redelivered"], consumer["num_ack_pending"]
        # Only up to here. A later task may yet come as a first delivery, and pass for a replay.
        settled = consumer["ack_floor" if in_hand else "delivered"]["stream_seq"]
        now = _Bookmark(
            consumer_created=consumer["created"], sequence=settled, written_off=redelivered
        )
        mark = self._bookmark = self._bookmark or await self._load()
        is_others_turn = consumer.get("push_bound") and not self._line.leased.route.stable_pods
        if not mark or mark.consumer_created != now.consumer_created or is_others_turn:
            # Not the ack floor, which one task can have held far below all that others have done.
            await self._save(now.but(sequence=consumer["delivered"]["stream_seq"]))
        elif redelivered <= mark.written_off:
            self._redelivered_at_rescue = 0
            await self._save(now.but(sequence=max(settled, mark.sequence)))
        elif redelivered - in_hand > mark.written_off:
            if settled > mark.sequence:
                await self._rescue(consumer, mark, settled)
                mark = mark.but(sequence=settled)
            # An ack takes a task off the count. Those that stay on it are older, or deleted.
            if redelivered == self._redelivered_at_rescue and not in_hand:
                mark = mark.but(written_off=redelivered)
            # Not saved yet: the last of the tasks are still on their way to the lanes.
            self._bookmark, self._redelivered_at_rescue = mark, redelivered

    async def _load(self) -> _Bookmark | None:
        names = self._line.names
        found = await last_message(
            self._line.jetstream, names.bookmark_stream, names.bookmark_subject
        )
        with contextlib.suppress(ValidationError):
            return _Bookmark.model_validate_json(found.data()) if found else None
        return None

    async def _save(self, mark: _Bookmark) -> None:
        self._bookmark = mark
        if mark != self._saved:
            subject = self._line.names.bookmark_subject
            await self._line.jetstream.request(subject, mark.model_dump_json().encode())
            self._saved = mark

    async def _rescue(self, consumer: Document, mark: _Bookmark, last: int) -> None:
        logger.warning(
            "%s: consumer %s has given up on tasks. Reading %d to %d from its stream.",
            self._line.names,
            consumer["name"],
            mark.sequence + 1,
            last,
        )
        config = consumer["config"]
        most = self._stored + consumer["num_redelivered"] - mark.written_off + _MAX_REPEATS
        for subject in config.get("filter_subjects") or [config.get("filter_subject") or ">"]:
            after = mark.sequence
            while page := await self._read_page(consumer, subject, after, last):
                if self._stored > most:
                    logger.error(
                        "%s: The rescue stops, because it is repeating finished tasks. Publish "
                        "again any on %s from %d to %d that has no result.",
                        self._line.names,
                        subject,
                        after + 1,
                        last,
                    )
                    break
                after = page[-1].metadata.sequence.stream
                await self._forward(page)

    async def _read_page(
        self, consumer: Document, subject: str, after: int, last: int
    ) -> list[Msg]:
        page: list[Msg] = []
        stream, size = consumer["stream_name"], 0
        while after < last and len(page) < MAX_BATCH and size < _PAGE_BYTES:
            found = await next_message(self._line.jetstream, stream, subject, after + 1)
            if not found or (after := found.sequence) > last:
                break
            page.append(self._as_redelivery(consumer, found))
            size += len(page[-1].data)
        return page

    def _as_redelivery(self, consumer: Document, stored: StoredMessage) -> Msg:
        headers = RawHeaders()
        headers.block = stored.header_block()
        source = f"{consumer['stream_name']}.{consumer['name']}"
        # Deliveries, the stream's sequence, the consumer's, the time, and the tasks that wait.
        reply = f"$JS.ACK.{source}.2.{stored.sequence}.0.{_nanoseconds(stored.time)}.0"
        return Msg(self._line.client, stored.subject, reply, stored.data(), headers)


def _nanoseconds(time: str) -> int:
    """Exactly, because a task's id in the lanes is made from it. The server writes UTC."""
    seconds, _, fraction = time.removesuffix("Z").partition(".")
    whole = int(datetime.fromisoformat(f"{seconds}Z").timestamp())
    return whole * NANOSECONDS + int(fraction.ljust(9, "0"))
