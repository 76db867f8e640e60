"""What stable's tasks are like, as far as the speed of a verdict depends on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rollout_analyzers.estimates import spread
from rollout_api.breakdown import Breakdown
from rollout_api.evidence import Stage, Sums, pooled
from rollout_api.metrics import SHAPES, Definition, Metric, MetricLimits

# A rate or a spread is mostly luck at first, so it is drawn towards a guess worth this many tasks.
_GUESS_TASKS = 50
_MOST_KINDS = 12


@dataclass(frozen=True)
class Kind:
    share: float
    size: float
    """Its mean over that of all tasks."""
    spread: float


@dataclass(frozen=True)
class Measure:
    mean: float
    spread: float = 0
    """Of a mean: the squared coefficient of variation."""
    reported: float = 1
    """The share of tasks that have it."""
    kinds: tuple[Kind, ...] = ()


Baseline = Mapping[str, Measure]
"""By metric. One that is absent is not reported."""

_TYPICAL: Baseline = {
    Metric.COMPLETION_RATE: Measure(0.92),
    Metric.ERROR_RATE: Measure(0.02),
    Metric.ESCALATION_RATE: Measure(0.05),
    Metric.TASK_DURATION: Measure(30, spread=0.9),
    Metric.TOKEN_USAGE: Measure(10_000, spread=1.7),
    Metric.CONTEXT_UTILIZATION: Measure(0.55),
}


def typical(limits: MetricLimits) -> Baseline:
    """What is assumed of an agent about which nothing is known."""
    return {**_TYPICAL, **{own.name: _guess(own) for own in limits.custom_definitions()}}


def _guess(own: Definition) -> Measure:
    if own.rulebook:
        return Measure(0)
    if own.shape == "Mean":
        return Measure(1, spread=1)
    return Measure(0.9 if own.limits.is_floor else 0.05)


def measured(
    stages: Sequence[Stage], limits: MetricLimits, prior: Baseline | None = None
) -> Baseline:
    """From stable's side of the stages, and drawn towards `prior` while they hold few tasks."""
    stable, guesses = pooled(stages).stable, {**typical(limits), **(prior or {})}
    if not stable.tasks:
        return prior or guesses
    guess_tasks = _GUESS_TASKS if prior else 0
    shapes = SHAPES | {own.name: own.shape for own in limits.custom_definitions()}
    by_kind = sum((stage.by_kind for stage in stages if stage.by_kind), Breakdown())
    baseline = {}
    for metric, guess in guesses.items():
        if not (sums := stable.of(metric)).count:
            continue
        doubt = guess_tasks / (guess_tasks + sums.count)
        own = Measure(sums.total / sums.count, reported=min(1, sums.count / stable.tasks))
        if shapes[metric] == "Rate":
            own = replace(own, mean=min(1, own.mean + doubt * (guess.mean - own.mean)))
        elif shapes[metric] == "Mean":
            blend = spread(sums) + doubt * (guess.spread - spread(sums))
            own = replace(own, spread=blend, kinds=_kinds(by_kind, metric, sums))
        baseline[metric] = own
    return baseline


def _kinds(by_kind: Breakdown, metric: str, whole: Sums) -> tuple[Kind, ...]:
    cells = sorted(by_kind.cells.get(metric, {}).values(), reverse=True)[:_MOST_KINDS]
    kinds = (Sums(count=cell[0], total=cell[1], squares=cell[2]) for cell in cells if cell[0] > 1)
    return tuple(
        Kind(
            share=kind.count / whole.count,
            size=kind.total / kind.count * whole.count / whole.total,
            spread=spread(kind),
        )
        for kind in kinds
        if whole.total
    )
