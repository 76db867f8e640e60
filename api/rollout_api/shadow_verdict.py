"""What a shadow's comparison concludes, in the form that status shows."""

from typing import Literal

from rollout_api.metrics import Shape
from rollout_api.model import Stored
from rollout_api.verdict import CheckState


class ShadowCheck(Stored):
    name: str
    """What is checked, such as `success`, `outputValidity` or `alignment`."""
    state: CheckState
    """`NotReported` is skipped. `MissingOnCanary`, which the baseline reports, blocks a pass."""
    summary: str
    """The numbers and the limit, in words."""
    advisory: bool = False
    """It is only shown, and has no part in the decision."""


class ClearedGuard(Stored):
    metric: str
    """One of the canary's metrics."""
    guard: float
    """The guard that was ruled out."""
    shape: Shape | None = None
    """What kind of metric it was then."""
    rules: str | None = None
    """For `ruleViolations`: a fingerprint of the rules as they were then."""


class ShadowVerdict(Stored):
    decision: Literal["Pass", "Rollback", "Changed", "Unlike", "Open"]
    """What the evidence alone says. `Unlike`: the control is too far from production."""
    reason: str
    """The cause, in one CamelCase word."""
    summary: str
    """The same in words, with the numbers."""
    checks: tuple[ShadowCheck, ...]
    """Each check against its limit."""
    pairs: int
    """The tasks that were compared."""
    alignment: float | None = None
    """The share of them on which the shadow is aligned with production."""
    control_alignment: float | None = None
    """The same for the control."""
    new_failures: int = 0
    """Tasks that production, or else the control, completed and the shadow failed or errored on."""
    fixes: int = 0
    """The other way round."""
    control_new_failures: int | None = None
    """Tasks that production completed, and the control failed or errored on."""
    control_fixes: int | None = None
    """The other way round."""
    cleared: tuple[ClearedGuard, ...] = ()
    """The canary's guards that are ruled out already."""
    clears_all: bool = False
    """No reported metric's guard is left for the canary."""


class Irregularities(Stored):
    """Results that did not simply pair up."""

    late: int = 0
    """Came after their task was judged, and were left out."""
    duplicate: int = 0
    """Came after another for the same task, and were left out."""
    redelivered: int = 0
    """Were of a task's second delivery."""
    malformed: int = 0
    """Could not be read."""
    unanswered: int = 0
    """Tasks that were delivered and never answered. Each is a failure."""
    undelivered: int = 0
    """Tasks that were dropped before delivery. None is a failure."""
    overwritten: int = 0
    """Tasks where one track's document may have replaced the other's. None is judged."""
