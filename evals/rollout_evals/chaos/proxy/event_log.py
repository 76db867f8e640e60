"""Prints events, and no more of them than the kubelet keeps."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

from rollout_evals.chaos.proxy.protocol import Event, FaultKind, Service

# The kubelet rotates a log at 10 MB, and a call takes about 300 bytes of it.
CALLS_AT_ONCE = 4000
CALLS_A_SECOND = 2

Ending = Literal["Answered", "Abandoned", "Cut", "Failed"]


class EventLog:
    def __init__(
        self, write: Callable[[Event], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._write, self._clock, self._started = write, clock, clock()
        self._calls = count(1)
        self._allowances: dict[tuple[Service, bool], tuple[float, float]] = {}
        self._omitted: Counter[tuple[Service, bool]] = Counter()

    def emit(self, what: str, **fields: Any) -> None:
        """Always printed, so not for what an agent can cause in a loop."""
        at = round(self._clock() - self._started, 3)
        self._write(Event.model_validate({"at": at, "what": what, **fields}))

    def armed(self, kind: FaultKind | None) -> None:
        self.report_omitted()
        self._allowances.clear()
        self.emit("Armed", fault=kind)

    def begin(self, service: Service, faulted: bool = False, **fields: Any) -> "Call":
        """`fields` are an `Event`'s. The call's end repeats them."""
        fields |= {"service": service, "call": next(self._calls), "faulted": faulted}
        is_printed = self._allows(service, faulted)
        if is_printed:
            self.emit("Began", **fields)
        return Call(self, fields, is_printed)

    def omit(self, service: Service, faulted: bool) -> None:
        self._omitted[service, faulted] += 1

    def report_omitted(self) -> None:
        for (service, faulted), calls in self._omitted.items():
            self.emit("Omitted", service=service, faulted=faulted, count=calls)
        self._omitted.clear()

    def _allows(self, service: Service, faulted: bool) -> bool:
        """Each kind of call has its own allowance, so that a hot loop hides no other."""
        now = self._clock()
        left, then = self._allowances.get((service, faulted), (CALLS_AT_ONCE, now))
        left = min(CALLS_AT_ONCE, left + (now - then) * CALLS_A_SECOND)
        self._allowances[service, faulted] = (left - 1 if left >= 1 else left), now
        return left >= 1


@dataclass
class Call:
    log: EventLog
    fields: dict[str, Any]
    is_printed: bool
    has_ended: bool = False

    def end(self, what: Ending, **fields: Any) -> None:
        """Only the first end counts, so a `finally` may supply the usual one."""
        if self.has_ended:
            return
        self.has_ended = True
        fields = self.fields | fields
        if self.is_printed:
            self.log.emit(what, **fields)
        else:
            self.log.omit(fields["service"], fields["faulted"])
