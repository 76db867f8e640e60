"""Every LangChain chat model follows the script, the agent's own included."""

import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

from rollout_evals.smoke.models.script import Call, script, shape_of


def adapt(chat_models: Any) -> None:
    model = chat_models.BaseChatModel
    # Below the callbacks, and above the cache and each provider's own code.
    model._generate_with_cache = _generate
    model._agenerate_with_cache = _agenerate
    model._should_stream = lambda *_, **__: False


def _generate(self: object, messages: list[BaseMessage], **options: Any) -> ChatResult:
    tools = [
        tool if isinstance(tool, dict) else convert_to_openai_tool(tool)
        for tool in options.get("tools") or ()
    ]
    form = options.get("response_format") or (options.get("output_config") or {}).get("format")
    shape = form.model_json_schema() if isinstance(form, type) else shape_of(form)  # type: ignore[attr-defined]
    # An artifact is the part of a tool's result that is kept from the model.
    sent = [message.model_dump(exclude={"artifact"}) for message in messages]
    reply = script.reply(sent, tools, options.get("tool_choice"), shape)
    if isinstance(reply, Call):
        call = {"name": reply.name, "args": reply.arguments, "id": reply.id}
        message = AIMessage("", tool_calls=[call])
    else:
        parsed = {} if shape is None else {"parsed": json.loads(reply)}
        message = AIMessage(reply, additional_kwargs=parsed)
    message.usage_metadata = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return ChatResult(generations=[ChatGeneration(message=message)])


async def _agenerate(self: object, messages: list[BaseMessage], **options: Any) -> ChatResult:
    return _generate(self, messages, **options)
