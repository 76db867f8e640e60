"""Takes the agent's HTTP requests, and passes on the answers. A service decides what each meets."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from aiohttp import ClientResponse, web

from rollout_evals.chaos.proxy.event_log import Call, Ending
from rollout_evals.chaos.proxy.http_upstream import Upstream, UpstreamError, chunks_of, end_to_end
from rollout_evals.chaos.proxy.station import Station

MAX_BODY_BYTES = 32 * 2**20
"""Of a request, and of an answer that is rewritten."""
_UPLOAD_SECONDS = 60
_MAX_HEADER_BYTES = 2**16

Rewrite = Callable[[bytes], bytes | None]
"""Gives None to leave an answer as it is."""


class Exchange:
    """One request and its answer."""

    def __init__(self, request: web.Request, body: bytes, upstream: Upstream) -> None:
        self.method, self.headers, self.body = request.method, request.headers, body
        self.url = upstream.url_of(request.rel_url)
        self.call: Call | None = None
        """Set by a service that wants it in the log."""
        self._request, self._upstream = request, upstream
        self._status: int | None = None

    def refuse(
        self, status: int, body: object, headers: Mapping[str, str] | None = None
    ) -> web.Response:
        self._end("Answered", status=status, faulted=True)
        return web.json_response(body, status=status, headers=headers)

    async def forward(self, rewrite: Rewrite | None = None) -> web.StreamResponse:
        response = web.StreamResponse()
        try:
            answer = await self._upstream.send(
                self.method, self.url, self.headers, self.body, decoded=bool(rewrite)
            )
            async with answer:
                # Writing fails if the agent has hung up.
                with suppress(ConnectionError):
                    await self._pass_on(answer, response, rewrite)
        except UpstreamError as error:
            self._end("Failed", cause=str(error))
            if not response.prepared:
                message = f"The fault proxy's upstream failed: {error}"
                return web.json_response({"error": {"message": message}}, status=502)
            # An orderly end would pass half an answer off as the whole.
            if transport := self._request.transport:
                transport.close()
        return response

    def finish(self) -> None:
        """Clients hang up on a stream once they have its last event, so that is no abandonment."""
        self._end("Answered" if self._status else "Abandoned", status=self._status)

    async def _pass_on(
        self, answer: ClientResponse, response: web.StreamResponse, rewrite: Rewrite | None
    ) -> None:
        response.set_status(answer.status, answer.reason)
        response.headers.extend(end_to_end(answer.headers))
        if rewrite:
            for name in ("Content-Length", "Content-Encoding"):
                response.headers.popall(name, None)
        await response.prepare(self._request)
        self._status = answer.status
        if rewrite and answer.status == 200:
            body = await self._gather(answer, response)
            if rewritten := rewrite(body):
                self._end("Answered", status=answer.status, faulted=True)
            await response.write(rewritten or body)
        else:
            async for chunk in chunks_of(answer):
                await response.write(chunk)

    async def _gather(self, answer: ClientResponse, response: web.StreamResponse) -> bytes:
        body = bytearray()
        async for chunk in chunks_of(answer):
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise UpstreamError("the answer is too large to rewrite")
            if answer.content_type == "text/event-stream":
                # It means nothing, but keeps the agent's read timeout from firing.
                await response.write(b"\n")
        return bytes(body)

    def _end(self, what: Ending, **fields: Any) -> None:
        if self.call:
            self.call.end(what, **fields)


@asynccontextmanager
async def relaying(
    station: Station, answer: Callable[[Exchange], Awaitable[web.StreamResponse]]
) -> AsyncIterator[None]:
    upstream = Upstream(station.upstream)

    async def handle(request: web.Request) -> web.StreamResponse:
        if not station.admits(request.remote):
            raise web.HTTPForbidden(text="The fault proxy serves only its own pod.")
        if (size := request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, size)
        async with asyncio.timeout(_UPLOAD_SECONDS):
            exchange = Exchange(request, await request.read(), upstream)
        try:
            return await answer(exchange)
        except Exception as error:
            # The proxy's own mistake must not be held against the agent.
            if exchange.call:
                exchange.call.end("Failed", cause=f"the proxy raised {type(error).__name__}")
            raise
        finally:
            exchange.finish()

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_route("*", "/{path:(?s:.*)}", handle)
    runner = web.AppRunner(
        app,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
        shutdown_timeout=0.01,
    )
    async with AsyncExitStack() as stack:
        stack.push_async_callback(upstream.close)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, station.host, station.ports[0], backlog=1024).start()
        yield
