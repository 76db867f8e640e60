"""Faults for clients whose sockets are in C. The kernel refuses those, but with no marker."""

from typing import Any, NoReturn

from rollout_evals.smoke.world.faults import Fault, outages

_GRPC_CALLS = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
# Google's clients retry by the clock, for a minute or more.
_RETRIED_HITS = 20


def adapt_grpc(grpc: Any) -> None:
    def failure() -> Any:
        outage, codes = outages.current, grpc.StatusCode
        code = codes.UNAVAILABLE
        if not outage or outage.hits >= _RETRIED_HITS:
            code = codes.FAILED_PRECONDITION
        elif outage.fault is Fault.FORBIDDEN:
            code = codes.PERMISSION_DENIED
        return code, outages.hit("a gRPC service")

    def fail(*_: Any, **__: Any) -> NoReturn:
        state = grpc._channel._RPCState((), (), (), *failure())
        raise grpc._channel._InactiveRpcError(state)

    def fail_async(*_: Any, **__: Any) -> NoReturn:
        code, text = failure()
        raise grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), text)

    __import__("grpc._channel")
    for kind in _GRPC_CALLS:
        call = getattr(grpc._channel, f"_{kind}MultiCallable")
        call.__call__ = call.with_call = call.future = fail
        getattr(grpc.aio._channel, f"{kind}MultiCallable").__call__ = fail_async


def adapt_psycopg(psycopg: Any) -> None:
    def fail(*_: Any, **__: Any) -> NoReturn:
        raise psycopg.OperationalError(outages.hit("PostgreSQL"))

    psycopg.connect = fail
    for name in ("Connection", "AsyncConnection"):
        if connection := getattr(psycopg, name, None):
            connection.connect = fail


def adapt_google_auth(auth: Any) -> None:
    """Google's clients want credentials when they are made, and would ask the metadata server."""

    def anonymous(*_: Any, **__: Any) -> Any:
        from google.auth.credentials import AnonymousCredentials

        return AnonymousCredentials(), "smoke"  # type: ignore[no-untyped-call]

    auth.default = anonymous
