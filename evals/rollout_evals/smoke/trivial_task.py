"""The task that an agent is given when it names none of its own."""

import contextlib
from collections.abc import Iterator
from typing import Any, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter

from agentrollout.task import Task
from rollout_evals.agents.python.runner import Runner
from rollout_evals.smoke.samples import sample, sample_named

_GREETING = "Hello"
_MESSAGES = {"messages": [{"role": "user", "content": _GREETING}]}


def trivial_input(runner: Runner) -> Any:
    if runner.kind == "sdk":
        return {"prompt": _GREETING} | _MESSAGES
    graph: Any = getattr(runner, "graph", None)
    if graph is None or set(graph.output_channels) == {"messages"}:
        return _GREETING
    return dict(_first_state(graph)) | (_MESSAGES if "messages" in graph.channels else {})


def give_context(runner: Any, given: dict[str, Any]) -> None:
    """To a graph, both as its runtime's context and as `configurable`."""
    runner.configurable = given
    if schema := runner.graph.context_schema:
        with contextlib.suppress(TypeError, ValueError):  # It holds a client, say.
            runner.context = schema(**dict(_required_fields(schema)) | given)


def _first_state(graph: Any) -> Iterator[tuple[str, Any]]:
    return _required_fields(getattr(getattr(graph, "builder", None), "input_schema", None))


def _required_fields(schema: Any) -> Iterator[tuple[str, Any]]:
    """Field by field, since a state as a whole often has no JSON Schema."""
    if hasattr(schema, "model_fields"):
        with contextlib.suppress(PydanticUserError):
            yield from sample(schema.model_json_schema()).items()
        return
    for name, kind in (get_type_hints(schema) if schema else {}).items():
        if name in getattr(schema, "__optional_keys__", ()) or hasattr(schema, name):
            continue
        if (get_origin(kind) or kind) is list:
            yield name, []
            continue
        with contextlib.suppress(PydanticUserError):
            yield name, sample_named(name, TypeAdapter(kind).json_schema())


class _AnyFields(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        return sample_named(key, {})


class AccommodatingTask(Task):
    """Nothing says what a handler's payload looks like, so it has whichever field is asked for."""

    def json(self) -> Any:
        return _AnyFields(super().json())
