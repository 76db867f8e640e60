"""Those that are told of each pass once its decision is written: metrics and notifications."""

from dataclasses import dataclass
from typing import Protocol

from rollout_api.drill_results import DrillRun
from rollout_api.spec import Spec
from rollout_api.status import Status
from rollout_backends.names import Names
from rollout_operator.planning.events import Event
from rollout_operator.planning.world import World


@dataclass(frozen=True)
class Sighting:
    spec: Spec
    status: Status
    world: World
    events: tuple[Event, ...]
    drills: DrillRun | None = None
    """They decide nothing, so they are no part of the world."""


class Witness(Protocol):
    """No method may block or raise."""

    def see(self, sighting: Sighting) -> None: ...

    def confirm(self, names: Names) -> None:
        """The last sighting still holds."""

    def forget(self, names: Names) -> None: ...
