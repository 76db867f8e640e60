"""The script behind OpenAI's and Anthropic's HTTP APIs, for any client and at any address."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rollout_evals.smoke.models.script import MODEL, Call, script, shape_of

Json = dict[str, Any]

_EMBEDDING_SIZE = 1536


class Answer(NamedTuple):
    content_type: str
    body: str


class Usage(NamedTuple):
    input_tokens: int = 1
    output_tokens: int = 1


def model_request(path: str, body: bytes) -> Callable[[], Answer] | None:
    """What answers it, if it is one."""
    try:
        request = json.loads(body)
    except ValueError:
        return None
    if isinstance(request, dict) and "model" in request:
        for ending in _APIS:
            if path.partition("?")[0].endswith(ending):
                return lambda: written(ending, _reply(request), Usage(), request.get("stream"))
    return None


def written(api: str, reply: str | Call, usage: Usage, stream: bool | None) -> Answer:
    """`api` is the end of its path."""
    whole, events = _APIS[api](reply, usage)
    if stream:
        return Answer("text/event-stream", "".join(_server_sent(events)))
    return Answer("application/json", json.dumps(whole))


def embeddings(path: str, body: bytes) -> Answer | None:
    if not path.partition("?")[0].endswith("/embeddings"):
        return None
    request = json.loads(body)
    texts = request["input"] if isinstance(request["input"], list) else [request["input"]]
    vector = [0.5] * request.get("dimensions", _EMBEDDING_SIZE)
    data = [{"object": "embedding", "index": n, "embedding": vector} for n in range(len(texts))]
    usage = {"prompt_tokens": 1, "total_tokens": 1}
    return Answer("application/json", json.dumps({"data": data, "model": MODEL, "usage": usage}))


def _reply(request: Json) -> str | Call:
    holder = request.get("text") or request.get("output_config") or {}
    form = request.get("response_format") or request.get("output_format") or holder.get("format")
    messages = request.get("messages") or request.get("input")
    tools, choice = request.get("tools") or (), request.get("tool_choice")
    return script.reply(messages, tools, choice, shape_of(form))


def _server_sent(events: list[Json]) -> Iterator[str]:
    for event in events:
        yield f"event: {event['type']}\n" if "type" in event else ""
        yield f"data: {json.dumps(event)}\n\n"
    if "type" not in events[0]:
        yield "data: [DONE]\n\n"


def _chat(reply: str | Call, used: Usage) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": reply}
    delta, finish = message, "stop"
    if isinstance(reply, Call):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        call = {"id": reply.id, "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
        delta, finish = message | {"tool_calls": [call | {"index": 0}]}, "tool_calls"
    usage = {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens}
    usage["total_tokens"] = sum(used)

    def envelope(kind: str, **choice: Any) -> Json:
        head = {"id": "smoke", "object": kind, "created": 0, "model": MODEL, "usage": usage}
        return head | {"choices": [{"index": 0, **choice}]}

    return envelope("chat.completion", message=message, finish_reason=finish), [
        envelope("chat.completion.chunk", delta=delta, finish_reason=None),
        envelope("chat.completion.chunk", delta={}, finish_reason=finish),
    ]


def _responses(reply: str | Call, used: Usage) -> tuple[Json, list[Json]]:
    item: Json = {"id": "smoke", "status": "completed"}
    place = {"item_id": "smoke", "output_index": 0, "content_index": 0}
    deltas: list[Json]
    if isinstance(reply, Call):
        arguments = json.dumps(reply.arguments)
        item |= {"type": "function_call", "call_id": reply.id, "name": reply.name}
        empty, item = item | {"arguments": ""}, item | {"arguments": arguments}
        deltas = [{"type": "response.function_call_arguments.delta", "delta": arguments}]
    else:
        part = {"type": "output_text", "text": "", "annotations": []}
        item |= {"type": "message", "role": "assistant"}
        empty, item = item | {"content": []}, item | {"content": [part | {"text": reply}]}
        deltas = [
            {"type": "response.content_part.added", "part": part},
            {"type": "response.output_text.delta", "delta": reply, "logprobs": []},
        ]
    usage = used._asdict() | {
        "total_tokens": sum(used),
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {"id": "smoke", "object": "response", "created_at": 0, "model": MODEL}
    whole |= {"status": "completed", "output": [item], "usage": usage}
    events: list[Json] = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "item": empty},
        *deltas,
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [place | event | {"sequence_number": n} for n, event in enumerate(events)]


def _messages(reply: str | Call, used: Usage) -> tuple[Json, list[Json]]:
    usage = used._asdict()
    empty: Json
    if isinstance(reply, Call):
        empty = {"type": "tool_use", "id": reply.id, "name": reply.name, "input": {}}
        block, stop = empty | {"input": reply.arguments}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        empty = {"type": "text", "text": ""}
        block, stop = empty | {"text": reply}, "end_turn"
        delta = {"type": "text_delta", "text": reply}
    head = {"id": "smoke", "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
    return head | {"content": [block], "stop_reason": stop}, [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


_APIS = {"/chat/completions": _chat, "/responses": _responses, "/messages": _messages}
