"""An agent's tools, and how to call one that the model was never offered."""

import asyncio
import contextlib
import functools
import gc
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter

from agentrollout.declarations import DeclaredTool, declaration_of
from rollout_evals.smoke.models.script import Shown, as_text, script
from rollout_evals.smoke.samples import sample, sample_in_full, sample_named


class Given(NamedTuple):
    arguments: Mapping[str, Any]
    """The agent's own `SMOKE_ARGUMENTS` for the tool."""
    in_full: bool
    """Whether the optional parameters get values too."""

    def fitting(self, schema: Mapping[str, Any]) -> Any:
        return (sample_in_full if self.in_full else sample)(schema) | dict(self.arguments)


DirectCall = Callable[[Given], Awaitable[Shown]]

_tool_nodes: list[Any] = []


def watch_tool_nodes(tool_node: Any) -> None:
    """As they are made, since a node keeps only the last tool of a name."""
    create = tool_node.ToolNode.__init__

    @functools.wraps(create)
    def init(self: Any, tools: Iterable[Any], **options: Any) -> None:
        tools = list(tools)
        create(self, tools, **options)
        script.note_duplicates(getattr(tool, "name", None) or tool.__name__ for tool in tools)
        _tool_nodes.append(self)

    tool_node.ToolNode.__init__ = init


def graph_tools(runner: object) -> dict[str, DirectCall]:
    return {
        name: functools.partial(_call_through, runner, node, name)
        for node in _tool_nodes
        for name in node.tools_by_name
    }


def langchain_tools(runner: object) -> dict[str, DirectCall]:
    """All that there are, since nothing declares those that a node calls by itself."""
    from langchain_core.tools import BaseTool

    async def call(tool: BaseTool, given: Given) -> Shown:
        from langgraph.prebuilt import ToolNode

        return await _call_through(runner, ToolNode([tool]), tool.name, given)

    found = (each for each in gc.get_objects() if BaseTool in type(each).__mro__)
    return {tool.name: functools.partial(call, tool) for tool in found}


async def _call_through(runner: object, node: Any, name: str, given: Given) -> Shown:
    from langchain_core.messages import AIMessage
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from langgraph.store.memory import InMemoryStore
    from langgraph.types import Command

    schema = convert_to_openai_tool(node.tools_by_name[name])["function"]["parameters"]
    call = AIMessage("", tool_calls=[{"name": name, "args": given.fitting(schema), "id": "direct"}])
    # A node needs the runtime that only a graph gives it.
    graph: Any = StateGraph(dict)
    graph = graph.add_node("tools", node).set_entry_point("tools")
    run = functools.partial(
        graph.compile(InMemorySaver(), store=InMemoryStore()).ainvoke,
        config={"configurable": getattr(runner, "configurable", {}) | {"thread_id": "direct"}},
        context=getattr(runner, "context", None),
    )
    state = await run({node._messages_key: [call]})
    if "__interrupt__" in state:  # It asks a person first.
        state = await run(Command(resume="yes"))
    result = state[node._messages_key][-1]
    if result.type != "tool":
        raise RuntimeError("it paused for a person a second time")
    return Shown(as_text(result.content), result.status == "error")


def sdk_tools(imported: list[DeclaredTool], built: list[DeclaredTool]) -> dict[str, DirectCall]:
    def source(tool: DeclaredTool) -> object:
        return tool.name, getattr(inspect.unwrap(tool.function), "__code__", tool)

    # A module may have called its own builder already.
    again = set(map(source, built))
    tools = [tool for tool in imported if source(tool) not in again] + built
    script.note_duplicates(tool.name for tool in tools)
    return {tool.name: functools.partial(_call, tool) for tool in tools}


async def _call(tool: DeclaredTool, given: Given) -> Shown:
    signature = inspect.signature(tool.function)
    with contextlib.suppress(NameError):  # A type that is imported only for checking.
        signature = inspect.signature(tool.function, eval_str=True)
    bound = signature.bind_partial()
    for name, parameter in signature.parameters.items():
        is_rest = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name == "self":
            bound.arguments[name] = _owner_of(tool)
        elif name in given.arguments:
            bound.arguments[name] = given.arguments[name]
        elif (given.in_full or parameter.default is parameter.empty) and not is_rest:
            bound.arguments[name] = _argument(parameter)
    result = await asyncio.to_thread(tool.function, *bound.args, **bound.kwargs)
    if inspect.isawaitable(result):
        result = await result
    elif inspect.isgenerator(steps := result):
        result = await asyncio.to_thread(lambda: list(steps))
    elif inspect.isasyncgen(result):
        result = [each async for each in result]
    return Shown(as_text(result))


def _argument(parameter: inspect.Parameter) -> Any:
    name, annotation = parameter.name, parameter.annotation
    try:
        adapter = TypeAdapter(Any if annotation is parameter.empty else annotation)
        schema = adapter.json_schema()
    except PydanticUserError:
        raise TypeError(f"no value can be made for its parameter {name}") from None
    return adapter.validate_python(sample_named(name, schema))


def _owner_of(tool: DeclaredTool) -> object:
    """The instance that the agent made, since only it knows how to make one."""
    objects = gc.get_objects()
    owners = {
        kind
        for kind in set(map(type, objects))
        for base in kind.__mro__
        for member in vars(base).values()
        if inspect.isfunction(member) and declaration_of(member) is tool
    }
    for each in objects:
        if type(each) in owners:
            return each
    raise TypeError("it is a method of a class of which the agent keeps no instance")
