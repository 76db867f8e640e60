"""The providers' own clients, each API streamed and not, behind one way to ask."""

import json
from typing import NamedTuple

import anthropic
import openai

KEY = "sk-secret-key"
WAYS = [(api, stream) for api in ("chat", "responses", "messages") for stream in (False, True)]


class Heard(NamedTuple):
    text: str
    """Or the tool's arguments, as JSON text."""
    input_tokens: int


async def ask(url, api, stream, *turns, timeout=30):
    """`turns` are the user's and the model's in turn."""
    roles = "user", "assistant"
    messages = [{"role": roles[n % 2], "content": each} for n, each in enumerate(turns or ["Hi"])]
    settings = {"api_key": KEY, "max_retries": 0, "timeout": timeout}
    if api == "messages":
        client = anthropic.AsyncAnthropic(base_url=url, http_client=_http(anthropic), **settings)
    else:
        client = openai.AsyncOpenAI(base_url=f"{url}/v1", http_client=_http(openai), **settings)
    async with client:
        return await _APIS[api](client, messages, stream)


def _http(provider):
    # Loading the certificate authorities would be most of a test's time, and it is plain HTTP.
    return provider.DefaultAsyncHttpxClient(verify=False, trust_env=False)


async def _chat(client, messages, stream):
    answer = await client.chat.completions.create(model="m", messages=messages, stream=stream)
    text = ""
    for part in [each async for each in answer] if stream else [answer]:
        said = part.choices[0].delta if stream else part.choices[0].message
        text += said.tool_calls[0].function.arguments if said.tool_calls else said.content or ""
    return Heard(text, part.usage.prompt_tokens)


async def _responses(client, messages, stream):
    answer = await client.responses.create(model="m", input=messages, stream=stream)
    if stream:
        events = [each async for each in answer]
        answer = events[-1].response
    text = answer.output_text or answer.output[0].arguments
    if stream:
        assert "".join(each.delta for each in events if each.type.endswith(".delta")) == text
    return Heard(text, answer.usage.input_tokens)


async def _messages(client, messages, stream):
    asked = {"model": "m", "messages": messages, "max_tokens": 100}
    if stream:
        async with client.messages.stream(**asked) as events:
            answer = await events.get_final_message()
    else:
        answer = await client.messages.create(**asked)
    block = answer.content[0]
    text = block.text if block.type == "text" else json.dumps(block.input)
    return Heard(text, answer.usage.input_tokens)


_APIS = {"chat": _chat, "responses": _responses, "messages": _messages}
