"""Signs in a node's code that it picks its own successor, of which LangGraph knows nothing."""

import contextlib
import functools
import inspect
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

_COMMAND = re.compile(r"\b(Command|Send)\b")
# Where LangChain's runnables and tools, partial functions and decorators keep what they wrap.
_WRAPPED = ("func", "afunc", "coroutine", "bound", "__wrapped__")


def jump_of(node: object) -> Literal["own graph", "parent"] | None:
    """Where a `Command` of the node goes. None if there is no sign of one."""
    entries = list(_functions(node))
    words = {word for function in _with_callees(entries) for word in _words(function.__code__)}
    if {"Command", "PARENT"} <= words:
        return "parent"
    hints = (str(function.__annotations__.get("return")) for function in entries)
    is_jump = {"Command", "goto"} <= words or any(map(_COMMAND.search, hints))
    return "own graph" if is_jump else None


def hinted_destinations(node: object) -> set[str]:
    """From `Command[Literal[...]]`, which LangGraph reads of a node but not of an error handler."""

    def literals(hint: Any) -> Iterator[Any]:
        for part in get_args(hint):
            yield from [part] if get_origin(hint) is Literal else literals(part)

    found: set[str] = set()
    for function in _functions(node):
        with contextlib.suppress(NameError):
            found.update(literals(get_type_hints(function).get("return")))
    return found


def is_langgraphs_own(node: object) -> bool:
    return {_package(function) for function in _functions(node)} == {"langgraph"}


def _functions(held: Any) -> Iterator[FunctionType]:
    if isinstance(held, FunctionType):
        yield held
    elif callable(held) and isinstance(call := type(held).__call__, FunctionType):
        yield call
    if inspect.ismethod(held):
        yield from _functions(held.__func__)
        return
    if isinstance(held, functools.partial):
        yield from _functions(held.func)
        return
    # Not `getattr`, which a mock answers without end.
    own = getattr(held, "__dict__", {})
    tools = own.get("_tools_by_name", {}).values()
    for inner in (*(own[name] for name in _WRAPPED if own.get(name)), *tools):
        yield from _functions(inner)


def _with_callees(entries: list[FunctionType]) -> set[FunctionType]:
    """Also the functions of the same package that they name. Libraries are not searched."""
    found, waiting = set(entries), list(entries)
    while waiting:
        function = waiting.pop()
        named = [function.__globals__.get(word) for word in _words(function.__code__)]
        for callee in (*named, *_enclosed(function)):
            if not isinstance(callee, FunctionType) or callee in found:
                continue
            if _package(callee) == _package(function):
                found.add(callee)
                waiting.append(callee)
    return found


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue


def _package(function: Any) -> str:
    return str(function.__module__).partition(".")[0]


def _words(code: CodeType) -> Iterator[str]:
    """The names that the code uses, and the keywords of its calls."""
    yield from code.co_names
    yield from code.co_freevars
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, tuple):
            yield from (word for word in constant if isinstance(word, str))
