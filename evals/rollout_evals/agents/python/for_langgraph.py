"""A scenario on a compiled LangGraph graph."""

import contextlib
import copy
import functools
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.outputs import LLMResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore

from agentrollout.contract import Result, ToolCall
from agentrollout.snapshots import snapshot
from agentrollout.task import Task
from rollout_evals.agents.python.runner import SeenCalls, output_of, prompt_of
from rollout_evals.suites.model import Scenario

MESSAGES = "messages"
_INTERRUPT = "__interrupt__"


class LangGraphRunner:
    kind: ClassVar[str] = "langgraph"
    turn: contextlib.AbstractAsyncContextManager[Any] = contextlib.nullcontext()

    def __init__(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        self.graph = graph
        self.context: Any = None
        self.configurable: dict[str, Any] = {}
        if graph.context_schema:
            with contextlib.suppress(TypeError, ValueError):  # A field has no default.
                self.context = graph.context_schema()

    def handler_for(self, scenario: Scenario) -> Callable[[Task], Awaitable[Result] | Result]:
        def plain(task: Task) -> Result:
            seen = _Observer()
            return self._result(self._ready("invoke", scenario, task, seen)(), seen)

        async def awaited(task: Task) -> Result:
            seen = _Observer()
            return self._result(await self._ready("ainvoke", scenario, task, seen)(), seen)

        return plain if _has_plain_middleware() else awaited

    def _ready(
        self, method: str, scenario: Scenario, task: Task, seen: "_Observer"
    ) -> Callable[[], Any]:
        configurable = self.configurable | {"thread_id": task.state_key}
        return functools.partial(
            getattr(self._without_memory(), method),
            self._input(scenario),
            {"configurable": configurable, "callbacks": [seen]},
            context=copy.copy(self.context),
        )

    def _result(self, state: Any, seen: "_Observer") -> Result:
        calls = seen.calls.in_order()
        is_paused = isinstance(state, dict) and _INTERRUPT in state
        return Result(
            outcome="escalated" if is_paused else "completed",
            output=self._output(state),
            tools=tuple(call.name for call in calls),
            calls=calls,
            context=tuple(seen.passages) or None,
            input_tokens=sum(usage[0] for usage in seen.usage) if seen.usage else None,
            output_tokens=sum(usage[1] for usage in seen.usage) if seen.usage else None,
            model=seen.model,
        )

    def _without_memory(self) -> Pregel[Any, Any, Any, Any]:
        own: dict[str, Any] = {}
        if self.graph.checkpointer:
            own["checkpointer"] = InMemorySaver()
        if isinstance(self.graph.store, InMemoryStore):
            own["store"] = store = copy.copy(self.graph.store)
            store._data, store._vectors = copy.deepcopy((store._data, store._vectors))
        return self.graph.copy(own) if own else self.graph

    def _input(self, scenario: Scenario) -> Any:
        given, channels = copy.deepcopy(scenario.input), self.graph.channels
        earlier = convert_to_messages([(said.role, said.content) for said in scenario.conversation])
        if MESSAGES not in channels:
            if earlier:
                raise ValueError(f"a conversation needs `{MESSAGES}` in the graph's state")
            return given
        if isinstance(given, dict) and given and all(key in channels for key in given):
            return given | {MESSAGES: earlier + convert_to_messages(given.get(MESSAGES, []))}
        return {MESSAGES: [*earlier, HumanMessage(prompt_of(scenario))]}

    def _output(self, state: Any) -> Any:
        if not isinstance(state, dict):
            return snapshot(state)
        if "structured_response" in state:
            return snapshot(state["structured_response"])
        fields = snapshot({k: v for k, v in state.items() if k not in (MESSAGES, _INTERRUPT)})
        if MESSAGES not in state:
            return fields
        last = convert_to_messages(state[MESSAGES][-1:])
        # The user's own prompt, left last by a graph that said nothing, is no answer.
        answer = output_of(last[0].text) if last and last[0].type != "human" else None
        # By the graph's schema, so that the output has one shape in every scenario.
        is_chat = set(self.graph.output_channels) <= {MESSAGES, "structured_response"}
        return answer if is_chat else {"answer": answer} | fields


def _has_plain_middleware() -> bool:
    """LangChain refuses to await an agent whose middleware wraps calls with a plain function."""
    module = sys.modules.get("langchain.agents.middleware.types")
    return module is not None and any(
        hook in vars(kind) and f"a{hook}" not in vars(kind)
        for kind in module.AgentMiddleware.__subclasses__()
        for hook in ("wrap_tool_call", "wrap_model_call")
    )


class _Observer(BaseCallbackHandler):
    """Sees into subgraphs too, and whatever a node leaves out of the state."""

    run_inline = True

    def __init__(self) -> None:
        self.calls = SeenCalls()
        self.passages: list[str] = []
        self.usage: list[tuple[int, int]] = []
        self.model: str | None = None

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        arguments = snapshot(kwargs.get("inputs") or {})
        self.calls.note(ToolCall(name=serialized["name"], arguments=arguments))

    def on_retriever_end(self, documents: Sequence[Document], **kwargs: Any) -> None:
        self.passages += [document.page_content for document in documents]

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self.model = (kwargs.get("metadata") or {}).get("ls_model_name") or self.model

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        for choices in response.generations:
            message = getattr(choices[0], "message", None) if choices else None
            if isinstance(message, AIMessage):
                self.model = message.response_metadata.get("model_name") or self.model
                if usage := message.usage_metadata:
                    self.usage.append((usage["input_tokens"], usage["output_tokens"]))
