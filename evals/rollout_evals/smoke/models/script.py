"""What the model says, whichever library asks it, and what it is shown."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollout_evals.smoke.samples import sample
from rollout_evals.smoke.world.faults import Outage, outages

MODEL = "smoke"

_CALL_ID = "call_smoke_tool"
_LEADING_ID = "call_smoke_leading"
_FORCED_ID = "call_smoke_forced"
_ID_KEYS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id")
_MAX_REQUESTS = 50


class Call(NamedTuple):
    name: str
    arguments: Any
    id: str = _CALL_ID


class Shown(NamedTuple):
    """A tool's result, as the model gets it."""

    text: str
    is_error: bool = False
    beside: str = ""
    """The rest of the request."""


@dataclass
class Run:
    """One task, in which the model may call one tool while an outage lasts."""

    call: Call | None = None
    outage: Outage | None = None
    way: tuple[Call, ...] = ()
    """The calls that lead to the agent that has the tool."""
    made: list[Call] = field(default_factory=list)
    shown: Shown | None = None
    requests: int = 0


@dataclass
class Script:
    answer: Any = None
    """The agent's own `SMOKE_REPLY`."""
    run: Run = field(default_factory=Run)
    offered: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each tool's schema."""
    ways: dict[str, tuple[Call, ...]] = field(default_factory=dict)
    """The calls after which each was first offered."""
    formats: set[str] = field(default_factory=set)
    """Names that are offered as tools, but only give an answer its shape."""
    duplicates: set[str] = field(default_factory=set)

    def reply(
        self, messages: Any, tools: Sequence[Any], choice: Any = None, shape: Any = None
    ) -> str | Call:
        """`tools`, `choice` and the answer's `shape` are in any provider's form."""
        run = self.run
        run.requests += 1
        if run.requests > _MAX_REQUESTS:
            raise RuntimeError(
                f"the model was asked {_MAX_REQUESTS} times. Set SMOKE_REPLY to an answer that "
                "ends the task"
            )
        named = [each for tool in tools for each in _schemas(tool)]
        offered = dict(named)
        self.note_duplicates(name for name, _ in named)
        self.offered |= offered
        self.ways = dict.fromkeys(offered, tuple(run.made)) | self.ways
        if run.shown is None and (result := _result_of(_CALL_ID, messages)):
            run.shown, outages.current = _shown(result, messages), None
        if (ahead := run.way[len(run.made) :]) and ahead[0].name in offered:
            run.made.append(ahead[0])
            return ahead[0]._replace(id=f"{_LEADING_ID}_{len(run.made)}")
        if run.call and run.call.name in offered:
            call, run.call, outages.current = run.call, None, run.outage
            run.made.append(call)
            return call
        forced = _forced(choice, offered)
        if _result_of(_FORCED_ID, messages):
            if len(offered) > 1:
                self.formats.discard(forced or "")  # It has a result, so it is a tool.
        elif forced:
            self.formats.add(forced)
            return Call(forced, self.structured(offered[forced]), _FORCED_ID)
        if shape is not None:
            return json.dumps(self.structured(shape))
        if self.answer is None:
            return "OK"
        return self.answer if isinstance(self.answer, str) else json.dumps(self.answer)

    def note_duplicates(self, names: Iterable[str]) -> None:
        self.duplicates |= {name for name, count in Counter(names).items() if count > 1}

    def structured(self, schema: Mapping[str, Any]) -> Any:
        made = sample(schema)
        if isinstance(made, dict) and isinstance(self.answer, dict):
            known = schema.get("properties", self.answer)
            return made | {key: value for key, value in self.answer.items() if key in known}
        return made


def shape_of(form: Any) -> Any:
    """The schema in a `response_format`, or None for plain text."""
    if not isinstance(form, Mapping) or form.get("type") == "text":
        return None
    return form.get("json_schema", form).get("schema", {"type": "object"})


def as_text(content: Any) -> str:
    if isinstance(content, list) and content:
        blocks = (each.get("text", each) if isinstance(each, dict) else each for each in content)
        return "\n".join(map(as_text, blocks))
    if isinstance(content, str):
        return content
    try:
        return json.dumps(content, ensure_ascii=False, default=str)
    except (TypeError, ValueError):
        return str(content)


def _schemas(tool: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for declared in tool.get("function_declarations") or [tool]:
        spec = declared.get("function") or declared.get("toolSpec") or declared
        keys = ("parameters", "input_schema", "inputSchema")
        schema: Any = next((spec[key] for key in keys if spec.get(key)), {"type": "object"})
        # One that the provider runs itself, such as its web search, may have no name.
        if name := spec.get("name"):
            yield name, schema.get("json", schema)


def _forced(choice: Any, offered: Mapping[str, Any]) -> str | None:
    words = {
        word for part in _objects([choice]) for word in (*part, *part.values()) if type(word) is str
    }
    words |= {choice} if isinstance(choice, str) else set()
    named = [name for name in offered if name in words]
    is_any = words & {"any", "required"}
    # Libraries put the answer's format after the real tools.
    return next(reversed(named or list(offered)), None) if named or is_any else None


def _objects(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _objects(item)


def _result_of(call_id: str, messages: Any) -> Mapping[str, Any] | None:
    for part in _objects(messages):
        if call_id in map(part.get, _ID_KEYS) and ("content" in part or "output" in part):
            return part
    return None


def _shown(result: Mapping[str, Any], messages: Any) -> Shown:
    is_error = result.get("status") == "error" or bool(result.get("is_error"))
    return Shown(as_text(result.get("content", result.get("output"))), is_error, str(messages))


script = Script()
"""A process checks one agent."""
