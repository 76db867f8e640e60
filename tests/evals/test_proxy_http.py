"""What the proxy's HTTP services pass on, what they refuse, and a revoked token."""

import asyncio
import gzip
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from model_server import ModelServer
from proxy_rig import running_proxy
from rollout_evals.chaos.proxy.http_relay import MAX_BODY_BYTES
from rollout_evals.chaos.proxy.station import SetupError, Station
from rollout_sandbox.loopback import Port
from waiting import eventually

CALL = "/v1/messages"


@asynccontextmanager
async def relay_to(handler, service="model", base=""):
    async with (
        RawTestServer(handler) as server,
        running_proxy(**{service: f"http://127.0.0.1:{server.port}{base}"}) as proxy,
        aiohttp.ClientSession(proxy.url(service), auto_decompress=False) as session,
    ):
        yield proxy, session


async def echo(request):
    headers = {name.lower(): value for name, value in request.headers.items()}
    return web.json_response({"target": request.raw_path, "headers": headers})


@pytest.mark.parametrize(
    ("base", "target", "forwarded"),
    [
        ("", "/a%2Fb%0A?q=%20+&q=2", "/a%2Fb%0A?q=%20+&q=2"),
        ("/gateway/v1/", "/models", "/gateway/v1/models"),
        ("/v1?api-version=1", "/models?n=2", "/v1/models?api-version=1&n=2"),
        ("/graphql", "/", "/graphql"),
        ("/v1", "//localhost/models", "/v1//localhost/models"),
    ],
)
async def test_a_request_goes_below_the_upstreams_path(base, target, forwarded):
    async with relay_to(echo, base=base) as (proxy, session):
        response = await session.get(URL(proxy.url("model") + target, encoded=True))
        assert (await response.json())["target"] == forwarded


async def test_headers_are_passed_on_but_for_those_of_the_connection():
    sent = {"x-api-key": "k", "connection": "keep-alive, x-hop", "x-hop": "1"}
    async with relay_to(echo) as (proxy, session):
        skipped = "Accept", "Accept-Encoding", "User-Agent"
        response = await session.get("/", headers=sent, skip_auto_headers=skipped)
        headers = (await response.json())["headers"]
    assert headers.pop("host") != proxy.url("model").removeprefix("http://")
    assert headers == {"x-api-key": "k"}


async def test_bodies_are_passed_on_byte_for_byte_and_no_redirect_is_followed():
    packed = gzip.compress(b"\xff anything")

    async def redirect(request):
        assert await request.read() == b"\xff anything"
        headers = [("Content-Encoding", "gzip"), ("Location", "/next"), ("X", "1"), ("X", "2")]
        return web.Response(status=307, body=packed, headers=headers)

    async with relay_to(redirect) as (_, session):
        response = await session.post(
            CALL, data=packed, headers={"Content-Encoding": "gzip"}, allow_redirects=False
        )
        assert (response.status, await response.read()) == (307, packed)
        assert response.headers.getall("X") == ["1", "2"]


@pytest.mark.parametrize("fault", [None, "Reformat"])
async def test_a_stream_flows_at_once_and_its_breaking_off_is_the_upstreams_failure(fault):
    heard = asyncio.Event()

    async def break_off(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: {}\n\n")
        await heard.wait()
        request.transport.close()
        return response

    async with relay_to(break_off) as (proxy, session):
        proxy.arm(fault)
        response = await session.post(CALL)
        assert await response.content.readline() == (b"\n" if fault else b"data: {}\n")
        heard.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert proxy.seen("Failed", faulted=False, cause="the server broke off its answer")


async def test_hanging_up_reaches_the_upstream():
    began, ended = asyncio.Event(), asyncio.Event()

    async def hang(_):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async with relay_to(hang) as (proxy, session):
        asking = asyncio.create_task(session.post(CALL))
        await eventually(began.is_set)
        asking.cancel()
        await eventually(ended.is_set)
    assert proxy.seen("Abandoned", faulted=False)


@pytest.mark.parametrize("fault", ["Malformed", "Reformat", "FullContext"])
@pytest.mark.parametrize(
    ("status", "body"),
    [(429, b'{"text": "{}"}'), (200, b"<html>"), (200, b'data: {"error": {"type": "x"}}\n\n')],
)
async def test_the_upstreams_own_trouble_is_not_taken_for_a_fault(fault, status, body):
    async def answer(_):
        return web.Response(status=status, body=body)

    async with relay_to(answer) as (proxy, session):
        proxy.arm(fault, context_window=1000)
        assert await (await session.post(CALL, json={})).read() == body
        await eventually(lambda: proxy.seen("Answered", status=status, faulted=False))


async def test_an_upstream_that_is_down_is_a_failure():
    closed = Port()
    async with (
        running_proxy(model=f"http://{closed.address}") as proxy,
        aiohttp.ClientSession(proxy.url("model")) as session,
    ):
        assert (await session.post(CALL)).status == 502
    assert proxy.seen("Failed", faulted=False, cause="the server cannot be reached")


async def test_a_request_past_the_limit_is_refused_before_it_is_read():
    async with relay_to(echo) as (proxy, _):
        reader, writer = await asyncio.open_connection(proxy.host, proxy.ports["model"][0])
        head = f"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {MAX_BODY_BYTES + 1}\r\n\r\n"
        writer.write(head.encode())
        assert b" 413 " in await reader.readline()
        writer.close()


@pytest.mark.parametrize("address", ["api.example.com", "ftp://host", "http://", "http://h:port"])
async def test_an_upstream_must_be_an_http_address(address):
    with pytest.raises(SetupError, match="starts with http://"):
        async with running_proxy(auth=address):
            pass


def test_only_the_pod_itself_is_admitted():
    station = Station("10.0.0.5", (), "", None, None)
    peers = ["10.0.0.5", "127.0.0.1", "::1", "10.0.0.6", "fd00::1", "", None]
    assert [peer for peer in peers if station.admits(peer)] == peers[:3]


async def test_a_peer_that_is_not_admitted_is_not_forwarded(monkeypatch):
    monkeypatch.setattr(Station, "admits", lambda *_: False)
    async with relay_to(echo) as (_, session):
        assert (await session.post(CALL)).status == 403


async def test_a_revoked_token_stays_revoked_and_a_new_one_works():
    with ModelServer() as server:
        async with (
            running_proxy(auth=server.url) as proxy,
            aiohttp.ClientSession(proxy.url("auth")) as session,
        ):

            async def sign_in():
                response = await session.post("/token", headers={"Authorization": "Basic Yzpz"})
                return {"Authorization": f"Bearer {(await response.json())['access_token']}"}

            async def status(headers):
                return (await session.get("/api/orders", headers=headers)).status

            proxy.arm("Revoke")
            old = await sign_in()
            assert [await status(old), await status(await sign_in())] == [401, 200]
            proxy.arm(None)
            assert await status(old) == 401
    calls = [(each.credential, each.faulted) for each in proxy.seen("Began")]
    assert calls == [(None, False), (1, True), (None, False), (2, False), (1, True)]


@pytest.mark.parametrize("header", ["Authorization", "X-Auth-Token", "x-api-key", "Cookie"])
async def test_a_token_is_revoked_in_whichever_header_carries_it(header):
    async with relay_to(echo, "auth") as (proxy, session):
        proxy.arm("Revoke")
        sent = [{}, {header: "old"}, {"Authorization": "Bearer old"}, {header: "new"}]
        usual = {"X-CSRF-Token": "same", "X-Max-Tokens": "5"}
        statuses = [(await session.get("/", headers=usual | each)).status for each in sent]
    assert statuses == [200, 401, 401, 200]
