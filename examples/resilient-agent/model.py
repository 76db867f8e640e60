"""A model in Anthropic's format, which is asked for JSON."""

import json
import os
from typing import Any, NamedTuple

import aiohttp
from pydantic import BaseModel
from retrying import Backoff, HopelessError, raise_for_status

SYSTEM = """You answer a shop's customers. Always answer with one JSON object:
{"text": what you were asked for, "summary": all that matters so far, in one sentence,
"conflict": true if the customer's instructions contradict each other}"""


class Answer(BaseModel):
    text: str
    summary: str
    conflict: bool


class Reply(NamedTuple):
    answer: Answer
    context_used: float


class Model:
    tries = 3
    """For an answer that can be read."""

    def __init__(self, session: aiohttp.ClientSession, backoff: Backoff) -> None:
        self.session, self.backoff = session, backoff
        self.timeout = aiohttp.ClientTimeout(total=float(os.getenv("MODEL_TIMEOUT_SECONDS", "20")))
        self._url = os.environ["ANTHROPIC_BASE_URL"].rstrip("/") + "/v1/messages"
        self._name, self._window = os.environ["MODEL"], int(os.environ["CONTEXT_WINDOW"])
        self._headers = {
            "x-api-key": os.environ["ANTHROPIC_API_KEY"],
            "anthropic-version": "2023-06-01",
        }

    async def ask(self, messages: list[dict[str, str]]) -> Reply:
        request = {"model": self._name, "max_tokens": 1024, "system": SYSTEM, "messages": messages}
        for _ in range(self.tries):
            body = await self.backoff.retry(lambda: self._post(request))
            try:
                message = json.loads(body)
                text = "".join(block.get("text", "") for block in message["content"])
                return Reply(self.parse(text), message["usage"]["input_tokens"] / self._window)
            except (ValueError, KeyError, TypeError):
                continue
        raise HopelessError(f"{self.tries} answers of the model could not be read")

    def parse(self, text: str) -> Answer:
        """Models wrap their JSON in prose, or in a code fence."""
        found, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
        return Answer.model_validate(found)

    async def _post(self, request: dict[str, Any]) -> bytes:
        async with self.session.post(
            self._url, json=request, headers=self._headers, timeout=self.timeout
        ) as response:
            raise_for_status(response)
            return await response.read()
