"""The one server that an HTTP service forwards to."""

from base64 import b64encode
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

import aiohttp
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from rollout_evals.chaos.proxy.station import SetupError

# Longer than the providers' clients wait, so that the agent's own timeout is the one that fires.
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=15 * 60)
# Shorter than common servers keep an idle connection, so that none is used just as it closes.
_IDLE_SECONDS = 4
_HOP_BY_HOP = {
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
}


class UpstreamError(Exception):
    """It could not be reached, or broke off."""


class Upstream:
    def __init__(self, address: str) -> None:
        self._base = _parsed(address)
        self._session = aiohttp.ClientSession(
            # A limit would queue calls, and so hide how many the agent makes at once.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )

    def url_of(self, target: URL) -> URL:
        """A request chooses only what follows the upstream's path, never the host."""
        base, path = self._base, target.raw_path
        queries = base.raw_query_string, target.raw_query_string
        return URL.build(
            scheme=base.scheme,
            authority=base.with_user(None).raw_authority,
            path=base.raw_path if path == "/" else base.raw_path.rstrip("/") + path,
            query_string="&".join(filter(None, queries)),
            encoded=True,
        )

    async def send(
        self, method: str, url: URL, headers: MultiMapping[str], body: bytes, decoded: bool
    ) -> aiohttp.ClientResponse:
        sent = end_to_end(headers)
        if decoded:
            sent["Accept-Encoding"] = "identity"
        if self._base.user or self._base.password:
            login = f"{self._base.user or ''}:{self._base.password or ''}"
            sent.setdefault("Authorization", f"Basic {b64encode(login.encode()).decode()}")
        with _blaming_upstream():
            return await self._session.request(
                method,
                url,
                headers=sent,
                data=body or None,
                allow_redirects=False,
                auto_decompress=decoded,
            )

    async def close(self) -> None:
        await self._session.close()


async def chunks_of(answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    with _blaming_upstream():
        async for chunk in answer.content.iter_any():
            yield chunk


def end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    named = {name.strip() for name in headers.get("Connection", "").lower().split(",")}
    dropped = _HOP_BY_HOP | named
    return CIMultiDict([each for each in headers.items() if each[0].lower() not in dropped])


def _parsed(address: str) -> URL:
    with suppress(ValueError):
        url = URL(address)
        if url.scheme in ("http", "https") and url.host:
            return url
    raise SetupError("an HTTP upstream must be an address that starts with http:// or https://")


@contextmanager
def _blaming_upstream() -> Iterator[None]:
    """In our own words, since aiohttp's quote the address."""
    try:
        yield
    except aiohttp.ClientSSLError:
        raise UpstreamError("TLS failed, or the server's certificate is not trusted") from None
    except aiohttp.ClientConnectorError:
        raise UpstreamError("the server cannot be reached") from None
    except TimeoutError:
        raise UpstreamError("the server did not answer in time") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        raise UpstreamError("the server broke off its answer") from None
