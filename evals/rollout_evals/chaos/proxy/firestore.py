"""The `firestore` service: gRPC without TLS, as Google's clients speak it to an emulator."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError
from grpc import StatusCode

from rollout_evals.chaos.proxy.firestore_faults import Exchange, Faults, RefusedError
from rollout_evals.chaos.proxy.firestore_upstream import ANY_SIZE, open_channel, passed_on
from rollout_evals.chaos.proxy.firestore_wire import Method
from rollout_evals.chaos.proxy.station import SetupError, Station

# For a call with no deadline of its own, such as a listener, which its client then opens again.
_LONGEST_SECONDS = 3600
# These say nothing about the agent.
_OUTAGES = {
    StatusCode.UNAVAILABLE: "the fault proxy cannot reach Firestore",
    StatusCode.UNAUTHENTICATED: "Firestore does not accept the pod's credentials",
    StatusCode.PERMISSION_DENIED: "Firestore denies the pod access",
}


@asynccontextmanager
async def serve(station: Station) -> AsyncIterator[None]:
    async with await open_channel(station.upstream) as channel:
        options = [*ANY_SIZE, ("grpc.so_reuseport", 0)]
        server = grpc.aio.server(handlers=[_Forwarder(station, channel)], options=options)
        host = f"[{station.host}]" if ":" in station.host else station.host
        try:
            server.add_insecure_port(f"{host}:{station.ports[0]}")
        except RuntimeError:
            raise SetupError("it cannot listen on its port for Firestore") from None
        await server.start()
        try:
            yield
        finally:
            await server.stop(None)


class _Forwarder(grpc.GenericRpcHandler):  # type: ignore[misc]
    """On the wire every method is a stream each way, so one handler serves them all."""

    def __init__(self, station: Station, channel: Any) -> None:
        self._station, self._channel, self._faults = station, channel, Faults(station)

    def service(self, handler_call_details: Any) -> Any:
        forward = partial(self._forward, handler_call_details.method)
        return grpc.stream_stream_rpc_method_handler(forward)

    async def _forward(self, path: str, requests: AsyncIterator[bytes], context: Any) -> None:
        if not self._station.admits(_host_of(context.peer())):
            await context.abort(StatusCode.PERMISSION_DENIED, "This proxy serves only its pod.")
        exchange = Exchange(self._faults, Method.at(path))
        call = self._channel.stream_stream(path)(
            metadata=passed_on(context.invocation_metadata(), self._station.upstream),
            timeout=min(context.time_remaining() or _LONGEST_SECONDS, _LONGEST_SECONDS),
        )
        upward = asyncio.create_task(_pass_requests(requests, call, exchange))
        downward = asyncio.create_task(_pass_responses(call, context, exchange))
        try:
            await asyncio.wait([upward, downward], return_when=asyncio.FIRST_COMPLETED)
            if upward.done():
                upward.result()
            await downward
            code, details = await call.code(), await call.details()
            context.set_trailing_metadata(tuple(await call.trailing_metadata()))
            if cause := _OUTAGES.get(code):
                exchange.end("Failed", status=code.value[0], cause=cause)
            exchange.end("Answered", status=code.value[0])
        except RefusedError as refusal:
            code, details = refusal.code, refusal.details
            exchange.end("Answered", status=code.value[0])
        except DecodeError:
            code, details = StatusCode.INVALID_ARGUMENT, "That is not a message of Firestore's."
        finally:
            exchange.close()
            for each in (upward, downward, call):
                each.cancel()
        context.set_code(code)
        context.set_details(details or "")


async def _pass_requests(requests: AsyncIterator[bytes], call: Any, exchange: Exchange) -> None:
    # If Firestore has ended the call, the other direction says how.
    with suppress(grpc.RpcError, grpc.aio.InternalError, asyncio.InvalidStateError):
        async for request in requests:
            exchange.ask(request)
            await call.write(request)
        await call.done_writing()


async def _pass_responses(call: Any, context: Any, exchange: Exchange) -> None:
    with suppress(grpc.RpcError):
        async for response in call:
            await context.write(exchange.answer(response))


def _host_of(peer: str) -> str:
    """From `ipv4:10.0.0.1:4711` or `ipv6:%5B::1%5D:4711`."""
    return unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")
