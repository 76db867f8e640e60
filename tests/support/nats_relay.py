"""A network between one client and its NATS server, which a test can break."""

import asyncio
import contextlib
from urllib.parse import urlsplit


class Relay:
    def __init__(self, server_url):
        self._server = urlsplit(server_url)
        self._client_sides = []
        self.connections = 0
        self.sent = bytearray()
        """All that the client has sent."""
        self.passes = lambda: True
        """Whether what it has just sent goes on to the server."""

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"nats://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.cut()

    def cut(self):
        for writer in self._client_sides:
            writer.close()

    def say_error(self, text):
        """As the server does before it hangs up on a client."""
        self._client_sides[-1].write(f"-ERR '{text}'\r\n".encode())

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection(
            self._server.hostname, self._server.port
        )
        self._client_sides.append(to_client)
        self.connections += 1
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(
                _copy(from_client, to_server, self.sent, lambda: self.passes()),
                _copy(from_server, to_client, bytearray(), lambda: True),
            )


async def _copy(reader, writer, copied, passes):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            copied += data
            if passes():
                writer.write(data)
