"""The assertions, and what they say when they fail."""

from collections.abc import Collection, Iterable
from typing import Any, Unpack

from langgraph.graph import END, START

from agentrollout.graphs.routing import Run, fields_of, successors
from agentrollout.graphs.structure import Graph, Structure, listed

__tracebackhide__ = True  # pytest shows the test's line, and none of ours.

Destinations = str | Collection[str]


def assert_has_nodes(graph: Graph, name: str, /, *names: str) -> None:
    Structure(graph).require(name, *names)


def assert_reaches(graph: Graph, source: str, target: str) -> None:
    """One or more edges lead from `source` to `target`."""
    structure = Structure(graph)
    structure.require(source, target)
    reached = structure.after(source)
    if target not in reached:
        leads_to = listed(reached & {*structure.nodes, END})
        found = f"No declared path leads from {listed([source])} to {listed([target])}."
        raise _failure(f"{found} It leads to {leads_to}.", structure, reached | {source})


def assert_all_reachable(graph: Graph) -> None:
    """Edges lead from START to every node."""
    structure = Structure(graph)
    reached = structure.after(START)
    if unreached := set(structure.nodes) - reached:
        found = f"No declared path leads from START to {listed(unreached)}."
        raise _failure(found, structure, reached | {START})


def assert_no_dead_ends(graph: Graph) -> None:
    """Edges lead from every node to END. A node with no edge out ends the run without a word, and
    is a dead end."""
    structure = Structure(graph)
    stuck = structure.places.keys() - structure.before_end()
    if dead_ends := stuck.intersection(structure.nodes):
        found = f"No declared path leads to END from {listed(dead_ends)}."
        joined = {start for starts, _ in structure.joins for start in starts}
        has_exit = {*filter(structure.edges.get, stuck), *structure.undeclared, *joined}
        if last := dead_ends - has_exit:
            found += f" No edge leaves {listed(last)}: add one, to END if the run ends there."
        raise _failure(found, structure, stuck)


def assert_routes(
    graph: Graph, node: str, state: Any, *, to: Destinations, **run: Unpack[Run]
) -> None:
    """If `node` leaves `state`, its edges go to `to` and nowhere else."""
    if fault := _wrong_route(graph, node, state, to, run):
        raise AssertionError(f"With this state, {fault}.")


def assert_retry_limit(
    graph: Graph,
    node: str,
    state: Any,
    *,
    counter: str | None = None,
    limit: int,
    retry: Destinations,
    then: Destinations,
    **run: Unpack[Run],
) -> None:
    """`node` goes to `retry` while the count is one short of `limit`, and to `then` at `limit`.

    The count is the field `counter` of `state`. Or else `state` is a function of the count.
    """
    if callable(state) == (counter is not None):
        raise TypeError("Pass a state and counter=, or a function from the count to a state.")
    if limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit}.")
    if _as_set(retry) == _as_set(then):
        raise ValueError("retry and then are the same, so no limit could be seen.")
    faults = []
    for count, to in ((limit - 1, retry), (limit, then)):
        counted = state(count) if counter is None else fields_of(state) | {counter: count}
        if fault := _wrong_route(graph, node, counted, to, run):
            faults.append(f"With {counter or 'the count'} at {count}, {fault}.")
    if faults:
        raise AssertionError(" ".join(faults))


def _wrong_route(graph: Graph, node: str, state: Any, to: Destinations, run: Run) -> str | None:
    if unknown := run.keys() - Run.__optional_keys__:
        raise TypeError(f"{listed(unknown)} is not an option. Use config, context or store.")
    structure = Structure(graph)
    structure.require(node)
    place = structure.places[node]
    expected = _as_set(name.removeprefix(place.prefix) for name in _as_set(to))
    structure.require(*(place.prefix + name for name in expected))
    run = {"store": getattr(graph, "store", None), **run}
    found = _as_set(successors(place, state, run))
    if found == expected:
        return None
    return f"{listed([node])} goes to {listed(found)}, and not to {listed(expected)}"


def _as_set(names: str | Iterable[str]) -> set[str]:
    """Beside another destination END has no effect: the run goes on."""
    named = {names} if isinstance(names, str) else set(names)
    return named - {END} or named


def _failure(found: str, structure: Structure, passed: set[str]) -> AssertionError:
    """Adds what, among the nodes `passed`, may be why."""
    lines = [found]
    reached = structure.after(START)
    for starts, end in sorted(structure.joins, key=lambda join: join[1]):
        if starts & passed and (missing := starts - reached):
            lines.append(f"{listed([end])} waits for {listed(missing)}, to which nothing leads.")
            passed = passed | reached | {START}
    lines += [why for node, whys in structure.undeclared.items() if node in passed for why in whys]
    return AssertionError("\n".join(lines))
