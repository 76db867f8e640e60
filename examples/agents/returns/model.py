"""A small chat model, so that the example needs no provider's package, such as langchain-openai."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, convert_to_messages, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from openai import OpenAI, omit


class ChatModel(BaseChatModel):
    model: str

    @property
    def _llm_type(self) -> str:
        return "openai"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], **options: Any) -> ChatResult:
        reply = OpenAI().chat.completions.create(
            model=self.model,
            messages=convert_to_openai_messages(messages),
            tools=options.get("tools", omit),
        )
        said = {"content": ""} | reply.choices[0].message.model_dump(exclude_none=True)
        return ChatResult(generations=[ChatGeneration(message=convert_to_messages([said])[0])])
