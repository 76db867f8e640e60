"""The `model` service: which fault a call to a model meets."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial

from aiohttp import web

from rollout_evals.chaos.proxy.http_relay import Exchange, relaying
from rollout_evals.chaos.proxy.model_answer import ModelAnswer
from rollout_evals.chaos.proxy.model_apis import Api, api_of, context_error, rate_limit_error
from rollout_evals.chaos.proxy.model_context import Conversation, FullContext
from rollout_evals.chaos.proxy.model_rewrites import malformed, reformatted
from rollout_evals.chaos.proxy.numbering import Numbering
from rollout_evals.chaos.proxy.protocol import Fault
from rollout_evals.chaos.proxy.station import Station

# What JSON of an unforeseen shape raises. It is passed on untouched, and logged as such.
_UNREADABLE = (ValueError, TypeError, AttributeError, RecursionError)


def serve(station: Station) -> AbstractAsyncContextManager[None]:
    return relaying(station, _Model(station).answer)


class _Model:
    def __init__(self, station: Station) -> None:
        self._fault, self._log = station.fault, station.log
        self._requests = Numbering()
        self._filling: tuple[Fault, FullContext] | None = None

    async def answer(self, exchange: Exchange) -> web.StreamResponse:
        api = api_of(exchange.method, exchange.url.path)
        if api is None:
            return await exchange.forward()
        fault = self._fault.meet(
            "Hold", "Delay", "RateLimit", "Malformed", "Reformat", "FullContext"
        )
        exchange.call = self._log.begin(
            "model",
            faulted=fault is not None and fault.kind in ("Hold", "Delay", "RateLimit"),
            size=len(exchange.body),
            request=self._requests.of(exchange.body),
        )
        match fault:
            case Fault(kind="Hold"):
                await self._wait(self._fault.seconds_left())
            case Fault(kind="Delay"):
                await self._wait(fault.seconds)
            case Fault(kind="RateLimit"):
                # No Retry-After: a client that obeys one would seem to back off by itself.
                return exchange.refuse(429, rate_limit_error(api))
            case Fault(kind="Malformed"):
                return await exchange.forward(partial(_edited, malformed))
            case Fault(kind="Reformat"):
                return await exchange.forward(partial(_edited, reformatted))
            case Fault(kind="FullContext", context_window=int(window)):
                if not self._filling or self._filling[0] is not fault:
                    self._filling = fault, FullContext(window)
                return await _in_context(self._filling[1], api, exchange)
        return await exchange.forward()

    async def _wait(self, seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._fault.replaced()


async def _in_context(context: FullContext, api: Api, exchange: Exchange) -> web.StreamResponse:
    try:
        asked = Conversation.of(exchange.body)
    except _UNREADABLE:
        return await exchange.forward()
    if context.overflows(asked):
        return exchange.refuse(400, context_error(api, context.window))
    fill = partial(_edited, partial(context.fill, asked))
    return await exchange.forward(None if context.full else fill)


def _edited(edit: Callable[[ModelAnswer], bytes | None], body: bytes) -> bytes | None:
    with suppress(*_UNREADABLE):
        return edit(ModelAnswer(body))
    return None
