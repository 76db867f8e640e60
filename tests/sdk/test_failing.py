"""`@tool(fail_safe=True)`, with real HTTP clients and agent frameworks."""

import asyncio
import socket
import urllib.request

import aiohttp
import httpx
import pytest
import requests
from aiohttp import web
from aiohttp.test_utils import TestServer

from agentrollout import tool

safe = tool(writes=False, fail_safe=True)


@safe
def by_urllib(url):
    urllib.request.urlopen(url, timeout=30)


@safe
def by_requests(url):
    requests.get(url, timeout=30).raise_for_status()


@safe
def by_httpx(url):
    httpx.get(url, timeout=30, verify=False).raise_for_status()


@safe
async def by_aiohttp(url):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.get(url)


async def codes(url):
    answers = [await asyncio.to_thread(get, url) for get in (by_urllib, by_requests, by_httpx)]
    return [*answers, await by_aiohttp(url)]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.mark.parametrize(
    ("status", "code"),
    [(503, "upstream_unavailable"), (403, "forbidden"), (404, "not_found"), (422, "rejected")],
)
async def test_an_http_error_is_a_code_and_its_detail_is_only_logged(status, code, caplog):
    async def refuse(_):
        return web.Response(status=status)

    app = web.Application()
    app.router.add_get("/", refuse)
    async with TestServer(app, host="127.0.0.1") as server:
        assert await codes(str(server.make_url("/?key=secret"))) == [{"error": code}] * 4
    assert "key=secret" in caplog.text


async def test_a_refused_connection_is_a_network_error():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert await codes(url) == [{"error": "network"}] * 4


def caused_by(cause):
    error = RuntimeError("postgres://ann:secret@db")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (caused_by(None), "internal"),
        (caused_by(PermissionError()), "forbidden"),
        (ExceptionGroup("", [caused_by(ConnectionResetError())]), "network"),
        (httpx.ReadTimeout(""), "timeout"),
        (requests.ReadTimeout(), "timeout"),
    ],
)
async def test_the_code_comes_from_the_cause(error, code):
    async def fail():
        raise error

    assert await safe(fail)() == await safe(lambda: fail())() == {"error": code}


async def test_cancellation_and_interrupts_pass_through():
    from langgraph.errors import GraphInterrupt
    from strands.interrupt import Interrupt, InterruptException

    @safe
    async def pause(error):
        raise error

    for error in asyncio.CancelledError(), GraphInterrupt(), InterruptException(Interrupt("1", "")):
        with pytest.raises(type(error)):
            await pause(error)


async def test_strands_and_langchain_give_the_model_only_the_code():
    import langchain_core.tools
    import strands

    @safe
    def look(order: str) -> dict:
        """Find an order."""
        raise ConnectionError("postgres://ann:secret@db")

    call = {"type": "tool_call", "id": "1", "name": "look", "args": {"order": "A-1"}}
    assert langchain_core.tools.tool(look).invoke(call).content == '{"error": "network"}'
    use = {"toolUseId": "1", "name": "look", "input": {"order": "A-1"}}
    events = [event async for event in strands.tool(look).stream(use, {})]
    assert events[-1].tool_result["content"] == [{"text": '{"error": "network"}'}]
