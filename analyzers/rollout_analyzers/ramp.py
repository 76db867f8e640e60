"""The rules of a canary's pace, which the operator follows and forecasts must know."""

import math

from rollout_api.evidence import Sums

_TASKS_TO_STEP_UP = (5, 20)
_MIN_TIMED_TASKS = 5


def tasks_to_step_up(step: int, *, is_vouched_for: bool) -> int:
    """The new canary tasks that this position in `weights` needs before the next.

    A revision whose shadow ruled out a guard has done hundreds of real tasks already.
    """
    return 1 if is_vouched_for else _TASKS_TO_STEP_UP[step > 0]


def slow_task_seconds(durations: Sums) -> float:
    """How long results are set aside after a new weight: about the 95th percentile.

    Under a heavy tail it is longer, because much of the mean then lies past that percentile.
    """
    if durations.count < _MIN_TIMED_TASKS:
        return math.inf
    mean = durations.total / durations.count
    variance = max(durations.squares / durations.count - mean**2, 0)
    return max(mean + 2 * math.sqrt(variance), 3 * variance / mean if mean else 0)


def settling_seconds(durations: Sums, timeout: float) -> float:
    """How long a weight is served before a promotion, by the canary's own durations.

    Its slowest tasks are the last to report, so until then it looks quicker and cheaper than it
    is. The wait is a multiple of the mean duration weighted by duration, which grows as they do.
    """
    weighted = durations.squares / durations.total if durations.total else 0
    return min(20 * weighted, 8 * timeout)
