"""What one condition found, and how a drill's findings add up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rollout_evals.chaos.drills.observed import Observed


@dataclass(frozen=True)
class Finding:
    state: Literal["Passed", "Failed", "NotRun"]
    message: str
    measurements: dict[str, float] = field(default_factory=dict)
    despite_outage: bool = False
    """No failure of a real server could explain it."""


Condition = Callable[[Observed], Finding]


def conclude(seen: Observed, conditions: Sequence[Condition], *, has_fault: bool) -> Finding:
    if has_fault and not seen.faulted:
        return Finding("NotRun", seen.outage or "No call of the agent's met the fault.")
    findings = [condition(seen) for condition in conditions]
    if seen.crashes:
        message = "The agent exited, or was killed for its memory. It must outlive the fault."
        findings.insert(0, Finding("Failed", message, {"crashes": seen.crashes}))
    measured = {name: round(n, 3) for each in findings for name, n in each.measurements.items()}
    failed = [each for each in findings if each.state == "Failed"]
    if failed and seen.outage and not any(each.despite_outage for each in failed):
        return Finding("NotRun", seen.outage, measured)
    deciding = failed or [each for each in findings if each.state == "NotRun"] or findings
    return Finding(deciding[0].state, " ".join(each.message for each in deciding), measured)
