"""A model's answer in any of the APIs, whole or streamed, opened so that it can be edited."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rollout_evals.chaos.proxy.model_apis import Json

_EVENT = re.compile(rb"(?m)(?<=^data:) ?(\{[^\r\n]*)")

Piece = tuple[Hashable, bool, Json, str]
"""Which passage it is of, whether that is a tool's arguments, and where it stands."""


@dataclass
class Passage:
    """The model's text, or a tool's arguments. A stream holds it in pieces."""

    is_arguments: bool = False
    pieces: list[tuple[Json, str]] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(holder[key] for holder, key in self.pieces)

    def replace(self, text: str) -> None:
        """The pieces keep their lengths, but for the last."""
        start = 0
        for number, (holder, key) in enumerate(self.pieces, 1):
            end = len(text) if number == len(self.pieces) else start + len(holder[key])
            holder[key], start = text[start:end], end


class ModelAnswer:
    def __init__(self, body: bytes) -> None:
        """Raises `ValueError` if it is no answer."""
        is_whole = body.lstrip().startswith(b"{")
        parts = [b"", body, b""] if is_whole else _EVENT.split(body)
        self._around, self._indent = parts[::2], b"" if is_whole else b" "
        self.documents: list[Json] = [json.loads(part) for part in parts[1::2]]
        """The body, or each event."""
        if not self.documents or any(each.get("error") for each in self.documents):
            raise ValueError("not an answer")

    def passages(self) -> list[Passage]:
        """Responses streams each several times over, and each time is a passage."""
        found: defaultdict[Hashable, Passage] = defaultdict(Passage)
        for document in self.documents:
            for name, is_arguments, holder, key in _pieces(document):
                if holder.get(key) and isinstance(holder[key], str):
                    found[name].is_arguments = is_arguments
                    found[name].pieces.append((holder, key))
        return list(found.values())

    def envelopes(self) -> list[Json]:
        """What may hold the answer's id and usage."""
        return [
            envelope
            for each in self.documents
            for envelope in (each, each.get("message"), each.get("response"))
            if isinstance(envelope, dict)
        ]

    def to_bytes(self, spoil_first: Callable[[str], str] = str) -> bytes:
        texts = [json.dumps(each) for each in self.documents]
        texts[0] = spoil_first(texts[0])
        after = (
            self._indent + text.encode() + gap
            for text, gap in zip(texts, self._around[1:], strict=True)
        )
        return self._around[0] + b"".join(after)


def _pieces(document: Json) -> Iterator[Piece]:
    match document:
        case {"choices": list(choices)}:
            for choice in choices:
                message = choice.get("message") or choice.get("delta") or {}
                yield choice.get("index"), False, message, "content"
                for number, call in enumerate(message.get("tool_calls") or ()):
                    name = choice.get("index"), call.get("index", number)
                    yield name, True, call.get("function") or {}, "arguments"
        case {"type": "content_block_delta", "index": index, "delta": dict(delta)}:
            yield index, False, delta, "text"
            yield index, True, delta, "partial_json"
        case {"type": "response.output_text.delta"}:
            place = document.get("output_index"), document.get("content_index")
            yield place, False, document, "delta"
        case {"type": "response.function_call_arguments.delta"}:
            yield document.get("output_index"), True, document, "delta"
        case _:
            yield from _whole_passages(document)


def _whole_passages(part: Any) -> Iterator[Piece]:
    match part:
        case list():
            for each in part:
                yield from _whole_passages(each)
        case {"type": "text" | "output_text" | "response.output_text.done"}:
            yield object(), False, part, "text"
        case {"type": "function_call" | "response.function_call_arguments.done"}:
            yield object(), True, part, "arguments"
        case dict():
            for key in ("response", "output", "item", "content", "part"):
                yield from _whole_passages(part.get(key))
