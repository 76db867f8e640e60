"""The source of small agents of each kind, for the smoke checks to find."""

import textwrap
from pathlib import Path

URL = "https://orders.example.com/1"
LOOKUP = f"""
import requests

def lookup(order_id: str):
    "Find an order."
    response = requests.get({URL!r}, timeout=60)
    response.raise_for_status()
    return response.json()
"""
_KINDS = {
    "sdk": """
import agentrollout

def build_agent():
    tools = [agentrollout.tool(each) for each in TOOLS]
    return lambda task: during_task()
""",
    "strands": """
import strands

def build_agent():
    agent = strands.Agent(tools=[strands.tool(each) for each in TOOLS])
    agent.hooks.add_callback(strands.hooks.BeforeModelCallEvent, lambda _: during_task())
    return agent
""",
    "langgraph": """
from langchain_core.language_models import BaseChatModel
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

class Model(BaseChatModel):
    _llm_type = "real"
    def _generate(self, *args, **kwargs):
        raise AssertionError("the model was called")

def build_agent():
    node = ToolNode(TOOLS, **globals().get("NODE", {}))
    model = Model().bind(tools=list(node.tools_by_name.values()))
    def think(state):
        during_task()
        return {"messages": [model.invoke(state["messages"])]}
    graph = StateGraph(MessagesState).add_node("think", think).add_node("tools", node)
    graph.set_entry_point("think").add_conditional_edges("think", tools_condition)
    return graph.add_edge("tools", "think").compile()
""",
}
KINDS = tuple(_KINDS)


def agent(kind: str, *sources: str) -> str:
    """`sources` may set `TOOLS`, and define `during_task` or `build_agent` anew."""
    start = f"TOOLS = []\ndef during_task(): pass\n{_KINDS[kind]}"
    return "\n".join([start, *map(textwrap.dedent, sources)])


def write_files(root: Path, files: dict[str, str | bytes]) -> Path:
    """A name with no suffix is a package's."""
    for name, source in files.items():
        file = root / name if Path(name).suffix else root / name / "__init__.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).encode())
    return root
