"""Back-off costs no time during an outage, so that a tool that retries is checked quickly."""

import asyncio
import time
from typing import Any

from rollout_evals.smoke.world.faults import outages

_SHORT_SECONDS = 0.001


def make_skippable() -> None:
    real_sleep, real_async_sleep = time.sleep, asyncio.sleep

    def shortened(seconds: float) -> float:
        # Only once something has failed: until then, a wait is no back-off.
        has_failed = outages.current.hits if outages.current else outages.wanted
        return min(seconds, _SHORT_SECONDS) if has_failed else seconds

    async def async_sleep(delay: float, result: Any = None) -> Any:
        return await real_async_sleep(shortened(delay), result)

    vars(time)["sleep"] = lambda seconds: real_sleep(shortened(seconds))
    vars(asyncio)["sleep"] = async_sleep
