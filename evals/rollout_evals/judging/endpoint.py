"""One model behind an OpenAI-compatible endpoint. Slow to import."""

import asyncio
import ssl
import time
from dataclasses import dataclass
from typing import Any

import openai
from pydantic import BaseModel, Field, ValidationError

from rollout_evals.judging.prompts import ANSWER_SCHEMA, Prompt

FAILURES_TO_STOP = 5
STOP_SECONDS = 60
_MOST_IN_FLIGHT = 64
_CONNECT_SECONDS = 10
_LONGEST_DETAIL = 300

_OPTIONS: dict[str, Any] = {
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "verdict", "strict": True, "schema": ANSWER_SCHEMA},
    },
    "temperature": 0,
    "max_completion_tokens": 4096,  # a reasoning model's thoughts count too
}
_BAD_REQUEST = (400, 422)
_LASTING = {
    401: "the judge's endpoint refused the key",
    402: "the judge's endpoint wants payment",
    403: "the key may not use the judge's endpoint or model",
    404: "the judge's endpoint has no such model or path. Most URLs end in /v1",
    405: "the judge's URL takes no chat completions. Most URLs end in /v1",
}


@dataclass(frozen=True)
class Reply:
    text: str = ""
    fault: str | None = None
    """Why there is no text to read."""
    input_tokens: int = 0
    output_tokens: int = 0


class _Part(BaseModel):
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = Field(None, ge=0)
    completion_tokens: int | None = Field(None, ge=0)


class _Completion(BaseModel):
    """The client checks nothing of what a server sends."""

    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Without those from OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS."""
        form = "application/json"
        return {"Accept": form, "Content-Type": form, "User-Agent": self.user_agent}


class Endpoint:
    def __init__(
        self,
        url: str,
        api_key: str,
        model: str,
        timeout: float,
        retries: int,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.fault: str | None = None
        """Why calls have stopped, in our own words alone."""
        self._api_key, self._model = api_key, model
        self._deadline = timeout * (retries + 1)
        self._client = _Client(
            base_url=url,
            api_key=api_key or "unsent",
            admin_api_key="",
            timeout=openai.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            max_retries=retries,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False, verify=tls or True),
        )
        self._create = self._client.chat.completions.with_raw_response.create
        self._slots = asyncio.Semaphore(_MOST_IN_FLIGHT)
        self._options = frozenset(_OPTIONS)
        self._has_answered = False
        self._failures = 0
        self._stopped_until = 0.0

    async def close(self) -> None:
        await self._client.close()

    async def ask(self, prompt: Prompt) -> Reply:
        async with self._slots:
            if time.monotonic() < self._stopped_until:
                return Reply(fault=self.fault)
            try:
                # The client's timeout is for each read, which a trickle of bytes never reaches.
                async with asyncio.timeout(self._deadline):
                    completion = _Completion.model_validate_json(await self._negotiate(prompt))
            except openai.APIStatusError as error:
                return self._refused(error)
            except (TimeoutError, openai.APITimeoutError):
                return self._failed("the judge did not answer in time")
            except ValidationError:
                return self._failed("the judge's endpoint did not answer with a chat completion")
            except (openai.OpenAIError, OSError, ValueError):
                return self._failed("the judge's endpoint cannot be reached")
        self._has_answered, self._failures, self._stopped_until, self.fault = True, 0, 0.0, None
        return _reply(completion)

    async def _negotiate(self, prompt: Prompt) -> bytes:
        """Leaves out the options that the server refuses, and remembers what worked."""
        options = self._options
        while True:
            try:
                response = await self._create(
                    model=self._model,
                    messages=[
                        {"role": "system", "content": prompt.instructions},
                        {"role": "user", "content": prompt.data},
                    ],
                    extra_headers=None if self._api_key else {"Authorization": openai.omit},
                    **{name: value for name, value in _OPTIONS.items() if name in options},
                )
            except openai.APIStatusError as error:
                if not (refused := self._to_leave_out(error, options)):
                    raise
                options -= refused
            else:
                self._options &= options
                return bytes(response.content)

    def _to_leave_out(self, error: openai.APIStatusError, sent: frozenset[str]) -> frozenset[str]:
        if error.status_code not in (*_BAD_REQUEST, 500, 501):
            return frozenset()
        if self._has_answered and sent == self._options:
            return frozenset()  # they have worked, so the fault is this prompt's
        said = error.message.replace("json_schema", "response_format")
        named = frozenset(name for name in sent if name in said)
        return named or (sent if error.status_code in _BAD_REQUEST else frozenset())

    def _refused(self, error: openai.APIStatusError) -> Reply:
        status = error.status_code
        cause = _LASTING.get(status)
        if 300 <= status < 400:
            cause = "the judge's endpoint redirects, which is not followed. Give the final URL"
        elif error.code == "insufficient_quota":
            cause = "the judge's quota is used up"
        elif error.code == "model_not_found":
            cause = _LASTING[404]
        # Gateways also answer 403 to one prompt that their filter dislikes.
        if cause and not (status == 403 and self._has_answered):
            return self._failed(f"{cause} (HTTP {status})", lasting=True)
        cause = f"the judge's endpoint answered HTTP {status}"
        if status not in (*_BAD_REQUEST, 413):
            return self._failed(cause)
        if not self._has_answered:
            self._failed(cause)
        return Reply(fault=f"{cause}: {self._detail(error)}")

    def _detail(self, error: openai.APIStatusError) -> str:
        body = error.body
        said = str(body.get("message", body) if isinstance(body, dict) else body)
        said = said.replace(self._api_key, "[key]") if self._api_key else said
        return said[:_LONGEST_DETAIL].encode(errors="replace").decode()

    def _failed(self, cause: str, lasting: bool = False) -> Reply:
        self._failures += 1
        if lasting or self._failures >= FAILURES_TO_STOP:
            self.fault, self._stopped_until = cause, time.monotonic() + STOP_SECONDS
        return Reply(fault=cause)


def _reply(completion: _Completion) -> Reply:
    choice, usage = completion.choices[0], completion.usage or _Usage.model_construct()
    content = choice.message.content or ""
    fault = None
    if choice.message.refusal or choice.finish_reason == "content_filter":
        fault = "the judge refused to answer"
    elif choice.finish_reason in ("length", "max_tokens", "model_length", "error", "abort"):
        fault = "the judge's answer was cut off"
    text = content if isinstance(content, str) else "".join(part.text for part in content)
    return Reply(text, fault, usage.prompt_tokens or 0, usage.completion_tokens or 0)
