"""What the operator and the router have in common as processes: signals, probes and /metrics."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple, Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from rollout_api.connections import ConfigurationError


class Address(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int


class Health(Protocol):
    def why_stuck(self) -> str | None:
        """Only what a restart would cure, so never a server that is down."""

    def why_unready(self) -> str | None: ...


def stop_on_signals(stop: asyncio.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


@contextlib.asynccontextmanager
async def listening(
    address: Address | None, health: Health, more_metrics: Callable[[], str] = str
) -> AsyncIterator[None]:
    """On the program's own event loop, so that a blocked loop fails the probes too."""
    if address is None:
        yield
        return

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest() + more_metrics().encode()
        response = web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
        response.enable_compression()
        return response

    application = web.Application()
    application.router.add_get("/metrics", metrics)
    application.router.add_get("/healthz", _probe(health.why_stuck))
    application.router.add_get("/readyz", _probe(health.why_unready))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except OSError as error:
            message = f"Cannot listen on {address.host}:{address.port}: {error.strerror}."
            raise ConfigurationError(message) from None
        yield
    finally:
        await runner.cleanup()


def _probe(complaint: Callable[[], str | None]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_: web.Request) -> web.Response:
        text = complaint()
        return web.Response(status=503 if text else 200, text=f"{text or 'ok'}\n")

    return answer
