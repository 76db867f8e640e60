"""A model as judge: from the cache, from a call in flight, or from the endpoint."""

import asyncio
import contextlib
import ssl
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from pydantic import ValidationError

from rollout_evals.judging.answers import Answer, UnreadableError, read_answer
from rollout_evals.judging.interface import Exhibit, Score, VerdictCache
from rollout_evals.judging.prompts import Prompt, UnjudgeableError, prompt_for
from rollout_evals.suites.model import Criterion

if TYPE_CHECKING:
    from rollout_evals.judging.endpoint import Endpoint


@dataclass(frozen=True)
class _Outcome:
    value: float | None
    reason: str
    input_tokens: int = 0
    output_tokens: int = 0
    cached: bool = False


class ModelJudge:
    """Uses the URL and the key that it is given, and never those of OPENAI_* variables."""

    def __init__(
        self,
        url: str,
        api_key: str | None,
        model: str,
        cache: VerdictCache | None = None,
        *,
        timeout: float = 60,
        retries: int = 2,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.model = model
        # A key from a file or a Secret often ends in a line break.
        self._url, self._api_key = url.strip(), (api_key or "").strip()
        self._cache, self._timeout, self._retries = cache, timeout, retries
        self._tls = tls
        self._misconfigured = _misconfigured(self._url, self._api_key)
        self._endpoint: Endpoint | None = None
        self._connecting = asyncio.Lock()
        self._in_flight: dict[str, asyncio.Task[_Outcome]] = {}

    @property
    def fault(self) -> str | None:
        """Why the endpoint is not being called. It holds no key, payload or server's words."""
        return self._misconfigured or (self._endpoint.fault if self._endpoint else None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        calls = list(self._in_flight.values())
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        if endpoint := self._endpoint:
            await endpoint.close()

    async def score(self, criterion: Criterion, exhibit: Exhibit) -> Score:
        try:
            outcome = await self._once(prompt_for(criterion, exhibit))
        except UnjudgeableError as error:
            outcome = _Outcome(None, str(error))
        return Score(criterion=criterion.name, threshold=criterion.threshold, **vars(outcome))

    async def _once(self, prompt: Prompt) -> _Outcome:
        key = prompt.key(self._url, self.model)
        # Shielded, because one caller's cancellation must not take the answer from the others.
        if call := self._in_flight.get(key):
            shared = await asyncio.shield(call)
            return replace(shared, input_tokens=0, output_tokens=0, cached=shared.value is not None)
        call = self._in_flight[key] = asyncio.create_task(self._judge(prompt, key))
        call.add_done_callback(lambda _: self._in_flight.pop(key))
        return await asyncio.shield(call)

    async def _judge(self, prompt: Prompt, key: str) -> _Outcome:
        if self._cache is not None and (stored := await self._cache.get(key)):
            with contextlib.suppress(ValidationError):
                answer = Answer.model_validate_json(stored)
                return _Outcome(answer.score, answer.reason, cached=True)
        if self._misconfigured:
            return _Outcome(None, self._misconfigured)
        reply = await (await self._connected()).ask(prompt)
        spent = reply.input_tokens, reply.output_tokens
        if reply.fault:
            return _Outcome(None, reply.fault, *spent)
        try:
            answer = read_answer(reply.text, prompt.data)
        except UnreadableError as error:
            return _Outcome(None, str(error), *spent)
        if self._cache is not None:
            await self._cache.put(key, answer.model_dump_json().encode())
        return _Outcome(answer.score, answer.reason, *spent)

    async def _connected(self) -> "Endpoint":
        async with self._connecting:
            # The import and the certificates take a second, which a cached run never pays.
            self._endpoint = self._endpoint or await asyncio.to_thread(self._connect)
            return self._endpoint

    def _connect(self) -> "Endpoint":
        from rollout_evals.judging.endpoint import Endpoint

        try:
            return Endpoint(
                self._url, self._api_key, self.model, self._timeout, self._retries, self._tls
            )
        except Exception as error:  # the libraries' messages may quote a URL with its password
            self._misconfigured = (
                f"the judge's URL, proxy or certificates cannot be used ({type(error).__name__})"
            )
            raise UnjudgeableError(self._misconfigured) from None


def _misconfigured(url: str, api_key: str) -> str | None:
    if not (api_key.isascii() and api_key.isprintable()):
        return "the judge's key has a character that cannot be in a header"
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return None
    return "the judge's URL should look like https://host/v1"
