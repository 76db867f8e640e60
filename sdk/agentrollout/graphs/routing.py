"""Where the edges out of a node go for a given state. Only its routers run."""

import asyncio
import copy
import dataclasses
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.graph import END, START, StateGraph
from langgraph.graph._branch import BranchSpec
from langgraph.store.base import BaseStore
from langgraph.types import Send
from pydantic import BaseModel

from agentrollout.graphs.structure import Place, listed

__tracebackhide__ = True

_WHOLE_STATE = "__root__"  # The one channel of a state that has no fields, such as a list.


class Run(TypedDict, total=False):
    """What a router may take besides the state, as given to `invoke` and `compile`."""

    config: RunnableConfig
    context: Any
    store: BaseStore | None


def successors(place: Place, state: Any, run: Run) -> set[str]:
    """`state` is as the node leaves it. The names are those within the node's own graph."""
    builder, node = place.builder, place.name
    if place.may_jump:
        raise AssertionError(
            f"{node!r} may pick its successor with a Command, so where it goes cannot be known "
            "without running it. Move the choice to a router in add_conditional_edges, or call the "
            "node in a test of its own and look at the Command's goto."
        )
    if _WHOLE_STATE not in builder.channels:
        known = builder.channels.keys() | builder.managed.keys()
        if unknown := fields_of(state).keys() - known:
            raise AssertionError(
                f"The graph's state has no field {listed(unknown)}. It has {listed(known)}."
            )
    found = {end for start, end in builder.edges if start == node}
    found |= {end for starts, end in builder.waiting_edges if node in starts}
    for name, branch in builder.branches.get(node, {}).items():
        router = f"The router {name} after {listed([node])}"
        answer = _call(router, branch, _as_seen(router, place, branch, state), place, run)
        answers = answer if isinstance(answer, list | tuple) else [answer]
        found |= {_destination(router, place, branch, each) for each in answers}
    return found


def fields_of(state: Any) -> dict[str, Any]:
    if isinstance(state, Mapping | BaseModel):
        return dict(state)
    if dataclasses.is_dataclass(state):
        return {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}
    raise TypeError(f"A state is a dict, a model or a dataclass, not a {type(state).__name__}.")


def _as_seen(router: str, place: Place, branch: BranchSpec, state: Any) -> Any:
    """As LangGraph gives it to this router: only its schema's fields, and in that type."""
    builder = place.builder
    spec = builder.nodes.get(place.name)
    schema = branch.input_schema or (spec.input_schema if spec else builder.state_schema)
    names = builder.schemas[schema]
    if _WHOLE_STATE in names:
        return state
    given = fields_of(state)
    # A field with a reducer starts as its type's empty value.
    empty = {name: c.get() for name, c in builder.channels.items() if c.is_available()}
    seen = {name: value for name, value in (copy.deepcopy(empty) | given).items() if name in names}
    if issubclass(schema, BaseModel) or dataclasses.is_dataclass(schema):
        try:
            return schema(**seen)
        except (TypeError, ValueError) as error:
            raise AssertionError(f"The state is not a valid {schema.__name__}: {error}") from None
    if not branch.input_schema and (hidden := given.keys() - seen.keys()):
        raise AssertionError(
            f"{router} sees {listed(hidden)} only if the node returns it, which cannot be known "
            "without running the node. Give the router's first parameter the state's type."
        )
    return seen


class _NoModels(BaseCallbackHandler):
    raise_error = True
    was_called = False

    def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        self.was_called = True
        raise RuntimeError("A graph test runs no model.")

    on_chat_model_start = on_llm_start


def _call(router: str, branch: BranchSpec, state: Any, place: Place, run: Run) -> Any:
    """Inside a graph of one step, so that LangGraph itself supplies config, runtime and store."""
    answers = []

    async def ask(_: Any, config: RunnableConfig) -> None:
        answers.append(await branch.path.ainvoke(state, config))

    probe: Any = StateGraph(dict, place.builder.context_schema)
    probe = probe.add_node("ask", ask).add_edge(START, "ask").compile(store=run.get("store"))
    guard = _NoModels()
    config = merge_configs(run.get("config"), {"callbacks": [guard]})
    # In a thread, because the test may have an event loop of its own.
    with ThreadPoolExecutor(1) as thread:
        asking = probe.ainvoke({}, config, context=run.get("context"))
        error = thread.submit(asyncio.run, asking).exception()
    if guard.was_called:
        raise AssertionError(
            f"{router} calls a model, so where it goes cannot be known without running one. Call "
            "the model in a node, and route on what that leaves in the state."
        )
    if error or not answers:
        raise AssertionError(f"{router} raised {error or 'an interrupt'!r}.") from error
    return answers[0]


def _destination(router: str, place: Place, branch: BranchSpec, answer: Any) -> str:
    if isinstance(answer, Send):
        destination = answer.node
    elif not branch.ends:
        destination = format(answer)  # As LangGraph does, which tells an Enum from its value.
    elif isinstance(answer, Hashable) and answer in branch.ends:
        destination = branch.ends[answer]
    else:
        raise AssertionError(
            f"{router} returned {answer!r}, which is not in its path map: {list(branch.ends)}."
        )
    if destination in place.builder.nodes or (destination == END and not isinstance(answer, Send)):
        return destination
    raise AssertionError(
        f"{router} returned {answer!r}, which is no node. There are {listed(place.builder.nodes)}."
    )
