"""Working through many jobs, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

_JOBS_BETWEEN_YIELDS = 50


async def work_through(
    jobs: Iterable[Callable[[], Awaitable[T]]],
    concurrency: int,
    on_done: Callable[[T], object] | None,
) -> list[T]:
    """The results are in the jobs' order. The first job to raise ends them all."""
    done: dict[int, T] = {}
    waiting = enumerate(jobs)

    async def work() -> None:
        for position, job in waiting:
            done[position] = await job()
            if on_done:
                on_done(done[position])
            if position % _JOBS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)  # Records and rules alone never give the event loop a turn.

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [done[position] for position in range(len(done))]
