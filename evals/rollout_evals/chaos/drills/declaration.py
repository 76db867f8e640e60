"""What a drill consists of."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce

from pydantic.alias_generators import to_snake

from rollout_api.model import format_duration
from rollout_evals.chaos.drills.findings import Condition
from rollout_evals.chaos.drills.setup import Setup
from rollout_evals.chaos.drills.stage import START_SECONDS, Stage
from rollout_evals.chaos.proxy.protocol import FaultKind, Service

_WATCHED: tuple[Service, ...] = ("model", "auth", "firestore")


@dataclass(frozen=True)
class Drill:
    number: int
    name: str
    fault: str
    """In words, as is `passes`. Both may name a limit in braces."""
    passes: str
    service: Service | None
    """Where the fault is. `spec.drills` must name it."""
    kind: FaultKind | None
    steps: Callable[[Stage], Awaitable[None]]
    conditions: tuple[Condition, ...]
    also_needs: tuple[str, ...] = ()
    """Paths in `spec.drills`."""
    also_through: Service | None = None
    """It goes through the proxy too, if `spec.drills` names it."""
    lasts: str | None = None
    """The limit that gives the fault's `seconds`."""
    tasks_in_turn: str | None = None
    """The limit that says how many tasks it sends, if many."""
    needs_redelivery: bool = False

    @property
    def needs(self) -> tuple[str, ...]:
        return (*filter(None, [self.service]), *self.also_needs)

    def services(self, setup: Setup) -> set[Service]:
        """Those that go through the proxy: more than the fault's, so that any outage is seen."""
        wanted = (self.service, self.also_through, *_WATCHED)
        return {each for each in wanted if each and _setting(setup, each)}

    def describe(self, setup: Setup) -> tuple[str, str]:
        """The fault and the pass condition, with the user's limits."""
        limits = {
            name: format_duration(value) if isinstance(value, timedelta) else value
            for name, value in setup.limits
        }
        return self.fault.format(**limits), self.passes.format(**limits)

    def obstacle(self, setup: Setup) -> str | None:
        """Why it cannot be run, as far as the spec says."""
        missing = [path for path in self.needs if _setting(setup, path) is None]
        if not setup.probe_tasks:
            missing.insert(0, "probes")
        if missing:
            return f"Set {' and '.join(f'spec.drills.{path}' for path in missing)}."
        if self.needs_redelivery and setup.tasks.core:
            return "Core NATS delivers at most once, so this fault may lose any agent's task."
        return None

    def fault_seconds(self, setup: Setup) -> float | None:
        return getattr(setup.limits, self.lasts).total_seconds() if self.lasts else None

    def longest_seconds(self, setup: Setup) -> float:
        """If every task took all of `tasks.timeout`. The drill and its copy are ended then."""
        turns = 4 + (getattr(setup.limits, self.tasks_in_turn) if self.tasks_in_turn else 0)
        waits = turns * setup.tasks.timeout + 2 * setup.limits.recovery + setup.limits.reassignment
        return START_SECONDS + (self.fault_seconds(setup) or 0) + float(waits.total_seconds())


def _setting(setup: Setup, path: str) -> object:
    settings: object = setup.settings
    return reduce(lambda at, name: at and getattr(at, to_snake(name)), path.split("."), settings)
