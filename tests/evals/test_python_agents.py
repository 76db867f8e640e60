"""Scenarios on Python agents, with the real libraries and models that follow a script."""

import asyncio
import os
import sys
import textwrap

import pytest

from rollout_evals.agents.interface import AgentUnavailableError
from rollout_evals.agents.python.agent import load_agent
from rollout_evals.agents.python.importing import AgentLoadError
from rollout_evals.suites.model import Scenario

REFUND = """
import agentrollout

@agentrollout.tool(stub="stubbed")
def refund(order: str) -> str:
    "Refund an order."
    raise AssertionError("a real write")
"""
SDK = """
from concurrent.futures import ThreadPoolExecutor

def make():
    heard = []
    def handle(task):
        heard.extend(said["content"] for said in task.json()["messages"])
        assert ThreadPoolExecutor().submit(refund, "from a thread").result() == "stubbed"
        output = {"heard": heard, "refund": refund("A1")}
        return agentrollout.Result(output=output, input_tokens=20, output_tokens=4, model="m1")
    return agentrollout.Worker(handle)
"""
STRANDS = """
import json, strands

class Scripted(strands.models.Model):
    update_config = structured_output = None
    def get_config(self): return {"model_id": "m1"}
    async def stream(self, messages, *args, **kwargs):
        result = messages[-1]["content"][0].get("toolResult")
        yield {"messageStart": {"role": "assistant"}}
        if result:
            heard = [b["text"] for m in messages for b in m["content"] if "text" in b]
            delta = {"text": json.dumps({"heard": heard, "refund": result["content"][0]["text"]})}
        else:
            use = {"name": "refund", "toolUseId": "1"}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            delta = {"toolUse": {"input": '{"order": "A1"}'}}
        yield {"contentBlockDelta": {"delta": delta}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if result else "tool_use"}}
        usage = {"inputTokens": 10, "outputTokens": 2, "totalTokens": 12}
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}

def make():
    return strands.Agent(Scripted(), tools=[strands.tool(refund)])
"""
LANGGRAPH = """
import json
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

class Scripted(BaseChatModel):
    model: str = "m1"
    _llm_type = "scripted"
    def _generate(self, messages, **kwargs):
        if messages[-1].type == "tool":
            heard = [m.content for m in messages[:-2]]
            said = AIMessage(json.dumps({"heard": heard, "refund": messages[-1].content}))
        else:
            call = {"name": "refund", "args": {"order": "A1"}, "id": "1"}
            said = AIMessage("", tool_calls=[call])
        said.usage_metadata = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
        return ChatResult(generations=[ChatGeneration(message=said)])

def make():
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [Scripted().invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([refund]))
    graph.set_entry_point("model").add_conditional_edges("model", tools_condition)
    return graph.add_edge("tools", "model").compile(InMemorySaver())
"""
ANEW = "async def build_agent(): return make()"
SHARED = "agent = make()\ndef build_agent(): return agent"


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write(source, folder="desk_agent"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "__init__.py").write_text(textwrap.dedent(source))
        return folder

    return write


@pytest.mark.parametrize(
    ("source", "builder"),
    [(SDK, ANEW), (STRANDS, ANEW), (STRANDS, SHARED), (LANGGRAPH, ANEW), (LANGGRAPH, SHARED)],
    ids=["sdk", "strands", "strands-shared", "langgraph", "langgraph-shared"],
)
async def test_runs_are_recorded_stubbed_and_apart(package, tmp_path, capsys, source, builder):
    agent = load_agent(package(REFUND + source + builder), tmp_path)
    earlier = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yes?"}]
    scenarios = [Scenario(name=text, input=text, conversation=earlier) for text in "abc"]

    records = await asyncio.gather(*(agent.run(each, "1-1-1", 120) for each in scenarios))

    for text, record in zip("abc", records, strict=True):
        assert record.output == {"heard": ["hi", "yes?", text], "refund": "stubbed"}
        assert [(call.name, call.arguments) for call in record.calls] == [
            ("refund", {"order": "A1"})
        ]
        assert (record.input_tokens, record.output_tokens, record.model) == (20, 4, "m1")
    assert "AGENTROLLOUT_TRACK" not in os.environ
    assert not capsys.readouterr().out


async def test_a_workflow_takes_and_gives_its_state(package, tmp_path):
    source = """
        from typing import TypedDict
        from langgraph.graph import StateGraph
        State = TypedDict("State", {"amount": int, "paid": int})
        graph = StateGraph(State).add_node("pay", lambda state: {"paid": state["amount"] * 2})
        graph = graph.set_entry_point("pay").compile()
    """
    agent = load_agent(f"{package(source)}:graph", tmp_path)
    record = await agent.run(Scenario(name="s", input={"amount": 2}), "1-1-1", 120)
    assert record.output == {"amount": 2, "paid": 4}


async def test_a_tool_that_a_node_calls_by_itself_is_recorded(package, tmp_path):
    source = """
import dataclasses
from langchain_core.tools import tool
from langgraph.graph import StateGraph

@dataclasses.dataclass
class Context:
    order: str = "A1"

def pay(state, runtime):
    refund(runtime.context.order)
    tool(refund).invoke({"order": "A2"})
    refund("A3")

graph = StateGraph(dict, Context).add_node(pay).set_entry_point("pay").compile()
"""
    agent = load_agent(f"{package(REFUND + source)}:graph", tmp_path)
    record = await agent.run(Scenario(name="s", input={}), "1-1-1", 120)
    assert [call.arguments["order"] for call in record.calls] == ["A1", "A2", "A3"]
    assert record.tools == ("refund",) * 3


@pytest.mark.parametrize("body", ["raise KeyError", "await asyncio.Event().wait()"])
async def test_a_task_that_raises_or_hangs_is_errored(package, tmp_path, body):
    source = f"import asyncio\nasync def handle(task): {body}"
    agent = load_agent(f"{package(source)}:handle", tmp_path)
    assert (await agent.run(Scenario(name="s", input=""), "1-1-1", 0.01)).outcome == "errored"


async def test_two_packages_of_one_name(package, tmp_path):
    for team in "ab":
        source = f"import agentrollout\ndef handle(_): return agentrollout.Result(output={team!r})"
        agent = load_agent(f"{package(source, f'{team}/desk_agent')}:handle", tmp_path)
        assert (await agent.run(Scenario(name="s", input=""), "1-1-1", 120)).output == team


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("", "desk_agent", "has no build_agent"),
        ("import no_such_thing", "desk_agent", "No module named 'no_such_thing'"),
        ("raise SystemExit(3)", "desk_agent", "SystemExit: 3"),
        ("", "../nowhere", "there is no"),
    ],
)
def test_what_cannot_be_loaded_says_why(package, tmp_path, source, target, cause):
    package(source)
    with pytest.raises(AgentLoadError, match=cause):
        load_agent(target, tmp_path)


async def test_what_is_no_agent_decides_nothing(package, tmp_path):
    agent = load_agent(package("def build_agent(): return 7"), tmp_path)
    with pytest.raises(AgentUnavailableError, match="returned int"):
        await agent.run(Scenario(name="s", input=""), "1-1-1", 120)
