"""The `nats` service: a cluster of three nodes, each a listener in front of the real servers."""

import asyncio
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from rollout_evals.chaos.proxy.event_log import Call
from rollout_evals.chaos.proxy.nats_upstream import Link, UnreachableError, Upstream
from rollout_evals.chaos.proxy.nats_wire import (
    CHUNK,
    LINE_LIMIT,
    Fields,
    disguised,
    payload_length,
    read_fields,
    send,
    write_fields,
)
from rollout_evals.chaos.proxy.station import Station

_LOGIN_SECONDS = 30
_INSISTS_ON_TLS = (
    "the agent left before it logged in to NATS. It must not insist on TLS to the fault proxy, "
    "which speaks TLS to NATS in its place"
)


@asynccontextmanager
async def serve(station: Station) -> AsyncIterator[None]:
    cluster = _Cluster(station, await asyncio.to_thread(Upstream, station.upstream))
    obeying = asyncio.create_task(cluster.obey())
    try:
        for port in station.ports:
            await cluster.listen(port)
        yield
    finally:
        obeying.cancel()
        relays = cluster.close(list(cluster.nodes), faulted=False)
        await asyncio.wait([obeying, *relays])


@dataclass
class _Connection:
    port: int
    agent: StreamWriter
    call: Call | None = None
    """From the agent's CONNECT, so that a check of the port does not count as a reconnection."""


class _Cluster:
    def __init__(self, station: Station, upstream: Upstream) -> None:
        self._station, self._upstream = station, upstream
        self.nodes: dict[int, asyncio.Server] = {}
        self._connections: dict[asyncio.Task[None], _Connection] = {}

    async def listen(self, port: int) -> None:
        def accept(reader: StreamReader, writer: StreamWriter) -> None:
            peer, *_ = writer.get_extra_info("peername") or [None]
            if port not in self.nodes or not self._station.admits(peer):
                writer.transport.abort()
                return
            connection = _Connection(port, writer)
            relay = asyncio.create_task(self._relay(reader, connection))
            self._connections[relay] = connection
            relay.add_done_callback(self._connections.pop)

        host = self._station.host
        self.nodes[port] = await asyncio.start_server(accept, host, port, limit=LINE_LIMIT)

    async def obey(self) -> None:
        while True:
            if self._station.fault.meet("Sever"):
                self.close(list(self.nodes), faulted=True)
            elif self._station.fault.meet("NodeLoss") and self.nodes:
                used = [each.port for each in self._connections.values() if each.call]
                self.close([max(self.nodes, key=used.count)], faulted=True)
            await self._station.fault.replaced()

    def close(self, ports: list[int], faulted: bool) -> list[asyncio.Task[None]]:
        """For good, and with no goodbye. Returns the relays, which are ending."""
        for port in ports:
            self.nodes.pop(port).close()
        cut = {relay: each for relay, each in self._connections.items() if each.port in ports}
        for relay, connection in cut.items():
            relay.cancel()
            connection.agent.transport.abort()
            if connection.call:
                connection.call.end("Cut", faulted=faulted)
        return list(cut)

    async def _relay(self, from_agent: StreamReader, connection: _Connection) -> None:
        try:
            link = await self._upstream.dial()
            try:
                if await self._log_in(from_agent, connection, link):
                    await self._carry(from_agent, connection, link)
            finally:
                link.writer.close()
        except UnreachableError as error:
            self._station.log.begin("nats").end("Failed", cause=str(error))
        finally:
            connection.agent.close()

    async def _log_in(self, from_agent: StreamReader, connection: _Connection, link: Link) -> bool:
        try:
            async with asyncio.timeout(_LOGIN_SECONDS):
                await send(connection.agent, self._disguised(link.info, connection))
                # A TLS handshake has no end of line to wait for.
                if (first := await from_agent.read(1)).upper() != b"C":
                    raise ValueError("expected CONNECT")
                connect = read_fields(first + await from_agent.readline(), b"CONNECT")
                await send(link.writer, write_fields(b"CONNECT", link.logged_in(connect)))
        except (OSError, ValueError):
            if link.is_encrypted:
                raise UnreachableError(_INSISTS_ON_TLS) from None
            return False
        return True

    async def _carry(self, from_agent: StreamReader, connection: _Connection, link: Link) -> None:
        call = connection.call = self._station.log.begin("nats")

        async def upward() -> None:
            with suppress(OSError):
                while data := await from_agent.read(CHUNK):
                    await send(link.writer, data)
            call.end("Abandoned")

        async def downward() -> None:
            with suppress(OSError, EOFError, ValueError):
                while line := await link.reader.readline():
                    if line.startswith(b"INFO "):
                        line = self._disguised(read_fields(line, b"INFO"), connection)
                    payload = await link.reader.readexactly(payload_length(line))
                    await send(connection.agent, line + payload)
            if connection.agent.is_closing():
                call.end("Abandoned")
            call.end("Failed", cause="NATS itself closed the agent's connection")

        directions = [asyncio.create_task(upward()), asyncio.create_task(downward())]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for direction in directions:
                direction.cancel()

    def _disguised(self, info: Fields, connection: _Connection) -> bytes:
        return disguised(info, self._station.host, connection.port, list(self.nodes))
