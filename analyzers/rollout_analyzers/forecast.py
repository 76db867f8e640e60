"""About how many more canary tasks a verdict needs, if both tracks go on as they have."""

import math
from collections.abc import Callable, Sequence

from rollout_analyzers.estimates import RATES
from rollout_api.evidence import Sample, Stage, Sums, pooled

_MIN_TASKS = 10
# Further out than this, the answer would hang on digits of the rates that are not known yet.
_HORIZON_TASKS = 10_000
_HORIZON_MULTIPLE = 100
_BISECTIONS = 8
# A rare event's rate is mostly luck at first, so it is drawn towards stable's by this many events.
_PRIOR_EVENTS = 10


def tasks_to_go(
    stages: Sequence[Stage], is_decided: Callable[[Sequence[Stage]], bool]
) -> int | None:
    """None when there is too little to go by, or when more tasks are not what is missing."""
    so_far = pooled(stages)
    served = [s for s in stages if s.stable.tasks and s.canary.tasks >= _MIN_TASKS]
    if min(so_far.canary.tasks, so_far.stable.tasks) < _MIN_TASKS or is_decided(stages):
        return None
    current = served[-1] if served else so_far
    stable_per_canary = current.stable.tasks / current.canary.tasks
    canary = _expected_canary(so_far)

    def suffices(tasks: float) -> bool:
        future = Stage(
            canary=_resized(canary, tasks),
            stable=_resized(so_far.stable, tasks * stable_per_canary),
        )
        return is_decided([*stages, future])

    low, high = 1.0, float(max(_HORIZON_TASKS, _HORIZON_MULTIPLE * so_far.canary.tasks))
    if not suffices(high):
        return None
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return round(float(f"{high:.2g}"))


def _expected_canary(so_far: Stage) -> Sample:
    sums = dict(so_far.canary.sums)
    for metric in RATES:
        canary, stable = so_far.canary.of(metric), so_far.stable.of(metric)
        if canary.count and stable.total:
            prior_tasks = _PRIOR_EVENTS * stable.count / stable.total
            rate = (canary.total + _PRIOR_EVENTS) / (canary.count + prior_tasks)
            sums[metric] = Sums(count=canary.count, total=rate * canary.count)
    return Sample(tasks=so_far.canary.tasks, sums=sums)


def _resized(sample: Sample, tasks: float) -> Sample:
    factor = tasks / sample.tasks
    sums = {
        metric: Sums(count=s.count * factor, total=s.total * factor, squares=s.squares * factor)
        for metric, s in sample.sums.items()
    }
    return Sample(tasks=math.ceil(tasks), sums=sums)
