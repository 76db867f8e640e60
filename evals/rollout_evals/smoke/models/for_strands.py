"""Every Strands model class follows the script, the agent's own included."""

import json
from collections.abc import AsyncIterator
from typing import Any

from rollout_evals.smoke.models.script import Call, script


def adapt(strands: Any) -> None:
    model, registry = strands.models.Model, strands.tools.registry.ToolRegistry
    stubs = {
        "stream": _stream,
        "structured_output": _structured,
        "count_tokens": model.count_tokens,
    }

    def stub(subclass: Any) -> None:
        for name, method in stubs.items():
            setattr(subclass, name, method)
        for further in subclass.__subclasses__():
            stub(further)

    for subclass in model.__subclasses__():
        stub(subclass)
    model.__init_subclass__ = classmethod(stub)
    register = registry.register_tool

    def register_tool(self: Any, tool: Any) -> None:
        if self.registry.get(tool.tool_name, tool) is not tool:
            script.duplicates.add(tool.tool_name)
        register(self, tool)

    registry.register_tool = register_tool


async def _stream(
    self: object, messages: Any, tool_specs: Any = None, *_: Any, **options: Any
) -> AsyncIterator[dict[str, Any]]:
    output_model = options.get("structured_output_model")
    shape = output_model.model_json_schema() if output_model else None
    reply = script.reply(messages, tool_specs or (), options.get("tool_choice"), shape)
    yield {"messageStart": {"role": "assistant"}}
    if isinstance(reply, Call):
        use = {"name": reply.name, "toolUseId": reply.id}
        yield {"contentBlockStart": {"start": {"toolUse": use}}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(reply.arguments)}}}}
    else:
        yield {"contentBlockDelta": {"delta": {"text": reply}}}
    yield {"contentBlockStop": {}}
    yield {"messageStop": {"stopReason": "tool_use" if isinstance(reply, Call) else "end_turn"}}
    usage = {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}
    yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}


async def _structured(
    self: object, output_model: Any, *_: Any, **__: Any
) -> AsyncIterator[dict[str, Any]]:
    answer = script.structured(output_model.model_json_schema())
    yield {"output": output_model.model_validate(answer)}
