"""`@tool`: calls are recorded, and in an isolated pod writes are not run."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast, overload

from agentrollout.calls import Call, CallLog, current_log, recording
from agentrollout.declarations import MARK, DeclaredTool, declared
from agentrollout.failing import failing_safe
from agentrollout.isolation import pod_is_isolated
from agentrollout.snapshots import Parameters

_Function = TypeVar("_Function", bound=Callable[..., Any])


@overload
def tool(
    function: _Function,
    /,
    *,
    writes: bool = True,
    stub: Any = None,
    name: str | None = None,
    fail_safe: bool = False,
) -> _Function: ...
@overload
def tool(
    *, writes: bool = True, stub: Any = None, name: str | None = None, fail_safe: bool = False
) -> Callable[[_Function], _Function]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    writes: bool = True,
    stub: Any = None,
    name: str | None = None,
    fail_safe: bool = False,
) -> Any:
    """Marks a function or method, `async` or plain, as one of the agent's tools.

    Args:
        writes: False if it changes nothing. Only then does it run in an isolated pod.
        stub: What a write returns in an isolated pod. A callable is given the tool's arguments.
        name: The name in result records. Default: the function's.
        fail_safe: An exception is logged, and the tool returns a code in its place, such as
            `{"error": "forbidden"}`.
    """
    if not isinstance(writes, bool):
        raise TypeError(f"writes must be True or False, not {writes!r}.")
    if stub is not None and not writes:
        raise ValueError("A tool with writes=False always runs, so it takes no stub.")
    if function is None:
        return functools.partial(tool, writes=writes, stub=stub, name=name, fail_safe=fail_safe)
    if not callable(function) or isinstance(function, type | staticmethod):
        raise TypeError(
            f"@tool takes a function, not a {type(function).__name__}. Put it directly above "
            "`def`, and give options by keyword."
        )
    name = getattr(function, "__name__", None) if name is None else name
    if not isinstance(name, str) or not name:
        raise TypeError("This tool needs a name: pass a string as name=.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        if writes:
            raise TypeError(f"{name} is a generator. Put its writes in a tool that returns.")
        if fail_safe:
            raise TypeError(f"{name} is a generator. Only a tool that returns can fail safe.")
    if _is_async(stub) and not _is_async(function):
        raise TypeError(f"{name} is not async, so its stub cannot be.")
    CallLog.agent_has_tools = True
    real, stand_in = function, _stand_in(function, stub)
    if fail_safe:
        real, stand_in = (failing_safe(f, name, _is_async(function)) for f in (real, stand_in))
    declaration = DeclaredTool(name, writes, real)
    if (examined := declared.get()) is not None:
        examined.append(declaration)
    wrapper = _wrap(function, declaration, stand_in)
    setattr(wrapper, MARK, declaration)
    return wrapper


def _is_async(function: object) -> bool:
    return callable(function) and any(
        inspect.iscoroutinefunction(called) for called in (function, type(function).__call__)
    )


def _stand_in(function: Callable[..., Any], stub: Any) -> Callable[..., Any]:
    signature = None
    with contextlib.suppress(ValueError):  # Some built-in functions have none.
        signature = inspect.signature(function, follow_wrapped=False)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if signature:
            signature.bind(*args, **kwargs)  # A call that would fail in production fails here.
        return stub(*args, **kwargs) if callable(stub) else stub

    return stand_in


def _wrap(
    function: _Function, declaration: DeclaredTool, stand_in: Callable[..., Any]
) -> _Function:
    name, writes, real = declaration.name, declaration.writes, declaration.function
    parameters = Parameters(function)
    bare_call = Call(name, writes)

    @contextlib.contextmanager
    def calling(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Callable[..., Any]]:
        log = current_log.get()
        if log and log.keeps_arguments:
            log.calls.append(Call(name, writes, parameters.arguments(args, kwargs)))
        elif log:
            log.calls.append(bare_call)
        if not writes:
            yield real
            return
        isolated = pod_is_isolated() or bool(log and log.isolated)
        # What a write calls in turn is left out: a shadow never gets that far, and would differ.
        with recording(CallLog(isolated)):
            yield stand_in if isolated else real

    def call_plain(*args: Any, **kwargs: Any) -> Any:
        with calling(args, kwargs) as target:
            return target(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with calling(args, kwargs) as target:
            answer = target(*args, **kwargs)
            return await answer if inspect.isawaitable(answer) else answer

    wrapper: Callable[..., Any] = call_async if _is_async(function) else call_plain
    return cast(_Function, functools.wraps(function)(wrapper))
