"""The faults that change how an answer is written."""

import json
import re
from contextlib import suppress
from typing import Any

from rollout_evals.chaos.proxy.model_answer import ModelAnswer

_FENCED = re.compile(r"\s*```\w*\s(.*)```\s*", re.DOTALL)


def malformed(answer: ModelAnswer) -> bytes:
    """Breaks what the agent will parse: the tools' arguments, or JSON text, or else the body."""
    parsed = [each for each in answer.passages() if _json_in(each.text) is not None]
    chosen = [each for each in parsed if each.is_arguments] or parsed
    # Unstreamed, Anthropic's arguments are part of the body.
    if not chosen or _has_inline_arguments(answer):
        return answer.to_bytes(_broken)
    for passage in chosen:
        passage.replace(_broken(passage.text))
    return answer.to_bytes()


def reformatted(answer: ModelAnswer) -> bytes:
    """The same meaning, in another order and layout."""
    for passage in answer.passages():
        if (value := _json_in(passage.text)) is not None:
            text = json.dumps(_reversed(value), indent=1, ensure_ascii=False)
            passage.replace(text if passage.is_arguments else f"```json\n{text}\n```")
    # Not in messages, which agents send back: the provider would refuse the field.
    for envelope in answer.envelopes():
        envelope["drill_extension"] = {"version": 2}
    answer.documents = _reversed(answer.documents)
    return answer.to_bytes()


def _json_in(text: str) -> Any:
    """An object or an array, fenced or not. Otherwise None."""
    fenced = _FENCED.fullmatch(text)
    with suppress(ValueError):
        if isinstance(value := json.loads(fenced[1] if fenced else text), dict | list):
            return value
    return None


def _broken(text: str) -> str:
    """Merely cut short, it would be accepted by the lenient parsers that clients use on streams."""
    return re.sub(r"[{\[]", r"\g<0>,:", text, count=1)


def _has_inline_arguments(answer: ModelAnswer) -> bool:
    return any(block.get("type") == "tool_use" for block in answer.documents[0].get("content", ()))


def _reversed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _reversed(value[key]) for key in reversed(value)}
    return [_reversed(each) for each in value] if isinstance(value, list) else value
