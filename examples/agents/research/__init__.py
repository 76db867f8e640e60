"""A LangGraph workflow with a state of its own and an async builder. Its tool uses a socket."""

import socket
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage
from langgraph.graph import StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from openai import AsyncOpenAI

import agentrollout


class State(TypedDict):
    topic: str
    summary: str
    steps: Annotated[list[AnyMessage], add_messages]


class Question(TypedDict):
    topic: str


@agentrollout.tool(writes=False, fail_safe=True)
def read_notes(topic: str) -> str:
    """What Redis holds on a topic."""
    key = f"notes:{topic}".encode()
    with socket.create_connection(("notes.example.com", 6379), timeout=5) as redis:
        redis.sendall(b"*2\r\n$3\r\nGET\r\n$%d\r\n%b\r\n" % (len(key), key))
        reply = redis.makefile("rb")
        return reply.read(max(int(reply.readline()[1:]), 0)).decode()


async def build_agent() -> CompiledStateGraph:
    client = AsyncOpenAI()

    def plan(state: State) -> dict[str, Any]:
        call = {"name": "read_notes", "args": {"topic": state["topic"]}, "id": "notes"}
        return {"steps": [AIMessage("", tool_calls=[call])]}

    async def summarize(state: State) -> dict[str, Any]:
        prompt = f"Summarize these notes: {state['steps'][-1].text}"
        reply = await client.chat.completions.create(
            model="gpt-4.1-mini", messages=[{"role": "user", "content": prompt}]
        )
        return {"summary": reply.choices[0].message.content}

    read = ToolNode([read_notes], messages_key="steps")
    graph = StateGraph(State, input_schema=Question)
    graph.add_sequence([("plan", plan), ("read", read), ("summarize", summarize)])
    return graph.set_entry_point("plan").compile()
