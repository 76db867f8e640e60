"""What a run of drills found. It is stored, and holds no payload."""

from datetime import datetime
from typing import Literal

from rollout_api.model import Stored

DRILLS_KEY = "drills.json"


def drills_name(rollout: str) -> str:
    """The ConfigMap that holds each drill's last result, as a `DrillRun` under `DRILLS_KEY`."""
    return f"{rollout}-drills"


class DrillResult(Stored):
    drill: str
    state: Literal["Passed", "Failed", "NotRun"]
    message: str
    """What happened, with the numbers, or which setting is missing."""
    measurements: dict[str, float] = {}
    seconds: float = 0
    revision: str | None = None
    """In the ConfigMap, where a result may be an earlier run's. So is `began_at`."""
    began_at: datetime | None = None


class DrillRun(Stored):
    format: Literal[1] = 1
    namespace: str
    rollout: str
    revision: str
    began_at: datetime
    results: tuple[DrillResult, ...]
