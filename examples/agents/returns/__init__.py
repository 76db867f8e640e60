"""A LangGraph agent with a chat model and a ToolNode, which turns every error into a code."""

from typing import Any

import aiohttp
from langchain_core.tools import tool
from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from returns.model import ChatModel


@tool
async def return_policy(product: str) -> str:
    """The return policy for a product."""
    async with (
        aiohttp.ClientSession(raise_for_status=True) as session,
        session.get("https://policies.example.com/returns", params={"for": product}) as response,
    ):
        return await response.text()


def build_agent() -> CompiledStateGraph:
    tools = [return_policy]
    model = ChatModel(model="gpt-4.1-mini").bind_tools(tools)

    async def think(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think)
    graph.add_node("tools", ToolNode(tools, handle_tool_errors="error: policy_unavailable"))
    graph.set_entry_point("think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")
    return graph.compile()
