"""What `Throttle` and `Corrupt` do to a call to Firestore, and the events that tell of it."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from grpc import StatusCode  # type: ignore[import-untyped]

from rollout_evals.chaos.proxy import firestore_wire as wire
from rollout_evals.chaos.proxy.event_log import Call, Ending
from rollout_evals.chaos.proxy.numbering import Numbering
from rollout_evals.chaos.proxy.protocol import Fault
from rollout_evals.chaos.proxy.station import Station

_ONE_READ_IN = 10


class RefusedError(Exception):
    def __init__(self, code: StatusCode, details: str) -> None:
        self.code, self.details = code, details


@dataclass
class _Progress:
    fault: Fault | None = None
    reads: int = 0
    writes: Counter[str] = field(default_factory=Counter)
    """By document. One counts until it fails: a listener may hear of it before its writer."""


class Faults:
    """What the calls have in common."""

    def __init__(self, station: Station) -> None:
        self.station, self.requests = station, Numbering()
        self._progress = _Progress()

    @property
    def progress(self) -> _Progress:
        if self._progress.fault is not self.station.fault.armed:
            self._progress = _Progress(self.station.fault.armed)
        return self._progress

    def throttles(self) -> bool:
        if not self.station.fault.meet("Throttle"):
            return False
        self.progress.reads += 1
        return self.progress.reads % _ONE_READ_IN != 0

    def subjects(self, collections: set[str]) -> list[str]:
        if not (fault := self.station.fault.armed):
            return []
        named = {"State": fault.state_collection, "Checkpoint": fault.checkpoint_collection}
        return [subject for subject, collection in named.items() if collection in collections]

    def spoils(self, name: str) -> bool:
        is_state = "State" in self.subjects({wire.collection_of(name)})
        return is_state and self.progress.writes[name] == 0


class Exchange:
    """One call. If it touches both state and a checkpoint, it is told as two."""

    def __init__(self, faults: Faults, method: wire.Method | None) -> None:
        self._was_answered = False
        self._faults, self._method = faults, method
        self._calls: dict[str | None, Call] = {}
        self._unconfirmed: deque[tuple[Counter[str], list[str]]] = deque()

    def ask(self, data: bytes) -> None:
        """Raises `RefusedError` if the request must not go on."""
        if not self._method:
            return
        request = self._method.request(data)
        subjects = self._faults.subjects(wire.collections_in(request))
        if self._method.operation == "Read":
            is_throttled = self._faults.throttles()
            self._begin(subjects, is_throttled, self._faults.requests.of(data))
            if is_throttled:
                raise RefusedError(StatusCode.RESOURCE_EXHAUSTED, "Quota exceeded.")
        elif names := wire.names_in(request):  # A transaction that only read commits nothing.
            self._begin(subjects)
            if (subjects or not self._faults.station.fault.armed) and wire.GARBAGE in data:
                # Or the damage would be real. A task may still be in hand once the fault is lifted.
                raise RefusedError(StatusCode.INVALID_ARGUMENT, "It holds corrupted data.")
            writes = self._faults.progress.writes
            writes.update(names)
            self._unconfirmed.append((writes, names))

    def answer(self, data: bytes) -> bytes:
        self._was_answered = True
        if not self._method:
            return data
        if self._method.operation == "Write":
            self._confirm(self._method, self._method.response(data))
            return data
        if not self._faults.station.fault.meet("Corrupt"):
            return data
        response = self._method.response(data)
        documents = wire.documents_in(response)
        subjects = self._faults.subjects({wire.collection_of(each.name) for each in documents})
        if "Checkpoint" in subjects and "Checkpoint" in self._calls:
            self._calls["Checkpoint"].fields["found"] = True
        spoiled = [each for each in documents if self._faults.spoils(each.name)]
        if not spoiled:
            return data
        for found in spoiled:
            wire.corrupt(found)
        if "State" not in self._calls:
            self._begin(["State"])
        # Now, so that it comes before whatever the agent does about it.
        self._calls["State"].end("Answered", status=0, faulted=True)
        return bytes(response.SerializeToString())

    def end(self, what: Ending, **fields: Any) -> None:
        if what == "Failed" and not self._calls:
            self._begin([])
        for call in self._calls.values():
            call.end(what, **fields)

    def close(self) -> None:
        for writes, names in self._unconfirmed:
            writes.subtract(names)
        if self._was_answered:  # Clients leave once they have the document that they asked for.
            self.end("Answered", status=0)
        self.end("Abandoned")

    def _begin(
        self, subjects: list[str], faulted: bool = False, request: int | None = None
    ) -> None:
        self.end("Answered", status=0)  # On a stream, each request is a call.
        log, operation = self._faults.station.log, self._method and self._method.operation
        named: list[str | None] = [*subjects] or [None]
        self._calls = {
            subject: log.begin(
                "firestore", faulted, operation=operation, subject=subject, request=request
            )
            for subject in named
        }

    def _confirm(self, method: wire.Method, response: Any) -> None:
        is_handshake = method.name == "Write" and not response.write_results
        if is_handshake or not self._unconfirmed:
            return
        writes, names = self._unconfirmed.popleft()
        if method.name == "BatchWrite":  # Each of its writes may fail alone.
            writes.subtract(n for n, each in zip(names, response.status, strict=False) if each.code)
        elif method.name == "CreateDocument":  # Firestore may have chosen its name.
            writes[response.name] += 1
