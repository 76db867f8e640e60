"""A tool's exception as a short code, since its text may hold an address or a password."""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

logger = logging.getLogger("agentrollout")

_BY_STATUS = {401: "forbidden", 403: "forbidden", 404: "not_found", 429: "rate_limited"}
# By the name of a class or of one of its bases, so that no client library has to be imported.
_BY_CLASS = {
    "forbidden": {"PermissionError"},
    "timeout": {"TimeoutError", "Timeout", "TimeoutException", "APITimeoutError"},
    "network": {
        "ConnectionError",
        "gaierror",
        "SSLError",
        "URLError",
        "TransportError",
        "ClientConnectionError",
        "APIConnectionError",
    },
}
# How LangGraph and Strands pause for a person or hand over to another agent.
_CONTROL_FLOW = {"GraphBubbleUp", "InterruptException"}
_MAX_CAUSES = 8


def failing_safe(function: Callable[..., Any], name: str, is_async: bool) -> Callable[..., Any]:
    def refusal(error: Exception) -> dict[str, str]:
        if is_control_flow(error):
            raise error
        code = error_code(error)
        logger.error("Tool %s failed, and answered %s", name, code, exc_info=error)
        return {"error": code}

    async def awaited(answer: Awaitable[Any]) -> Any:
        try:
            return await answer
        except Exception as error:
            return refusal(error)

    def call_plain(*args: Any, **kwargs: Any) -> Any:
        try:
            answer = function(*args, **kwargs)
        except Exception as error:
            return refusal(error)
        return awaited(answer) if inspect.iscoroutine(answer) else answer

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        answer = call_plain(*args, **kwargs)
        return await answer if inspect.isawaitable(answer) else answer

    return functools.wraps(function)(call_async if is_async else call_plain)


def is_control_flow(error: BaseException) -> bool:
    return bool(_class_names(error) & _CONTROL_FLOW)


def error_code(error: BaseException) -> str:
    for cause in _causes(error):
        if status := _http_status(cause):
            return _BY_STATUS.get(status, "upstream_unavailable" if status >= 500 else "rejected")
        for code, names in _BY_CLASS.items():
            if names & _class_names(cause):
                return code
    return "internal"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__


def _class_names(error: BaseException) -> set[str]:
    return {base.__name__ for base in type(error).__mro__}


def _http_status(error: BaseException) -> int | None:
    """Where requests, httpx, aiohttp, urllib, botocore and the clients built on them keep it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        found = [getattr(response, "status_code", None)]
    found += [getattr(error, name, None) for name in ("status_code", "status")]
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), None)
