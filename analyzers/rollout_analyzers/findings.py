"""What a method concluded about each metric, and the rule for promotion that all methods share."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollout_analyzers.comparisons import Comparison
from rollout_api.verdict import CheckState


@dataclass(frozen=True)
class Finding:
    comparison: Comparison
    state: CheckState
    log_harm: float | None = None
    log_safety: float | None = None
    carried_over: bool = False
    """It passed because the shadow ruled out its guard."""
    ratio_by_kind: float | None = None
    """Canary over stable on tasks of the same kind, where that was used."""

    @property
    def counts(self) -> bool:
        """Towards the verdict."""
        return not self.comparison.limits.advisory


def enforced(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.counts]


def any_failed(findings: Sequence[Finding]) -> bool:
    return any(finding.state == "Failed" for finding in enforced(findings))


def breaks_new_rule(finding: Finding) -> bool:
    """One that stable is not known to. However few the tasks, that is not promoted."""
    breaches = finding.comparison.estimate.breaches
    return bool(breaches and breaches.is_unexcused)


def task_counts(findings: Sequence[Finding]) -> tuple[int, int]:
    """The canary's tasks and stable's."""
    estimate = findings[0].comparison.estimate
    return estimate.canary_tasks, estimate.stable_tasks


def all_passed(findings: Sequence[Finding]) -> bool:
    """Skipping every metric is not passing, and neither is a track without tasks."""
    states = {finding.state for finding in enforced(findings)} - {"NotReported"}
    return states == {"Passed"} and all(task_counts(findings))
