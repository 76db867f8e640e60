"""What an analyzer concludes, in the form that status shows."""

from typing import Literal

from rollout_api.metrics import Shape
from rollout_api.model import Stored

CheckState = Literal["Passed", "Failed", "Open", "NotReported", "MissingOnCanary"]


class Check(Stored):
    """One metric against its limits."""

    metric: str
    """One of the six, one of `custom`, or `ruleViolations`."""
    shape: Shape | None = None
    """A `Rate`, a `Mean`, or a `Share`, whose limits are absolute."""
    advisory: bool = False
    """Its state does not count towards the verdict."""
    state: CheckState
    """`NotReported` is skipped. `MissingOnCanary`, which stable reports, blocks promotion."""
    canary: float | None = None
    """The canary's rate or mean."""
    stable: float | None = None
    """Stable's rate or mean."""
    ratio: float | None = None
    """Canary over stable, compared stage by stage."""
    tolerance: float
    """The harm that is accepted."""
    guard: float
    """The harm that must be ruled out before promotion."""
    harm_evidence: float | None = None
    """`Sequential`: the e-value for being past the tolerance. 100 rolls back, and 20 more for
    each custom metric."""
    safety_evidence: float | None = None
    """`Sequential`: the e-value for being inside the guard. 20 passes."""
    clustering: float | None = None
    """`Sequential`: how many tasks count as one, because they come in bursts or share a key."""
    summary: str
    """The same in words."""

    @property
    def fails_verdict(self) -> bool:
        return self.state == "Failed" and not self.advisory


class Verdict(Stored):
    """What the evidence says so far."""

    decision: Literal["Promote", "Rollback", "Open"]
    """What the evidence alone says. Minimum durations and counts apply on top of it."""
    summary: str
    """The same in words, with the numbers."""
    checks: tuple[Check, ...]
    """One for each metric."""
    canary_tasks: int
    """The canary's tasks that were judged."""
    stable_tasks: int
    """Stable's tasks that they were compared with."""
    may_raise_weight: bool
    """No metric shows a sign of harm."""
    harm_suspected: bool
    """Short of a rollback, but too much for `PromoteIfNoHarm`."""
    tasks_to_go: int | None = None
    """About how many more canary tasks an open verdict needs."""


class Forecast(Stored):
    """When the canary's verdict is expected. It is renewed as evidence grows."""

    verdict_at_seconds: float | None = None
    """The time served by then. Absent if no verdict is in sight."""
    verdict_at_tasks: int | None = None
    """The canary's tasks by the time that the evidence suffices."""
    basis: str = ""
    """The rate of tasks and the baseline that it rests on."""
    warning: str | None = None
    """That it, or the shadow before it, exceeds `maxDuration`, and what to change."""
    warned: bool = False
    """An Event has said so in this attempt."""
    made_at_seconds: float = 0
    """The time served when it was made."""
    made_at_tasks: int = 0
    """Both tracks' tasks when it was made."""
    made_for: str = ""
    """A fingerprint of the settings that it was made for."""
