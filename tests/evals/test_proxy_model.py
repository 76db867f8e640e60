"""Each fault of the model service, as the providers' own clients meet it."""

import asyncio
import json
import random

import aiohttp
import anthropic
import openai
import pytest

from model_clients import WAYS, ask
from model_server import Call, ModelServer
from proxy_rig import running_proxy
from rollout_evals.chaos.proxy.model_answer import ModelAnswer
from rollout_evals.chaos.proxy.model_context import Conversation, FullContext
from rollout_evals.chaos.proxy.model_rewrites import malformed, reformatted
from waiting import eventually

VALUE = {"action": "refund", "order": {"id": 7, "note": "café"}}
JSON_REPLIES = {"text": json.dumps(VALUE), "tool": Call("act", VALUE)}

every_way = pytest.mark.parametrize(("api", "stream"), WAYS)


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def proxy(server):
    async with running_proxy(model=server.url) as proxy:
        yield proxy


async def endings(proxy):
    def ended():
        return [each for each in proxy.events if each.call and each.what != "Began"]

    await eventually(lambda: len(ended()) == len(proxy.seen("Began")))
    return [
        (each.what, each.status, each.faulted) for each in sorted(ended(), key=lambda e: e.call)
    ]


@every_way
async def test_a_rate_limit_is_the_providers_and_ends_with_the_fault(server, proxy, api, stream):
    proxy.arm("RateLimit")
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)) as caught:
        await ask(proxy.url("model"), api, stream)
    error = caught.value
    assert "rate_limit" in (error.body["error"]["type"] if api == "messages" else error.code)
    assert "retry-after" not in error.response.headers
    assert server.requests == []

    proxy.arm(None)
    assert await ask(proxy.url("model"), api, stream) == await ask(server.url, api, stream)
    await ask(proxy.url("model"), api, stream, "Another")
    assert await endings(proxy) == [("Answered", 429, True), *[("Answered", 200, False)] * 2]
    assert [each.request for each in proxy.seen("Began")] == [1, 1, 2]


async def test_only_calls_to_a_model_meet_a_fault(proxy):
    proxy.arm("RateLimit")
    async with aiohttp.ClientSession(proxy.url("model")) as session:
        assert (await session.get("/v1/models")).status == 200
        for path in ("/v1/messages/count_tokens", "/v1/threads/1/messages"):
            assert (await session.post(path, json={})).status == 404
    assert proxy.seen("Began") == []


async def test_a_held_call_goes_on_when_the_fault_is_replaced(server, proxy):
    proxy.arm("Hold")
    asking = asyncio.create_task(ask(proxy.url("model"), "chat", False))
    await eventually(lambda: proxy.seen("Began", faulted=True))
    assert server.requests == []
    proxy.arm(None)
    assert (await asking).text == "OK"


async def test_a_delay_shows_who_waited_and_who_hung_up(server, proxy):
    proxy.arm("Delay", seconds=0.05)
    for _ in range(2):
        await ask(proxy.url("model"), "messages", True)
    proxy.arm("Delay", seconds=600)
    asking = asyncio.create_task(ask(proxy.url("model"), "messages", True))
    await eventually(lambda: len(proxy.seen("Began")) == 3)
    asking.cancel()
    assert await endings(proxy) == [*[("Answered", 200, True)] * 2, ("Abandoned", None, True)]
    assert proxy.seen("Answered")[1].at - proxy.seen("Began")[1].at >= 0.045
    assert len(server.requests) == 2


@every_way
async def test_malformed_json_is_where_the_agent_parses(server, proxy, api, stream):
    proxy.arm("Malformed")
    for kind, server.reply in (JSON_REPLIES | {"prose": "Done."}).items():
        if kind == "prose" or (kind, api) == ("tool", "messages"):
            with pytest.raises(ValueError, match=r"Expecting|parse tool parameter"):
                await ask(proxy.url("model"), api, stream)
        else:
            heard = await ask(proxy.url("model"), api, stream)
            with pytest.raises(json.JSONDecodeError):
                json.loads(heard.text)
    assert await endings(proxy) == [("Answered", 200, True)] * 3


@every_way
async def test_a_reformatted_answer_means_the_same(server, proxy, api, stream):
    proxy.arm("Reformat")
    for kind, server.reply in JSON_REPLIES.items():
        text = (await ask(proxy.url("model"), api, stream)).text
        assert text.startswith("```json\n") == (kind == "text")
        value = json.loads(text.removeprefix("```json").removesuffix("```"))
        assert (value, list(value)) == (VALUE, ["order", "action"])
    server.reply = "Done."
    assert await ask(proxy.url("model"), api, stream) == await ask(server.url, api, stream)
    assert await endings(proxy) == [("Answered", 200, True)] * 3


def test_a_reformatted_envelope_has_another_order_and_an_unknown_field():
    answer = json.loads(reformatted(ModelAnswer(b'{"id": "1", "choices": []}')))
    assert list(answer) == ["drill_extension", "choices", "id"]


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_tool_calls_are_rewritten_wherever_a_stream_splits_them(seed):
    chance = random.Random(seed)
    left, stream = dict.fromkeys((0, 1), json.dumps(VALUE)), ""
    while any(left.values()):
        index, size = chance.randrange(2), chance.randrange(9)
        call = {"index": index, "function": {"arguments": left[index][:size]}}
        left[index] = left[index][size:]
        event = {"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}
        stream += f": ping\r\ndata:{json.dumps(event)}\r\n\r\n"
    body = f"{stream}data: [DONE]\r\n\r\n".encode()

    def arguments(rewrite):
        rewritten = rewrite(ModelAnswer(body))
        assert rewritten.endswith(b"}\r\n\r\ndata: [DONE]\r\n\r\n")
        return [each.text for each in ModelAnswer(rewritten).passages()]

    assert [json.loads(each) for each in arguments(reformatted)] == [VALUE, VALUE]
    assert arguments(malformed) == ["{,:" + json.dumps(VALUE)[1:]] * 2


@every_way
async def test_a_full_context_refuses_to_grow_until_it_has_shrunk(proxy, api, stream):
    url = proxy.url("model")
    proxy.arm("FullContext", context_window=200_000)
    assert (await ask(url, api, stream, "Task")).input_tokens == 190_000
    assert (await ask(url, api, stream, "Another task", "OK", "More")).input_tokens < 100
    for _ in range(2):
        with pytest.raises(
            (openai.BadRequestError, anthropic.BadRequestError),
            match=r"prompt is too long|maximum context length|exceeds the context window",
        ) as caught:
            await ask(url, api, stream, "Task", "OK", "More")
        assert api == "messages" or caught.value.code == "context_length_exceeded"
    assert (await ask(url, api, stream, "Task")).input_tokens < 100
    await ask(url, api, stream, "Task", "OK", "More")
    faulted = [status for _, status, is_faulted in await endings(proxy) if is_faulted]
    assert faulted == [200, 400, 400]


TASK = {"role": "user", "content": "Task"}
CACHED_TASK = {
    "role": "user",
    "content": [{"type": "text", "text": "Task", "cache_control": {"type": "ephemeral"}}],
}
ANSWER = {"role": "assistant", "content": "OK"}
RESULT = {"role": "user", "content": "A long result"}
GROWN = {"messages": [TASK, ANSWER, RESULT]}


@pytest.mark.parametrize(
    ("requests", "refused"),
    [
        ([{"messages": [CACHED_TASK, ANSWER, RESULT]}], [True]),
        ([{"messages": [{"role": "system", "content": "It is 12:01"}, TASK, ANSWER]}], [True]),
        ([{"input": [TASK, {"type": "function_call"}, {"output": "1"}]}], [True]),
        ([{"previous_response_id": "full", "input": "More"}], [True]),
        ([{"previous_response_id": "other", "input": "More"}], [False]),
        ([GROWN | {"truncation": "auto"}], [False]),
        ([GROWN | {"tools": [], "system": "Summarise"}, GROWN], [False, True]),
        ([{"messages": [TASK, {"role": "user", "content": "A summary"}]}, GROWN], [False, False]),
        ([GROWN, {"messages": [TASK, ANSWER, RESULT | {"content": "Cut"}]}], [True, False]),
    ],
)
def test_which_requests_carry_on_a_full_conversation(requests, refused):
    def conversation(request):
        return Conversation.of(json.dumps({"tools": [{"name": "act"}]} | request).encode())

    context = FullContext(1000)
    assert context.fill(conversation({"messages": [TASK]}), ModelAnswer(b'{"id": "full"}'))
    assert [context.overflows(conversation(each)) for each in requests] == refused


def test_cached_tokens_count_towards_a_full_context():
    answer = ModelAnswer(b'{"usage": {"input_tokens": 5, "cache_read_input_tokens": 300}}')
    filled = FullContext(1000).fill(Conversation.of(b"{}"), answer)
    assert sum(json.loads(filled)["usage"].values()) == 950
