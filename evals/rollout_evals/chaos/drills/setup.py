"""What every drill of a run is given."""

from dataclasses import dataclass

from rollout_api.drills import DrillLimits, Drills
from rollout_api.spec import Tasks
from rollout_backends.origin import Origin
from rollout_evals.agents.payloads import Payload


@dataclass(frozen=True)
class Setup:
    settings: Drills
    tasks: Tasks
    probe_tasks: tuple[Payload, ...]
    """From `settings.probes`, or else from the scenarios of `checks`."""
    origin: Origin = Origin("", "")  # noqa: RUF009 - it is frozen
    """The user's consumer. A dry run needs none."""

    @property
    def limits(self) -> DrillLimits:
        return self.settings.limits
