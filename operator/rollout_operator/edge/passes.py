"""What one pass over one rollout works with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from rollout_api.connections import Connections
from rollout_api.keys import Track
from rollout_api.spec import Spec
from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_backends.alarm import Alarm
from rollout_backends.errors import BackendError
from rollout_backends.probes import Probes
from rollout_backends.results import Results
from rollout_backends.shadow.collecting import Collector
from rollout_backends.stores.opening import Stores
from rollout_operator.children import Owner
from rollout_operator.edge.brokers import Broker
from rollout_operator.edge.claiming import Claimant
from rollout_operator.edge.kube import Kube
from rollout_operator.revisions import Document, Revision
from rollout_operator.suites import Gate

if TYPE_CHECKING:
    from rollout_operator.checking.running import Runner


@dataclass
class Memory:
    """Kept between passes only to save work. Losing it changes no decision."""

    uid: str
    connection: str
    config_maps: frozenset[str] = frozenset()
    revisions: dict[str, Revision] = field(default_factory=dict)
    applied: dict[Track, tuple[str, str, int]] = field(default_factory=dict)
    """The digest of what was sent, and the uid and generation that came of it."""
    refusals: dict[Track, tuple[str, Fault]] = field(default_factory=dict)
    """The revision that the API server refused, and why."""
    release_refusal: Fault | None = None
    lanes_refusal: Fault | None = None
    claimant: Claimant = field(default_factory=Claimant)
    results: tuple[tuple[Broker, datetime], Results] | None = None
    """The reader for the period that began then, on that connection."""
    alarm: tuple[tuple[Broker, int], Alarm] | None = None
    """For that attempt, on that connection."""
    collector: tuple[Broker, Collector] | None = None
    watched_attempt: int = 0
    may_have_shadow: bool = True
    """False once a pass has found, and left, nothing of a shadow."""
    gate: tuple[str, Gate | Fault] | None = None
    """What came of the suite's ConfigMap, when it had the content with that digest."""
    probes: tuple[Broker, Probes] | None = None
    runner: "Runner | None" = None
    may_have_check: bool = True
    """False once a pass has found, and left, nothing of a check."""
    drills_swept_at: datetime | None = None
    """None if the rollout has not been seen to have drills."""

    async def stop_check(self) -> None:
        runner, self.runner = self.runner, None
        if runner:
            await runner.close()

    async def close(self) -> None:
        """Stop what runs between passes."""
        await self.stop_check()
        if self.alarm:
            await self.alarm[1].close()


@dataclass(frozen=True)
class Pass:
    rollout: Document
    owner: Owner
    spec: Spec
    status: Status
    kube: Kube
    broker: Broker | None
    connections: Connections
    stores: Stores
    lease: timedelta
    wake: Callable[[], None]
    """Asks for another pass at once."""
    has_slot: Callable[[], bool]
    memory: Memory


def fault_of(error: BackendError) -> Fault:
    return Fault(reason=error.reason, message=str(error))
