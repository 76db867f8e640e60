"""The proxy's way to the real NATS servers: their addresses, TLS, and logins in a URL."""

import asyncio
import contextlib
import ssl
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from rollout_evals.chaos.proxy.nats_wire import LINE_LIMIT, Fields, read_fields

DIAL_SECONDS = 10.0
# A server that wants the TLS handshake first says nothing. Clients wait for 2 s in all.
SILENCE_SECONDS = 1.0
_LOGINS = ("user", "pass", "auth_token")


class UnreachableError(Exception):
    """Its message names the cause and no address, which may come from a Secret."""


@dataclass(frozen=True)
class Link:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    info: Fields
    login: dict[str, str] = field(repr=False)

    @property
    def is_encrypted(self) -> bool:
        return self.writer.get_extra_info("ssl_object") is not None

    def logged_in(self, connect: Fields) -> Fields:
        """The agent's own login wins, as a client's options do over its URL. A signature needs
        nothing from us, since the agent signs the real server's nonce."""
        return connect if any(map(connect.get, _LOGINS)) else connect | self.login


@dataclass(frozen=True)
class _Server:
    host: str
    port: int
    wants_tls: bool
    login: dict[str, str] = field(repr=False)


class Upstream:
    def __init__(self, urls: str) -> None:
        """Blocks, to read the trusted authorities."""
        self._urls = [url for url in map(str.strip, urls.split(",")) if url] or [""]
        self._tls = ssl.create_default_context()

    async def dial(self) -> Link:
        servers = {url: _parse(url) for url in self._urls}
        for url, server in servers.items():
            try:
                async with asyncio.timeout(DIAL_SECONDS):
                    return await self._greeted_by(server)
            except (OSError, ValueError, UnreachableError) as error:
                cause = _explain(error)
                # The agent may not wait for us to get past it, so next time it comes last.
                self._urls.sort(key=url.__eq__)
        raise UnreachableError(cause)

    async def _greeted_by(self, server: _Server) -> Link:
        if not server.wants_tls:
            return await self._open(server)
        with contextlib.suppress(TimeoutError):
            return await self._open(server, patience=SILENCE_SECONDS)
        try:
            return await self._open(server, tls_first=True)
        except OSError:
            with contextlib.suppress(TimeoutError):  # It may only have been slow.
                return await self._open(server, patience=SILENCE_SECONDS)
            raise

    async def _open(
        self, server: _Server, patience: float | None = None, tls_first: bool = False
    ) -> Link:
        reader, writer = await asyncio.open_connection(server.host, server.port, limit=LINE_LIMIT)
        try:
            if tls_first:
                await writer.start_tls(self._tls, server_hostname=server.host)
            info = read_fields(await asyncio.wait_for(reader.readline(), patience), b"INFO")
            if info.get("tls_verify"):
                raise UnreachableError(
                    "NATS demands a client certificate, which the fault proxy cannot present"
                )
            if not tls_first and (server.wants_tls or info.get("tls_required")):
                if not (info.get("tls_required") or info.get("tls_available")):
                    raise UnreachableError("the NATS upstream is tls://, and NATS offers no TLS")
                await writer.start_tls(self._tls, server_hostname=server.host)
        except BaseException:
            writer.transport.abort()
            raise
        return Link(reader, writer, info, server.login)


def _parse(url: str) -> _Server:
    try:
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        host, port = parts.hostname, parts.port or 4222
    except ValueError:
        host = None
    if not host or parts.scheme not in ("nats", "tls"):
        raise UnreachableError(
            "the NATS upstream must be nats:// or tls:// URLs, with commas between"
        )
    login = {}
    if parts.password is not None:
        login = {"user": unquote(parts.username or ""), "pass": unquote(parts.password)}
    elif parts.username:
        login = {"auth_token": unquote(parts.username)}
    return _Server(host, port, parts.scheme == "tls", login)


def _explain(error: Exception) -> str:
    match error:
        case UnreachableError():
            return str(error)
        case ssl.SSLCertVerificationError():
            return (
                "the fault proxy does not trust NATS's certificate: it is for another name, has "
                "expired, or comes from a private authority"
            )
        case ssl.SSLError():
            return (
                "the fault proxy's TLS handshake with NATS failed, perhaps for a client certificate"
            )
        case ValueError():
            return "the NATS upstream does not greet as a NATS server does"
    return f"the fault proxy cannot reach NATS ({type(error).__name__})"
