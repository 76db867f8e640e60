"""What a run of drills found. It is stored, and holds no payload."""

from typing import Any, Literal

from pydantic import AwareDatetime, ValidationError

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
    began_at: AwareDatetime | None = None
    is_skipped: bool | None = None
    """In the ConfigMap: it lacks a setting and was not asked for by name, which is no alarm."""


class DrillRun(Stored):
    format: Literal[1] = 1
    namespace: str
    rollout: str
    revision: str
    began_at: AwareDatetime
    results: tuple[DrillResult, ...]


def stored_run(config_map: dict[str, Any] | None) -> DrillRun | None:
    """None if there is no such ConfigMap, or it holds something else."""
    try:
        return DrillRun.model_validate_json(((config_map or {}).get("data") or {})[DRILLS_KEY])
    except (KeyError, ValidationError):
        return None
