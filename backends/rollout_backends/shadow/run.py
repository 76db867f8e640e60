"""What a collector is asked for, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from rollout_analyzers.violations.inspecting import Inspector
from rollout_api.keys import SHADOW_TRACKS, Track
from rollout_api.metrics import Definition
from rollout_api.pair_tally import PairTally
from rollout_api.shadow import Shadow
from rollout_api.shadow_verdict import Irregularities
from rollout_backends.jetstream import NANOSECONDS
from rollout_backends.lanes import Lane
from rollout_backends.origin import Origin

DELIVERIES = 2
"""So that an eviction is not a failure."""


@dataclass(frozen=True)
class Run:
    id: str
    """Names the attempt."""
    shadow: Shadow
    origin: Origin
    task_timeout: timedelta
    custom: tuple[Definition, ...] = ()
    """The user's own metrics, and `ruleViolations` if there is an inspector."""
    inspector: Inspector | None = None

    @property
    def tracks(self) -> tuple[Track, ...]:
        return SHADOW_TRACKS if self.shadow.has_control else ("shadow",)

    @property
    def patience(self) -> timedelta:
        """The longest that a copy can spend on all its deliveries."""
        ack_wait = timedelta(seconds=self.origin.ack_wait / NANOSECONDS)
        return DELIVERIES * (self.task_timeout + ack_wait)


@dataclass(frozen=True)
class Progress:
    tally: PairTally
    irregularities: Irregularities
    tokens: int
    """Spent by the shadow and the control: each record once, whether it is judged or not."""
    waiting: int
    """Copies that are not yet judged."""
    replay_left: int
    """Of those, the replayed ones."""
    replayed: int
    """How many tasks the run started in the past."""
    is_full: bool
    """The routers should stop copying, or the mirror will drop copies that are not judged."""
    lanes: Mapping[Track, Lane]
