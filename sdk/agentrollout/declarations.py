"""Building an agent in order to examine it: what it declares is kept, and nothing connects."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

MARK = "__agentrollout_tool__"


@dataclass(frozen=True)
class DeclaredTool:
    name: str
    writes: bool
    function: Callable[..., Any]
    """What runs in production, with `fail_safe` if the tool has it. Calling it is neither recorded
    nor stubbed. A method's takes `self`."""


declared: ContextVar[list[DeclaredTool] | None] = ContextVar("agentrollout_tools", default=None)


@contextlib.contextmanager
def examining() -> Iterator[list[DeclaredTool]]:
    """Gives the tools that are declared inside it, which those of a module that was imported
    earlier are not. A `Worker` made inside it reads no settings, and has only its `handler`."""
    tools: list[DeclaredTool] = []
    token = declared.set(tools)
    try:
        yield tools
    finally:
        declared.reset(token)


def declaration_of(function: object) -> DeclaredTool | None:
    """Of a function or method that has `@tool`, also under decorators that use `wraps`."""
    found = getattr(function, MARK, None)
    return found if isinstance(found, DeclaredTool) else None
