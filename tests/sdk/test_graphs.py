"""The graph assertions, against LangGraph itself. Every node fails the test if it is run."""

import functools
import operator
import random
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send
from pydantic import BaseModel

from agentrollout.graphs import (
    assert_all_reachable,
    assert_has_nodes,
    assert_no_dead_ends,
    assert_reaches,
    assert_retry_limit,
    assert_routes,
)


class State(TypedDict, total=False):
    valid: bool
    tries: int
    notes: Annotated[list, operator.add]
    remaining: RemainingSteps


class Model(BaseModel):
    valid: bool
    tries: int = 0


@dataclass
class Plain:
    valid: bool
    tries: int = 0


def never(_):
    pytest.fail("A node ran.")


def fails(message):
    return pytest.raises(AssertionError, match=message)


def graph_of(edges, schema=State, **nodes):
    """`a>b` is an edge and `a+b>c` a join. `S` and `E` are START and END."""
    builder = StateGraph(schema)
    pairs = [edge.replace("S", START).replace("E", END).split(">") for edge in edges.split()]
    names = {name for starts, end in pairs for name in (*starts.split("+"), end)}
    for name in sorted((names | nodes.keys()) - {START, END}):
        node = nodes.get(name, never)
        builder.add_node(name, **node if isinstance(node, dict) else {"action": node})
    for starts, end in pairs:
        builder.add_edge(starts.split("+") if "+" in starts else starts, end)
    return builder


def routed(router, path_map=None, schema=State, **nodes):
    builder = graph_of("S>draft draft>check send>E escalate>E", schema, **nodes)
    return builder.add_conditional_edges("check", router, path_map)


def decide(state) -> Literal["send", "draft", "escalate"]:
    return "send" if state["valid"] else "draft" if state["tries"] < 3 else "escalate"


async def decide_async(state) -> Literal["send", "draft", "escalate"]:
    return decide(state)


def by_attribute(state) -> Literal["send", "draft", "escalate"]:
    return decide(vars(state))


RETRY = {"counter": "tries", "retry": "draft", "then": "escalate"}
WORDS = {"SEND": "send", "DRAFT": "draft", "ESCALATE": "escalate"}


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("router", "path_map", "schema"),
    [
        (decide, None, State),
        (decide_async, None, State),
        (lambda state: decide(state).upper(), WORDS, State),
        (lambda state: [decide(state)], list(WORDS.values()), dict),
        (by_attribute, None, Model),
        (by_attribute, None, Plain),
    ],
)
async def test_a_sound_graph_passes_them_all(router, path_map, schema, is_compiled):
    builder = routed(router, path_map, schema)
    graph = builder.compile() if is_compiled else builder
    assert_has_nodes(graph, "draft", "check")
    assert_reaches(graph, "draft", "draft")
    assert_reaches(graph, START, END)
    assert_all_reachable(graph)
    assert_no_dead_ends(graph)
    assert_routes(graph, START, {}, to="draft")
    assert_routes(graph, "check", {"valid": True}, to="send")
    assert_retry_limit(graph, "check", schema(valid=False), limit=3, **RETRY)
    assert builder.compiled == is_compiled


def test_a_missing_node_is_named_wherever_it_is_used():
    graph, message = routed(decide), "no node 'sned'. It has 'check', 'draft', 'escalate', 'send'"
    with fails(message):
        assert_has_nodes(graph, "draft", "sned")
    with fails(message):
        assert_reaches(graph, "draft", "sned")
    with fails(message):
        assert_routes(graph, "check", {"valid": True}, to="sned")


def test_an_unreachable_node_is_named():
    graph = graph_of("S>a a>b b>E lost>b")
    with fails(r"from START to 'lost'\.$"):
        assert_all_reachable(graph)
    with fails("from 'a' to 'a'. It leads to END, 'b'"):
        assert_reaches(graph, "a", "a")


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("S>a a>E a>b", "END from 'b'. No edge leaves 'b'"),
        ("S>a a>E a>b b>c c>b", r"END from 'b', 'c'\.$"),
        ("S>a a+lost>c c>E", "END from 'a', 'lost'.\n'c' waits for 'lost'"),
    ],
)
def test_a_dead_end_is_named(edges, message):
    with fails(message):
        assert_no_dead_ends(graph_of(edges).compile())


def test_a_join_needs_all_of_its_nodes():
    graph = graph_of("S>a S>b a+b>c c>E")
    assert_reaches(graph, "a", END)
    assert_no_dead_ends(graph)
    assert_routes(graph, START, {}, to=["a", "b"])
    assert_routes(graph, "a", {}, to="c")
    with fails("'c' waits for 'b', to which nothing leads"):
        assert_reaches(graph_of("S>a a+b>c c>E"), "a", "c")


@pytest.mark.parametrize("seed", range(20))
def test_what_is_reachable_is_what_langgraph_runs(seed):
    chance, names, ran = random.Random(seed), "abcdef", set()
    edges = ["S>a"]
    for at, name in enumerate(names[1:], 1):
        starts = chance.sample(names[:at], min(at, chance.choice([0, 1, 1, 1, 2, 2])))
        edges += [f"{'+'.join(starts)}>{name}"] if starts else []
    nodes = {name: lambda _, name=name: ran.add(name) for name in names}
    graph = graph_of(" ".join(edges), **nodes).compile()
    graph.invoke({"tries": 0})
    for name in ran:
        assert_reaches(graph, START, name)
    for name in set(names) - ran:
        with fails("No declared path"):
            assert_reaches(graph, START, name)


def test_a_router_without_a_path_map_is_not_guessed_but_can_be_asked():
    graph = routed(lambda state: decide(state)).compile()
    for check in (assert_all_reachable, assert_no_dead_ends):
        with fails("after 'check' cannot be known without running it. Give .* a path map"):
            check(graph)
    assert_routes(graph, "check", {"valid": True}, to="send")


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        (2, r"^With tries at 2, 'check' goes to 'draft', and not to 'escalate'\.$"),
        (4, r"^With tries at 3, 'check' goes to 'escalate', and not to 'draft'\.$"),
    ],
)
def test_a_retry_limit_that_is_off_by_one_fails(limit, message):
    with fails(message):
        assert_retry_limit(routed(decide), "check", {"valid": False}, limit=limit, **RETRY)


def test_a_count_may_be_anywhere_in_the_state():
    graph = routed(lambda state: "draft" if len(state["notes"]) < 2 else END)
    assert_retry_limit(
        graph, "check", lambda count: {"notes": [""] * count}, limit=2, retry="draft", then=END
    )
    assert_routes(graph, "check", {}, to="draft")


def ask_a_model(_):
    try:
        return FakeListChatModel(responses=["send"]).invoke("Where to?").content
    except RuntimeError:
        return "send"


@pytest.mark.parametrize(
    ("graph", "state", "message"),
    [
        (routed(decide), {"valid": False, "tries": 0}, "goes to 'draft', and not to 'send'"),
        (routed(lambda _: ["send", "draft"]), {}, "goes to 'draft', 'send', and not"),
        (routed(lambda _: []), {}, "goes to no node"),
        (routed(lambda _: "sned"), {}, "returned 'sned', which is no node"),
        (routed(lambda _: None), {}, "returned None, which is no node"),
        (routed(lambda _: Send(END, {})), {}, "which is no node"),
        (routed(lambda _: "send", WORDS), {}, r"'send', which is not in its path map: \['SEND'"),
        (routed(decide), {}, r"decide after 'check' raised KeyError\('valid'\)"),
        (routed(decide), {"valid": True, "trys": 1}, "has no field 'trys'"),
        (routed(by_attribute, schema=Model), {"tries": 1}, "not a valid Model"),
        (routed(ask_a_model), {}, "calls a model"),
        (routed(decide, {"send": "sned"}), {}, "LangGraph refuses .* unknown target 'sned'"),
    ],
)
def test_a_wrong_route_says_what_was_found(graph, state, message):
    with fails(message):
        assert_routes(graph, "check", state, to="send")


def test_sends_go_to_their_nodes():
    graph = routed(lambda state: [Send("send", note) for note in state["notes"]], WORDS)
    assert_routes(graph, "check", {"notes": [1, 2]}, to="send")


def test_a_router_gets_config_context_store_and_managed_values():
    def router(state, config: RunnableConfig, runtime: Runtime):
        stored = runtime.store.get(("limits",), "tries").value["n"]
        found = (state["remaining"], config["configurable"]["n"], runtime.context.tries, stored)
        return "send" if found == (1, 2, 3, 4) else END

    store = InMemoryStore()
    store.put(("limits",), "tries", {"n": 4})
    builder = StateGraph(State, Plain).add_node("send", never).add_conditional_edges(START, router)
    run = {"config": {"configurable": {"n": 2}}, "context": {"valid": True, "tries": 3}}
    assert_routes(builder, START, {"remaining": 1}, to="send", store=store, **run)
    assert_routes(builder.compile(store=store), START, {"remaining": 1}, to="send", **run)


def test_a_router_sees_only_the_fields_of_its_schema():
    class Narrow(TypedDict):
        tries: int

    def router(state: Narrow):
        return "send" if "valid" in state else END

    assert_routes(routed(router), "check", {"valid": True, "tries": 1}, to=END)
    graph = routed(decide, check={"action": never, "input_schema": Narrow})
    with fails("sees 'valid' only if the node returns it"):
        assert_routes(graph, "check", {"valid": True}, to="send")


def hinted(_) -> Command[Literal["b", "__end__"]]:
    pytest.fail("A node ran.")


def vague(_) -> Command:
    pytest.fail("A node ran.")


def jump(_):
    return Command(goto="b")


def hand_over(_):
    return Command(goto="b", graph=Command.PARENT)


def transfer():
    """Hand over to b."""
    return Command(goto="b")


class Jumper:
    async def __call__(self, _):
        return Command(goto="b")


@pytest.mark.parametrize("node", [hinted, {"action": jump, "destinations": {"b": "a label"}}])
def test_declared_commands_are_edges_but_their_choice_is_not_known(node):
    graph = graph_of("S>a b>E", a=node)
    assert_all_reachable(graph)
    assert_no_dead_ends(graph)
    with fails("'a' may pick its successor with a Command"):
        assert_routes(graph, "a", {}, to="b")


@pytest.mark.parametrize(
    "node",
    [vague, jump, lambda s: jump(s), functools.partial(jump), Jumper(), ToolNode([transfer])],
)
def test_an_undeclared_command_never_passes_in_silence(node):
    graph = graph_of("S>a a>c c>E b>E", a=node)
    with fails("'a' may return a Command.* Pass destinations="):
        assert_all_reachable(graph)
    with fails("cannot be known without running it"):
        assert_routes(graph, "a", {}, to="c")


def test_the_usual_tool_loop_passes():
    graph = graph_of("S>model tools>model", MessagesState, tools=ToolNode([]))
    graph.add_conditional_edges("model", tools_condition)
    assert_no_dead_ends(graph)
    assert_routes(graph, "tools", {}, to="model")
    assert_routes(graph, "model", {"messages": [AIMessage("Done.")]}, to=END)


def test_subgraphs_are_opened():
    graph = graph_of("S>inner inner>b b>E", inner=routed(decide).compile().with_retry())
    assert_has_nodes(graph, "inner", "inner:check")
    assert_reaches(graph, "inner:draft", "b")
    assert_no_dead_ends(graph)
    assert_routes(graph, "inner", {}, to="b")
    assert_routes(graph, "inner:check", {"valid": True}, to="inner:send")
    assert_retry_limit(graph, "inner:check", {"valid": False}, limit=3, **RETRY)
    broken = graph_of("S>inner inner>E", inner=graph_of("S>a a>E a>stuck lost>a").compile())
    with fails("END from 'inner:stuck'"):
        assert_no_dead_ends(broken)
    with fails("START to 'inner:lost'"):
        assert_all_reachable(broken)


def test_a_subgraph_hands_over_to_the_destinations_of_its_node():
    inner = graph_of("S>a", a=hand_over).compile()
    graph = graph_of("S>inner b>E", inner={"action": inner, "destinations": ("b",)})
    assert_reaches(graph, "inner:a", "b")
    assert_no_dead_ends(graph)
    undeclared = graph_of("S>inner inner>E b>E", inner=inner)
    with fails("'inner:a' may return a Command.* add_node for 'inner'"):
        assert_all_reachable(undeclared)
    with fails("cannot be known without running it"):
        assert_routes(undeclared, "inner", {}, to=END)


def test_an_error_handler_reaches_nodes_but_is_no_way_to_the_end():
    graph = graph_of("S>a b>E", a={"action": never, "error_handler": hinted})
    assert_all_reachable(graph)
    with fails(r"END from 'a'\. No edge leaves 'a'"):
        assert_no_dead_ends(graph)
    with fails("Where the error handler .* cannot be known"):
        assert_all_reachable(graph_of("S>a b>E", a={"action": never, "error_handler": jump}))


def test_a_node_that_was_added_after_compiling_is_not_taken_for_part_of_the_graph():
    graph = graph_of("S>a a>E").compile()
    graph.builder.add_node("late", never)
    with fails("compiled before 'late' was added"):
        assert_has_nodes(graph, "late")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph": routed}, "Pass a StateGraph, compiled or not, and not a function"),
        ({"limit": 0}, "at least 1"),
        ({"then": "draft"}, "are the same"),
        ({"counter": None}, "Pass a state and counter="),
        ({"state": []}, "not a list"),
        ({"contxt": 1}, "'contxt' is not an option"),
    ],
)
def test_a_wrong_use_is_named(change, message):
    usual = {"graph": routed(decide), "node": "check", "state": {"valid": False}, "limit": 3}
    with pytest.raises((TypeError, ValueError), match=message):
        assert_retry_limit(**usual | RETRY | change)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_prebuilt_agent_with_a_structured_answer_has_no_dead_end():
    graph = create_react_agent(lambda *_: None, [], response_format={"title": "Answer"})
    assert_no_dead_ends(graph)
