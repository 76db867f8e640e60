"""What a run of drills found. It is stored, and holds no payload."""

from datetime import datetime
from typing import Literal

from rollout_api.model import Stored


class DrillResult(Stored):
    drill: str
    state: Literal["Passed", "Failed", "NotRun"]
    message: str
    """What happened, with the numbers, or which setting is missing."""
    measurements: dict[str, float] = {}
    seconds: float = 0


class DrillRun(Stored):
    format: Literal[1] = 1
    namespace: str
    rollout: str
    revision: str
    began_at: datetime
    results: tuple[DrillResult, ...]
