"""The proxy's way to Firestore: an emulator, or Google's with the pod's own credentials."""

import asyncio
from collections.abc import Iterable
from typing import Any

import grpc  # type: ignore[import-untyped]
from google.api_core import grpc_helpers_async
from google.auth import default as default_credentials
from google.auth.exceptions import GoogleAuthError

from rollout_evals.chaos.proxy.station import SetupError

GOOGLE = "firestore.googleapis.com"
# Firestore has limits of its own, and the proxy adds none.
ANY_SIZE = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
_SCOPES = ["https://www.googleapis.com/auth/datastore"]
_LOGIN_SECONDS = 30

Metadata = Iterable[tuple[str, str | bytes]]


def is_google(upstream: str) -> bool:
    return _address(upstream).removesuffix(":443") == GOOGLE


async def open_channel(upstream: str) -> Any:
    if not is_google(upstream):
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]
        return grpc.aio.insecure_channel(_address(upstream), ANY_SIZE + options)
    try:
        # This reads files, and may ask a metadata server.
        finding = asyncio.to_thread(default_credentials, _SCOPES)
        credentials, _ = await asyncio.wait_for(finding, _LOGIN_SECONDS)
    except (GoogleAuthError, TimeoutError):
        raise SetupError("it has no Application Default Credentials for Firestore") from None
    return grpc_helpers_async.create_channel(f"{GOOGLE}:443", credentials, options=ANY_SIZE)


def passed_on(metadata: Metadata, upstream: str) -> Metadata:
    """A client gives an emulator a made-up token, which Google would refuse."""
    dropped = ("user-agent", "authorization") if is_google(upstream) else ("user-agent",)
    return tuple((name, value) for name, value in metadata if name not in dropped)


def _address(upstream: str) -> str:
    return upstream.strip().lower().removeprefix("http://").removeprefix("https://").rstrip("/")
