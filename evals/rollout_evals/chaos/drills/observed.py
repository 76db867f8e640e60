"""What became of a drill's tasks, and which calls the agent made. Judging reads nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentrollout.contract import ResultRecord
from rollout_api.drills import DrillLimits
from rollout_backends.origin import Origin
from rollout_evals.chaos.proxy.protocol import Event, Service

# DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, INTERNAL and UNAVAILABLE
_GRPC_OUTAGES = (4, 8, 13, 14)
_GRPC_NOT_FOUND = 5


@dataclass(frozen=True)
class Call:
    began: float
    last: Event
    """Its end, or while it is open its beginning."""

    @property
    def size(self) -> int:
        return self.last.size or 0

    @property
    def is_open(self) -> bool:
        return self.last.what == "Began"

    @property
    def succeeded(self) -> bool:
        status = self.last.status or 0
        is_good = status in (0, _GRPC_NOT_FOUND) or 200 <= status < 400
        return self.last.what == "Answered" and is_good

    @property
    def met_outage(self) -> bool:
        """The real server failed it."""
        status = self.last.status or 0
        has_failed = self.last.what == "Cut" or status in (429, *_GRPC_OUTAGES) or status >= 500
        return self.last.what == "Failed" or (has_failed and not self.last.faulted)


def calls_in(events: Iterable[Event]) -> tuple[Call, ...]:
    """Of one proxy, in the order in which they began."""
    calls: dict[int, Call] = {}
    for event in events:
        if event.call:
            earlier = calls.get(event.call)
            calls[event.call] = Call(earlier.began if earlier else event.at, event)
    return tuple(calls.values())


@dataclass(frozen=True)
class Fate:
    """Of one task."""

    records: tuple[ResultRecord, ...] = ()
    is_acked: bool = False
    """Its consumer holds no task any more."""
    is_exhausted: bool = False
    """It has had its last delivery."""
    seconds: float = 0
    """From its sending to its first record, or with none to the end of the wait."""

    @property
    def last(self) -> ResultRecord | None:
        """A task may be delivered once more after its answer, which then still stands."""
        answers = (record for record in self.records if record.outcome != "errored")
        return next(answers, self.records[-1] if self.records else None)

    @property
    def outcome(self) -> str | None:
        return self.last.outcome if self.last else None

    @property
    def is_over(self) -> bool:
        if self.outcome == "errored":
            return self.is_acked or self.is_exhausted
        return self.outcome is not None


@dataclass(frozen=True)
class Observed:
    limits: DrillLimits
    origin: Origin
    usual: Fate
    """The probe, with no fault."""
    usual_calls: tuple[Call, ...] = ()
    tasks: tuple[Fate, ...] = ()
    calls: tuple[Call, ...] = ()
    """Since the fault was set, as is `memory`."""
    memory: tuple[int, ...] = ()
    unprinted: int = 0
    """Faulted calls that were too many for the proxy's log."""
    crashes: int = 0
    reassigned_after: float | None = None

    def calls_to(self, service: Service) -> list[Call]:
        return [call for call in self.calls if call.last.service == service]

    def usual_calls_to(self, service: Service) -> list[Call]:
        return [call for call in self.usual_calls if call.last.service == service]

    @property
    def faulted(self) -> list[Call]:
        return [call for call in self.calls if call.last.faulted]

    @property
    def outage(self) -> str | None:
        """What a real server did by itself, which says nothing about the agent."""
        if not (failed := [call.last for call in self.calls if call.met_outage]):
            return None
        cause = failed[-1].cause or f"status {failed[-1].status or 'none'}"
        return f"A real server failed {len(failed):,} calls ({failed[-1].service}: {cause})."

    @property
    def unanswered(self) -> str | None:
        """If the agent's last call got no answer, through no fault of ours."""
        if not (calls := [call for call in self.calls if call.last.service != "nats"]):
            return None
        last = calls[-1].last
        if calls[-1].met_outage:
            return self.outage
        # Once the tasks are over, a call that looks open only has its end still to be logged.
        is_awaited = calls[-1].is_open and not all(task.is_over for task in self.tasks)
        if (is_awaited or last.what == "Abandoned") and not last.faulted:
            return f"A real server had not answered the agent's last call ({last.service})."
        return None

    def after_fault(self, service: Service) -> list[Call]:
        """Those that began once the first faulted call had ended."""
        ended = min((call.last.at for call in self.faulted if not call.is_open), default=None)
        return [c for c in self.calls_to(service) if ended is not None and c.began >= ended]
