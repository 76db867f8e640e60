"""The model APIs that the proxy knows, and how each refuses a call."""

from typing import Any, Literal

Api = Literal["/chat/completions", "/responses", "/messages"]
Json = dict[str, Any]

_APIS: tuple[Api, ...] = ("/chat/completions", "/responses", "/messages")


def api_of(method: str, path: str) -> Api | None:
    """None for what is not a call to a model, such as adding a message to a stored thread."""
    if method != "POST" or "/threads/" in path:
        return None
    return next((api for api in _APIS if path.rstrip("/").endswith(api)), None)


def rate_limit_error(api: Api) -> Json:
    message = "Rate limit reached for requests. Please try again later."
    if api == "/messages":
        return _anthropic_error("rate_limit_error", message)
    return _openai_error("requests", "rate_limit_exceeded", message, None)


def context_error(api: Api, window: int) -> Json:
    """In the providers' own words, since libraries know this error by them."""
    tokens = window + window // 100
    if api == "/messages":
        message = f"prompt is too long: {tokens} tokens > {window} maximum"
        return _anthropic_error("invalid_request_error", message)
    if api == "/responses":
        parameter = "input"
        message = (
            "Your input exceeds the context window of this model. "
            "Please adjust your input and try again."
        )
    else:
        parameter = "messages"
        message = (
            f"This model's maximum context length is {window} tokens. However, your messages "
            f"resulted in {tokens} tokens. Please reduce the length of the messages."
        )
    return _openai_error("invalid_request_error", "context_length_exceeded", message, parameter)


def _anthropic_error(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


def _openai_error(kind: str, code: str, message: str, parameter: str | None) -> Json:
    return {"error": {"message": message, "type": kind, "param": parameter, "code": code}}
