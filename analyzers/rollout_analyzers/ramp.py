"""The rules of a canary's pace, which the operator follows and forecasts must know."""

import math

from rollout_api.evidence import Sums

_TASKS_TO_STEP_UP = (5, 20)
_MIN_TIMED_TASKS = 5


def tasks_to_step_up(step: int) -> int:
    """The new canary tasks that this position in `weights` needs before the next."""
    return _TASKS_TO_STEP_UP[step > 0]


def slow_task_seconds(durations: Sums) -> float:
    """About the 95th percentile, which is how long results are set aside after a new weight."""
    if durations.count < _MIN_TIMED_TASKS:
        return math.inf
    mean = durations.total / durations.count
    return mean + 2 * math.sqrt(max(durations.squares / durations.count - mean**2, 0))
