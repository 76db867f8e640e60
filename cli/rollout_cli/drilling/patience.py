"""Calling an API server that may be down for a moment."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

from rollout_cli.cluster.api_server import ApiError
from rollout_evals.chaos.copies import NotRunError

T = TypeVar("T")

OUTAGE_SECONDS = 60
"""The longest that a run survives. It outlasts a call that hangs until its timeout."""


async def patiently(call: Callable[[], T], thread: Executor | None = None) -> T:
    """Raises `NotRunError` if Kubernetes refuses, or stays down.

    A call that was handed to a thread is made even if the caller is cancelled.
    """
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return await asyncio.shield(asyncio.get_running_loop().run_in_executor(thread, call))
        except ApiError as error:
            if not error.may_pass or time.monotonic() > deadline:
                raise NotRunError(f"Kubernetes: {str(error).rstrip('.')}.") from None
        await asyncio.sleep(1)
