"""The fault that is in force."""

import asyncio
import time
from collections.abc import Callable

from rollout_evals.chaos.proxy.event_log import EventLog
from rollout_evals.chaos.proxy.protocol import Fault, FaultKind


class CurrentFault:
    def __init__(self, log: EventLog, clock: Callable[[], float] = time.monotonic) -> None:
        self.armed: Fault | None = None
        """The same object until it is replaced, even once its time is up."""
        self._log, self._clock = log, clock
        self._first_met: float | None = None
        self._replaced = asyncio.Event()

    def arm(self, fault: Fault | None) -> None:
        self.armed, self._first_met = fault, None
        self._log.armed(fault.kind if fault else None)
        self._replaced.set()
        self._replaced = asyncio.Event()

    def meet(self, *kinds: FaultKind) -> Fault | None:
        """The fault, if it is of these kinds and still lasts. Its time runs from the first call."""
        if self.armed is None or self.armed.kind not in kinds:
            return None
        if self._first_met is None:
            self._first_met = self._clock()
        return None if self.seconds_left() == 0 else self.armed

    def seconds_left(self) -> float | None:
        """None if it lasts until it is replaced."""
        fault = self.armed
        if fault is None or fault.seconds is None or fault.kind == "Delay":
            return None
        spent = 0 if self._first_met is None else self._clock() - self._first_met
        return max(0, fault.seconds - spent)

    async def replaced(self) -> None:
        """Returns at the next `arm`."""
        await self._replaced.wait()
