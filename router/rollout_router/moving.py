"""Moving tasks from the canary to stable, and from stable to the dead letters.

A task leaves its lane only once it is stored in the next place.
"""

import asyncio
from itertools import compress

from nats.aio.msg import Msg

from rollout_api.keys import Track
from rollout_backends.stored_messages import StoredMessage, delete_message, next_message
from rollout_router.line import Line
from rollout_router.parcel import Parcel, lines_of
from rollout_router.storing import Receipt
from rollout_router.verbatim import header_lines


class Mover:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._stream = line.names.lanes_stream

    async def next_stored(self, track: Track, sequence: int) -> StoredMessage | None:
        subject = self._line.names.lane_subject(track)
        return await next_message(self._line.jetstream, self._stream, subject, sequence)

    async def move_stored(self, track: Track, tasks: list[StoredMessage]) -> list[bool]:
        """Tasks that were read by their sequence. Returns whether each has moved."""
        parcels = [
            self._parcel(
                task.subject, header_lines(task.header_block()), task.data(), task.sequence
            )
            for task in tasks
        ]
        moved = await self._move(track, parcels)
        # Another router, or a late ack, may have been first. Otherwise the next sweep finds it.
        await asyncio.gather(
            *(
                delete_message(self._line.jetstream, self._stream, task.sequence)
                for task in compress(tasks, moved)
            )
        )
        return moved

    async def move_taken(self, messages: list[Msg]) -> None:
        """Tasks that the canary's consumer has delivered to us."""
        parcels = [
            self._parcel(m.subject, lines_of(m), m.data, m.metadata.sequence.stream)
            for m in messages
        ]
        for message, is_stored in zip(messages, await self._move("canary", parcels), strict=True):
            if is_stored:
                await message.ack()

    def _parcel(self, subject: str, lines: tuple[bytes, ...], data: bytes, sequence: int) -> Parcel:
        return Parcel.from_lane(self._line.names.original_subject(subject), lines, data, sequence)

    async def _move(self, source: Track, parcels: list[Parcel]) -> list[bool]:
        """Returns whether each is now stored in its next place."""
        line = self._line
        is_requeued = source == "stable" and await self._stable_gave_up_in_error()
        if source == "canary":
            await line.tallier.announce_moves([parcel.task_id for parcel in parcels])
            moves = [
                (line.names.lane_subject("stable", p.subject), p.marked_as_moved()) for p in parcels
            ]
        elif is_requeued:
            moves = [(line.names.lane_subject("stable", p.subject), p) for p in parcels]
        else:
            moves = [(line.names.dead_subject(p.subject), p) for p in parcels]
        receipts = await line.publisher.publish(moves)
        refused = [at for at, receipt in enumerate(receipts) if receipt is Receipt.REFUSED]
        again = [(moves[at][0], moves[at][1].with_new_message_id()) for at in refused]
        for at, receipt in zip(refused, await line.publisher.publish(again), strict=True):
            receipts[at] = receipt
        if not is_requeued:
            line.totals.moved_from[source] += receipts.count(Receipt.STORED)
        return [receipt.is_stored for receipt in receipts]

    async def _stable_gave_up_in_error(self) -> bool:
        """With no limit on deliveries, only a failed send can be the cause. See `rescuing`."""
        lane = await self._line.lanes.read("stable")
        return bool(lane and lane.is_pushed and not lane.limits_deliveries)
