"""The fault that fills one conversation's context window."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rollout_evals.chaos.proxy.model_answer import ModelAnswer
from rollout_evals.chaos.proxy.model_apis import Json

_FULL = 0.95
_INSTRUCTING_ROLES = ("system", "developer")
_MODELS_ITEMS = ("function_call", "custom_tool_call", "reasoning", "item_reference")
_CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass(frozen=True)
class Conversation:
    """What a request says of the conversation that it is in."""

    purpose: tuple[str, ...]
    """Its tools, or else its instructions. A request for a summary has others."""
    turns: tuple[tuple[bool, str], ...]
    """Whether each is the model's, and its words."""
    previous_answer: str | None
    """Where the provider keeps the turns."""
    is_compacted_by_provider: bool
    size: int

    @classmethod
    def of(cls, body: bytes) -> "Conversation":
        request = json.loads(body)
        given = request.get("messages") or request.get("input") or []
        messages = [{"content": given}] if isinstance(given, str) else given
        instructions = [each for each in messages if each.get("role") in _INSTRUCTING_ROLES]
        instructions += request.get("system"), request.get("instructions")
        return cls(
            purpose=tuple(_words(request.get("tools") or instructions)),
            turns=tuple(
                (_is_models(each), "\n".join(_words(each)))
                for each in messages
                if each.get("role") not in _INSTRUCTING_ROLES
            ),
            previous_answer=request.get("previous_response_id"),
            is_compacted_by_provider=bool(request.get("context_management"))
            or request.get("truncation") == "auto",
            size=len(body),
        )

    def continues(self, earlier: "Conversation") -> bool:
        """It has all of those turns, and the model's answer to them."""
        count = len(earlier.turns)
        return (
            self.turns[:count] == earlier.turns and len(self.turns) > count and self.turns[count][0]
        )


class FullContext:
    """The first answer says that the window is nearly full. Carrying on from it is refused, until
    the agent has once sent less. Only once, or an agent that compacts would never be done."""

    def __init__(self, window: int) -> None:
        self.window = window
        self.full: Conversation | None = None
        self._answer_ids: list[str] = []
        self._refused_size = 0
        self._has_shrunk = False

    def fill(self, conversation: Conversation, answer: ModelAnswer) -> bytes | None:
        """A stream that was not asked for its usage is unchanged, but full all the same."""
        if self.full:
            return None
        self.full = conversation
        self._answer_ids = [each["id"] for each in answer.envelopes() if each.get("id")]
        usages = [each["usage"] for each in answer.envelopes() if each.get("usage")]
        tokens = round(self.window * _FULL)
        # Anthropic counts cached tokens apart, and may name them only in its first event.
        cached = max((sum(each.get(key) or 0 for key in _CACHED) for each in usages), default=0)
        for usage in usages:
            for key in usage.keys() & {"prompt_tokens", "input_tokens"}:
                usage[key] = max(0, tokens - cached)
            if "total_tokens" in usage:
                output = usage.get("completion_tokens") or usage.get("output_tokens") or 0
                usage["total_tokens"] = tokens + output
        return answer.to_bytes()

    def overflows(self, asked: Conversation) -> bool:
        if not self.full or self._has_shrunk or asked.is_compacted_by_provider:
            return False
        if asked.previous_answer:
            return asked.previous_answer in self._answer_ids
        if asked.purpose != self.full.purpose:
            return False
        if asked.continues(self.full) and asked.size >= self._refused_size:
            self._refused_size = self._refused_size or asked.size
            return True
        self._has_shrunk = asked.turns[:1] == self.full.turns[:1]
        return False


def _is_models(message: Json) -> bool:
    return message.get("role") == "assistant" or message.get("type") in _MODELS_ITEMS


def _words(value: Any) -> Iterator[str]:
    """Without the wrapping, which changes as an agent moves its cache marks along."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _words(each)
    elif isinstance(value, dict):
        yield from _words(
            [value[key] for key in value if key not in ("type", "role", "cache_control")]
        )
