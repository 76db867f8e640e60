"""Running a handler on one task, and saying what became of it. No server is involved."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

from pydantic_core import from_json

from agentrollout import contract
from agentrollout.calls import CallLog, recording
from agentrollout.contract import Result, ResultRecord
from agentrollout.identity import key_digest
from agentrollout.snapshots import snapshot
from agentrollout.task import Task

Handler = Callable[[Task], Awaitable[Result | None] | Result | None]

_RESULT_FIELDS = tuple(Result.model_fields)


class Handled(NamedTuple):
    record: ResultRecord
    error: BaseException | None = None
    """What the handler raised. A `TimeoutError` if it took too long."""
    thread: asyncio.Future[Any] | None = None
    """Where a plain handler ran. After a timeout it is still running."""


async def handle(
    handler: Handler,
    task: Task,
    *,
    timeout: float | None = None,
    details: Collection[str] = (),
    threads: Executor | None = None,
) -> Handled:
    """A handler that raises or outlasts `timeout` gives an `errored` record.

    Args:
        task: If it has a `state_prefix`, it is isolated and writing tools do not run.
        details: Which of `contract.DETAILS` the record holds.
        threads: Where a plain handler runs. Default: a thread that does not delay the exit.
    """
    log = CallLog(task.isolated, keeps_arguments="calls" in details)
    thread: asyncio.Future[Any] | None = None
    error: BaseException | None = None
    began = time.perf_counter()
    try:
        with recording(log):
            async with asyncio.timeout(timeout):
                if inspect.iscoroutinefunction(handler):
                    answer = handler(task)
                else:
                    thread = asyncio.get_running_loop().run_in_executor(
                        threads or _DaemonThreads(), contextvars.copy_context().run, handler, task
                    )
                    answer = await asyncio.shield(thread)
                result = _as_result(await answer if inspect.isawaitable(answer) else answer)
    except (Exception, asyncio.CancelledError) as raised:
        if (current := asyncio.current_task()) and current.cancelling():
            raise
        result, error = Result(outcome="errored"), raised
    seconds = time.perf_counter() - began
    record = record_of(task, task.with_reports(log.fill(result)), seconds, details)
    return Handled(record, error, thread)


def record_of(task: Task, result: Result, seconds: float, details: Collection[str]) -> ResultRecord:
    key = task.headers.get(contract.HEADER_KEY)
    published = {
        name: getattr(result, name)
        for name in _RESULT_FIELDS
        if name in details or name not in contract.DETAILS
    }
    return ResultRecord(
        **published,
        task_id=task.id,
        input=_payload(task) if "input" in details else None,
        duration_ms=round(seconds * 1000, 3),
        delivery=task.delivery,
        moved=task.moved,
        key=key_digest(key) if key else None,
    )


def _payload(task: Task) -> Any:
    with contextlib.suppress(ValueError):  # Far quicker, and what it takes needs no cleaning.
        return from_json(task.data, allow_inf_nan=False)
    try:
        return snapshot(task.json())
    except (ValueError, RecursionError):
        return task.data.decode(errors="replace")


def _as_result(answer: object) -> Result:
    if answer is None:
        return Result()
    if isinstance(answer, Result):
        return answer
    raise TypeError(f"A handler returns a Result or None, not {type(answer).__name__}.")


class _DaemonThreads(Executor):
    """Python waits at exit for a `ThreadPoolExecutor`'s threads, even for one that hangs."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future
