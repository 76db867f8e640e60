"""A scenario on a Strands `Agent`."""

import asyncio
import copy
import functools
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar

from strands import Agent
from strands.agent.state import AgentState
from strands.handlers.callback_handler import PrintingCallbackHandler, null_callback_handler
from strands.hooks import MessageAddedEvent
from strands.telemetry.metrics import EventLoopMetrics
from strands.types.content import Message

from agentrollout.contract import Result, ToolCall
from agentrollout.snapshots import snapshot
from agentrollout.task import Task
from rollout_evals.agents.python.runner import SeenCalls, output_of, prompt_of
from rollout_evals.suites.model import Scenario

# What an Agent carries from one call to the next, beside its messages and its state.
_REMEMBERED = ("_interrupt_state", "_model_state")


class StrandsRunner:
    kind: ClassVar[str] = "strands"

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        if isinstance(agent.callback_handler, PrintingCallbackHandler):
            agent.callback_handler = null_callback_handler
        if session := agent._session_manager:
            # A stored session is somebody's real conversation: it is neither used nor added to.
            agent.messages, agent.state = [], AgentState()
            for method in ("append_message", "sync_agent", "redact_latest_message"):
                setattr(session, method, lambda *_, **__: None)
        self._messages = copy.deepcopy(agent.messages)
        self._state = agent.state.get()
        self._remembered = {name: copy.deepcopy(getattr(agent, name)) for name in _REMEMBERED}
        self._managed = agent.conversation_manager.get_state()
        self.turn: AbstractAsyncContextManager[Any] = asyncio.Lock()
        self._calls = SeenCalls()
        # Not read from `messages` afterwards, since a long conversation loses its oldest.
        agent.hooks.add_callback(MessageAddedEvent, self._note_calls)

    def handler_for(self, scenario: Scenario) -> Callable[[Task], Awaitable[Result]]:
        return functools.partial(self._answer, scenario)

    async def _answer(self, scenario: Scenario, task: Task) -> Result:
        agent = self.agent
        self._start_afresh(scenario)
        result = await agent.invoke_async(prompt_of(scenario))
        structured = result.structured_output
        # Strands has the model hand over a structured answer as though it were a tool call.
        form = type(structured).__name__ if structured else None
        calls = tuple(call for call in self._calls.in_order() if call.name != form)
        config = agent.model.get_config()
        usage = result.metrics.accumulated_usage
        return Result(
            outcome="escalated" if result.interrupts else "completed",
            output=snapshot(structured) if structured else output_of(str(result)),
            tools=tuple(call.name for call in calls),
            calls=calls,
            input_tokens=usage["inputTokens"] if usage["totalTokens"] else None,
            output_tokens=usage["outputTokens"] if usage["totalTokens"] else None,
            model=config.get("model_id") if isinstance(config, dict) else None,
        )

    def _start_afresh(self, scenario: Scenario) -> None:
        agent = self.agent
        earlier: list[Message] = [
            {"role": said.role, "content": [{"text": said.content}]}
            for said in scenario.conversation
        ]
        agent.messages = copy.deepcopy(self._messages) + earlier
        agent.state = AgentState(copy.deepcopy(self._state))
        agent.event_loop_metrics = EventLoopMetrics()
        agent.conversation_manager.restore_from_session(copy.deepcopy(self._managed))
        for name, value in self._remembered.items():
            setattr(agent, name, copy.deepcopy(value))
        self._calls = SeenCalls()

    def _note_calls(self, event: MessageAddedEvent) -> None:
        for block in event.message["content"]:
            if use := block.get("toolUse"):
                given: Any = snapshot(use["input"])
                arguments = given if isinstance(given, dict) else {}
                self._calls.note(ToolCall(name=use["name"], arguments=arguments))
