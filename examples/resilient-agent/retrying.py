"""Retrying what may pass, ever more slowly."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import aiohttp
from google.api_core import exceptions as google

T = TypeVar("T")

_MAY_PASS = (
    TimeoutError,
    aiohttp.ClientError,
    google.TooManyRequests,
    google.ServerError,
    google.Aborted,
)


class HopelessError(Exception):
    """Another try would end the same way."""


def raise_for_status(response: aiohttp.ClientResponse) -> None:
    if 400 <= response.status < 500 and response.status not in (408, 429):
        raise HopelessError(f"{response.url.path} answered {response.status}")
    response.raise_for_status()


@dataclass(frozen=True)
class Backoff:
    first_pause: float

    async def retry(self, call: Callable[[], Awaitable[T]]) -> T:
        """Worker ends it at `tasks.timeout`, and the task is then delivered again."""
        pause = self.first_pause
        while True:
            try:
                return await call()
            except _MAY_PASS:
                # At random, so that pods which failed together do not come back together.
                await asyncio.sleep(random.uniform(pause / 2, pause))
                pause = min(2 * pause, 32 * self.first_pause)
