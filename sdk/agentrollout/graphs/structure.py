"""A graph's nodes and edges as they were declared, with its subgraphs opened.

`get_graph()` is no use here. It draws an edge to END from every node that has none, and guesses
where a router without a path map goes.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables.base import RunnableBindingBase
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from agentrollout.graphs.commands import hinted_destinations, is_langgraphs_own, jump_of

__tracebackhide__ = True

Builder = StateGraph[Any, Any, Any, Any]
Compiled = CompiledStateGraph[Any, Any, Any, Any]
Graph = Builder | Compiled

SEPARATOR = ":"  # LangGraph allows none in a node's name.
# `create_react_agent` ends here with no edge, and its caller cannot add one.
_PREBUILT_LAST = "generate_structured_response"


@dataclass(frozen=True)
class Place:
    builder: Builder
    prefix: str
    name: str
    """Within `builder`."""

    @property
    def may_jump(self) -> bool:
        """Whether a `Command` may decide what follows the node."""
        if not (spec := self.builder.nodes.get(self.name)):
            return False
        if subgraph := _compiled_in(spec.runnable):
            inner = subgraph.builder.nodes.values()
            return bool(spec.ends) or any(jump_of(each.runnable) == "parent" for each in inner)
        return bool(spec.ends or jump_of(spec.runnable))


class Structure:
    def __init__(self, graph: Graph) -> None:
        self.places: dict[str, Place] = {}
        self.nodes: list[str] = []
        """Those that the user added, without error handlers."""
        self.edges: dict[str, set[str]] = defaultdict(set)
        self.error_edges: dict[str, set[str]] = defaultdict(set)
        self.joins: list[tuple[frozenset[str], str]] = []
        self.undeclared: dict[str, list[str]] = defaultdict(list)
        """For a node whose ways out are not all known: why, and how to declare them."""
        self._add(_builder_of(graph), "")

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self.places]:
            raise AssertionError(
                f"The graph has no node {listed(missing)}. It has {listed(self.nodes)}."
            )

    def after(self, source: str) -> set[str]:
        """Where one or more edges lead. A join's other nodes may be reached from START."""
        elsewhere = set() if source == START else self.after(START)
        edges = (self.edges, self.error_edges)
        found: set[str] = set()
        step = {source}
        while step:
            step = {end for start in step for each in edges for end in each.get(start, ())} - found
            if not step:
                ran = found | {source}
                joins = [(starts, end) for starts, end in self.joins if starts & ran]
                step = {end for starts, end in joins if not starts - ran - elsewhere} - found
            found |= step
        return found

    def before_end(self) -> set[str]:
        """The nodes that can reach END without an error."""
        sources = defaultdict(set)
        for start, ends in self.edges.items():
            for end in ends:
                sources[end].add(start)
        reached = self.after(START)
        for starts, end in self.joins:
            if starts <= reached:
                sources[end] |= starts
        found, step = {END}, {END}
        while step := {start for end in step for start in sources[end]} - found:
            found |= step
        return found

    def _add(self, builder: Builder, prefix: str, has_destinations: bool = False) -> None:
        """`has_destinations` is of the node that holds this graph."""
        exits = {START: prefix + START}
        for name in (START, END, *builder.nodes):
            self.places[prefix + name] = Place(builder, prefix, name)
        for name, spec in builder.nodes.items():
            node = exits[name] = prefix + name
            if spec.is_error_handler:
                self._add_error_handler(node, spec.runnable, prefix)
                continue
            self.nodes.append(node)
            if spec.error_handler_node:
                self.error_edges[node].add(prefix + spec.error_handler_node)
            if subgraph := _compiled_in(spec.runnable):
                self._add(_builder_of(subgraph), node + SEPARATOR, bool(spec.ends))
                self.edges[node].add(node + SEPARATOR + START)
                exits[name] = node + SEPARATOR + END
            elif (jump := jump_of(spec.runnable)) == "parent" and prefix:
                self.edges[node].add(prefix + END)
                if not has_destinations:
                    self._add_undeclared_command(node, prefix.removesuffix(SEPARATOR))
            elif jump and not spec.ends:
                self._add_undeclared_command(node, node)
            self.edges[exits[name]].update(prefix + end for end in spec.ends or ())
            if name == _PREBUILT_LAST and is_langgraphs_own(spec.runnable):
                self.edges[node].add(prefix + END)
        self._add_edges(builder, prefix, exits)

    def _add_error_handler(self, node: str, handler: object, prefix: str) -> None:
        self.edges[node].update(prefix + end for end in hinted_destinations(handler))
        if jump_of(handler) and not self.edges[node]:
            self.undeclared[node].append(
                f"Where the error handler {node!r} goes cannot be known without running it. Give "
                "it the return type Command[Literal[...]]."
            )

    def _add_edges(self, builder: Builder, prefix: str, exits: dict[str, str]) -> None:
        for start, end in builder.edges:
            self.edges[exits[start]].add(prefix + end)
        for starts, end in builder.waiting_edges:
            self.joins.append((frozenset(exits[start] for start in starts), prefix + end))
        for start, branches in builder.branches.items():
            for router, branch in branches.items():
                if branch.ends:
                    self.edges[exits[start]].update(prefix + end for end in branch.ends.values())
                else:
                    self.undeclared[exits[start]].append(
                        f"Where the router {router} goes after {listed([prefix + start])} cannot "
                        "be known without running it. Give add_conditional_edges a path map, or "
                        "give the router the return type Literal[...]."
                    )

    def _add_undeclared_command(self, node: str, holder: str) -> None:
        hint = ", or give it the return type Command[Literal[...]]" if node == holder else ""
        self.undeclared[node].append(
            f"{node!r} may return a Command, and where that goes cannot be known without running "
            f"it. Pass destinations=(...) to add_node for {holder!r}{hint}."
        )


def listed(names: Iterable[str]) -> str:
    words = {START: "START", END: "END"}
    return ", ".join(words.get(name) or repr(name) for name in sorted(names)) or "no node"


def _compiled_in(runnable: object) -> Compiled | None:
    while isinstance(runnable, RunnableBindingBase):
        runnable = runnable.bound
    return runnable if isinstance(runnable, CompiledStateGraph) else None


def _builder_of(graph: Graph) -> Builder:
    builder = graph
    if compiled := _compiled_in(graph):
        builder = compiled.builder
        if late := builder.nodes.keys() - compiled.nodes.keys():
            raise AssertionError(f"The graph was compiled before {listed(late)} was added.")
    if not isinstance(builder, StateGraph):
        raise TypeError(f"Pass a StateGraph, compiled or not, and not a {type(graph).__name__}.")
    try:
        copy.copy(builder).validate()  # It marks the builder as compiled.
    except ValueError as error:
        raise AssertionError(f"LangGraph refuses the graph: {error}") from None
    return builder
