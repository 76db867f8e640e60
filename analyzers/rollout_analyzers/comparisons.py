"""The terms on which each metric is judged, so that a broken stable does not block its own fix.

A stable that errors at once on most tasks is fast, cheap and never escalates. Task for task, its
fix looks slower and costlier. So once the canary is shown to complete far more, those costs are
compared per completed task.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from rollout_analyzers.estimates import Estimate, mean
from rollout_analyzers.evalues import SHOWN, log_harm
from rollout_api.evidence import Stage
from rollout_api.metrics import Definition, Limits, Metric, MetricLimits
from rollout_api.verdict import CheckState

# Completion above 1.1x is a repair. A smaller one fits inside the costs' default tolerances.
_REPAIR = Limits(tolerance=1.1, guard=1.32)
# Less than 1, because the bets on a repair that would pass 100% completion are lost from the start.
_PLAUSIBLE = math.log(0.5)
_NEXT_TO_NOTHING = 0.05
# Against a stable that fails most tasks, an unlucky start says little about a repair.
_MOSTLY_FAILING = 0.5
_FIRST_TASKS = 20


class Basis(Enum):
    PER_TASK = auto()
    UNSETTLED = auto()
    """Per task, but the canary may yet prove to be a repair, so the metric cannot fail."""
    PER_COMPLETED_TASK = auto()
    NOT_COMPARABLE = auto()


@dataclass(frozen=True)
class Comparison:
    estimate: Estimate
    basis: Basis = Basis.PER_TASK
    scale: float = 1
    """What the limits are multiplied by."""
    may_be_a_burst: bool = False
    """Whatever harm it shows has not lasted yet."""

    @property
    def metric(self) -> str:
        return self.estimate.metric

    @property
    def limits(self) -> Limits:
        return self.estimate.definition.limits

    @property
    def unjudged_state(self) -> CheckState | None:
        skipped: CheckState | None = "NotReported" if self.basis is Basis.NOT_COMPARABLE else None
        return self.estimate.absence or skipped

    @property
    def is_within_tolerance(self) -> bool:
        return self.estimate.is_within(self.limits.tolerance * self.scale)

    @property
    def may_fail(self) -> bool:
        if self.estimate.breaches and self.estimate.breaches.unknown_of_stable:
            return False
        return self.basis is not Basis.UNSETTLED and not self.may_be_a_burst


def compare(stages: Sequence[Stage], limits: MetricLimits) -> list[Comparison]:
    estimates = {d.name: Estimate.of(d, stages) for d in limits.definitions()}
    completion = estimates.get(Metric.COMPLETION_RATE) or Estimate.of(
        limits.definition(Metric.COMPLETION_RATE), stages
    )
    basis = basis_of_costs(completion)
    return [
        Comparison(estimate, basis, _scale(estimate, completion, basis))
        if _is_cost(estimate.definition)
        else Comparison(estimate)
        for estimate in estimates.values()
    ]


def _is_cost(definition: Definition) -> bool:
    """Something that work brings with it, and that a task which errors at once is spared."""
    is_spared = definition.name != Metric.ERROR_RATE and definition.shape != "Share"
    return is_spared and not definition.limits.is_floor and not definition.rulebook


def basis_of_costs(completion: Estimate) -> Basis:
    if not completion.has_data:
        return Basis.PER_TASK
    repair = log_harm(completion, _REPAIR)
    stable_rate = mean(completion.stable) or 0
    if repair >= SHOWN:
        ratio = completion.ratio or math.inf
        comparable = min(stable_rate, 1 / ratio) >= _NEXT_TO_NOTHING
        return Basis.PER_COMPLETED_TASK if comparable else Basis.NOT_COMPARABLE
    looks_repaired = completion.canary.total > 0 and completion.is_within(_REPAIR.tolerance)
    if completion.canary.count < _FIRST_TASKS:
        unsettled = looks_repaired or stable_rate < _MOSTLY_FAILING
    else:
        unsettled = looks_repaired and repair > _PLAUSIBLE
    return Basis.UNSETTLED if unsettled else Basis.PER_TASK


def _scale(cost: Estimate, completion: Estimate, basis: Basis) -> float:
    """How many more completions stand behind an observation on the canary than on stable."""
    if basis is not Basis.PER_COMPLETED_TASK or completion.ratio is None:
        return 1
    # A task that errors often reports no tokens, and a mean that leaves it out needs no allowance.
    # A gauge's count is not of tasks. It has no squares, and neither has a rate.
    if cost.canary.squares and cost.stable.squares and cost.canary_tasks and cost.stable_tasks:
        reported_on_stable = cost.stable.count / cost.stable_tasks
        reported_on_canary = cost.canary.count / cost.canary_tasks
        if reported_on_stable < reported_on_canary:
            return max(1, completion.ratio * reported_on_stable / reported_on_canary)
    return max(1, completion.ratio)
