"""A task on its way into a lane, and the headers that it travels with."""

import secrets
from dataclasses import dataclass, replace
from typing import Self

from nats.aio.msg import Msg

from agentrollout import contract
from rollout_backends.routes import Route
from rollout_router.identity import own_id, sticky_key
from rollout_router.verbatim import RawHeaders, header_block, header_lines, header_value

_MESSAGE_ID = "Nats-Msg-Id"
_OUR_PREFIX = contract.HEADER_PREFIX.lower().encode()
_MAX_HEADER_BYTES = 65_535  # JetStream's own limit
_ROOM_TO_MOVE = 128  # what a move adds to the headers, at most


@dataclass(frozen=True, slots=True)
class Parcel:
    subject: str
    """The producer's subject."""
    data: bytes
    theirs: tuple[bytes, ...]
    """The producer's header lines."""
    ours: tuple[bytes, ...]
    message_id: bytes
    """JetStream stores one id once."""
    key: bytes = b""
    """The sticky key of a task that is being routed."""

    @classmethod
    def from_origin(cls, message: Msg, route: Route) -> Self:
        metadata = message.metadata
        position = contract.default_task_id(metadata.stream, metadata.sequence.stream)
        # With the time, because a stream that is created again starts its sequence again.
        message_id = f"{position}:{metadata.timestamp.timestamp():.6f}".encode()
        return cls._from_producer(message, route, position, message_id)

    @classmethod
    def from_core(cls, message: Msg, route: Route) -> Self:
        random_id = contract.random_task_id()
        return cls._from_producer(message, route, random_id, random_id.encode())

    @classmethod
    def _from_producer(cls, message: Msg, route: Route, default_id: str, message_id: bytes) -> Self:
        lines = lines_of(message)
        task_id = own_id(route, lines, message.data) or default_id
        ours = [
            f"{contract.HEADER_TASK_ID}: {task_id}".encode(),
            f"{contract.HEADER_SUBJECT}: {message.subject}".encode(),
        ]
        if producers_id := header_value(lines, _MESSAGE_ID):
            ours.append(contract.HEADER_MESSAGE_ID.encode() + b": " + producers_id)
        if key := sticky_key(route, lines):
            ours.append(contract.HEADER_KEY.encode() + b": " + key)
        return cls(message.subject, message.data, _theirs(lines), tuple(ours), message_id, key)

    @classmethod
    def from_lane(cls, subject: str, lines: tuple[bytes, ...], data: bytes, sequence: int) -> Self:
        ours = tuple(line for line in lines if line.lower().startswith(_OUR_PREFIX))
        # Under its old id, the lanes' stream would take it for a duplicate of itself. With the
        # sequence, because a replayed task may need a second move.
        message_id = b"%s:moved:%d" % (header_value(lines, _MESSAGE_ID), sequence)
        return cls(subject, data, _theirs(lines), ours, message_id)

    @classmethod
    def from_mirror(cls, data: bytes, lines: tuple[bytes, ...], delivery: int) -> Self:
        copy = cls.from_lane("", lines, data, 0)
        if delivery == 1:
            return copy
        return replace(copy, ours=(*copy.ours, f"{contract.HEADER_DELIVERY}: {delivery}".encode()))

    @property
    def task_id(self) -> str:
        return header_value(self.ours, contract.HEADER_TASK_ID).decode(errors="replace")

    def marked_as_moved(self) -> Self:
        return replace(self, ours=(*self.ours, contract.HEADER_MOVED.encode() + b": canary"))

    def with_new_message_id(self) -> Self:
        base = self.message_id.partition(b" ")[0]
        return replace(self, message_id=base + b" " + secrets.token_hex(8).encode())

    def may_go_to_canary(self, max_payload: int) -> bool:
        return len(self._all_headers()) + _ROOM_TO_MOVE <= self._room(max_payload)

    def headers(self, max_payload: int) -> bytes:
        """As many as fit: a message past the server's limit would close the connection."""
        room = self._room(max_payload)
        if len(block := self._all_headers()) <= room:
            return block
        block = header_block(self.theirs)
        return block if len(block) <= room else b""

    def has_room_for_id(self, max_payload: int) -> bool:
        """Otherwise the task goes to its lane without it, and no result could be paired."""
        return len(self._all_headers()) <= self._room(max_payload)

    def history_headers(self) -> bytes:
        return header_block((*self.ours, *self.theirs))

    def core_headers(self, max_payload: int) -> bytes:
        """No stream is to store it, so it needs no message id."""
        block = self.history_headers()
        return block if len(block) <= self._room(max_payload) else self.headers(max_payload)

    def _room(self, max_payload: int) -> int:
        return min(max_payload - len(self.data), _MAX_HEADER_BYTES)

    def _all_headers(self) -> bytes:
        message_id = _MESSAGE_ID.encode() + b": " + self.message_id
        return header_block((message_id, *self.ours, *self.theirs))


def lines_of(message: Msg) -> tuple[bytes, ...]:
    return header_lines(message.headers.block) if isinstance(message.headers, RawHeaders) else ()


def _theirs(lines: tuple[bytes, ...]) -> tuple[bytes, ...]:
    if not lines:
        return ()
    # `Nats-*` headers were orders to the origin's stream. Ours may be copies from another task.
    reserved = (b"nats-", _OUR_PREFIX)
    return tuple(line for line in lines if not line.lstrip().lower().startswith(reserved))
