"""A NATS client that passes a producer's headers on byte for byte.

nats-py keeps only the last of two headers with one name, replaces bytes that are not UTF-8, and
raises on publishing some names that it has just accepted. One header block or subject that it
cannot decode ends its reading for every rollout. It has no public hook, so this overrides private
methods; its version is pinned and the router's tests cover each.
"""

import contextlib
from typing import Any

from nats.protocol.command import hpub_cmd

from agentrollout.domains import DomainClient

_FIRST_LINE = b"NATS/1.0\r\n"


class RawHeaders(dict[str, str]):
    block: bytes = b""


def header_lines(block: bytes) -> tuple[bytes, ...]:
    return tuple(line for line in block.split(b"\r\n")[1:] if line)


def header_value(lines: tuple[bytes, ...], name: str) -> bytes:
    """The first with this name, in any case. Empty if there is none."""
    if not lines:
        return b""
    prefix = name.lower().encode() + b":"
    for line in lines:
        if line[: len(prefix)].lower() == prefix:
            return line[len(prefix) :].strip()
    return b""


def header_block(lines: tuple[bytes, ...]) -> bytes:
    return _FIRST_LINE + b"\r\n".join(lines) + b"\r\n\r\n" if lines else b""


class VerbatimClient(DomainClient):
    async def _process_headers(self, headers: Any) -> dict[str, str] | None:
        if not headers:
            return None
        parsed = RawHeaders()
        parsed.block = bytes(headers)
        if not headers.startswith(_FIRST_LINE):  # A status, which a producer can send too.
            with contextlib.suppress(ValueError, IndexError):
                parsed.update(await super()._process_headers(headers) or {})
        return parsed

    def _build_message(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: dict[str, str] | None
    ) -> Any:
        if not subject.isascii():
            subject = subject.decode(errors="replace").encode()
        if not reply.isascii():
            reply = reply.decode(errors="replace").encode()
        return super()._build_message(sid, subject, reply, data, headers)

    async def publish_verbatim(self, subject: str, reply: str, block: bytes, data: bytes) -> None:
        if not block:
            await self.publish(subject, data, reply)
            return
        await self._send_command(hpub_cmd(subject, reply, block, data))
        if self._flush_queue is not None and self._flush_queue.empty():
            await self._flush_pending()
