"""The share of tasks that a canary will be served, and when its results will count."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from rollout_analyzers import ramp
from rollout_analyzers.forecasts.baseline import Baseline, Measure
from rollout_api.evidence import Sums
from rollout_api.metrics import Metric
from rollout_api.spec import Canary


@dataclass(frozen=True)
class Position:
    """How far a canary has come. Every time in a forecast is in seconds served."""

    seconds: float = 0
    step: int = 0
    step_began: float = 0
    step_tasks: int = 0
    """The canary's tasks since the step began."""


@dataclass(frozen=True)
class Span:
    begin: float
    end: float
    rate: float
    """Tasks a second, on both tracks together."""
    share: float
    since: float = 0
    """When the share was set, which is a warm-up before its results count."""

    @property
    def tasks(self) -> float:
        return (self.end - self.begin) * self.rate


@dataclass(frozen=True)
class Schedule:
    spans: tuple[Span, ...]
    """The last has no end."""

    def until(self, seconds: float) -> list[Span]:
        return [replace(s, end=min(s.end, seconds)) for s in self.spans if s.begin < seconds]

    def canary_tasks(self, seconds: float) -> float:
        return sum(span.tasks * span.share for span in self.until(seconds))

    def time_of(self, canary_tasks: float) -> float:
        for span in self.spans:
            if canary_tasks <= span.tasks * span.share:
                break
            canary_tasks -= span.tasks * span.share
        return span.begin + max(canary_tasks, 0) / (span.rate * span.share)


def schedule(
    canary: Canary,
    rate: float,
    warm_up: float,
    at: Position,
    may_rise: Callable[[Schedule, float], bool],
    *,
    is_vouched_for: bool,
) -> Schedule:
    """`may_rise` is asked at each step whether the evidence by then lets the weight go up."""
    spans: list[Span] = []
    began, tasks = at.step_began, at.step_tasks
    for step in range(min(at.step, len(canary.weights) - 1), len(canary.weights)):
        span = Span(
            max(at.seconds, began + warm_up), math.inf, rate, canary.weights[step] / 100, began
        )
        owed = max(0, ramp.tasks_to_step_up(step, is_vouched_for=is_vouched_for) - tasks)
        end = max(
            began + canary.step_duration.total_seconds(), span.begin + owed / (rate * span.share)
        )
        if step + 1 == len(canary.weights) or not may_rise(Schedule((*spans, span)), end):
            spans.append(span)
            break
        spans.append(replace(span, end=end))
        began, tasks = end, 0
    return Schedule(tuple(_held(canary, Schedule(tuple(spans)), warm_up, at)))


def _held(canary: Canary, ramped: Schedule, warm_up: float, at: Position) -> Iterator[Span]:
    """An inconclusive canary goes back to its first weight. Other policies end it there."""
    if canary.on_inconclusive != "Hold":
        yield from ramped.spans
        return
    deadline = max(at.seconds, canary.max_duration.total_seconds())
    first = Span(deadline, math.inf, ramped.spans[0].rate, canary.weights[0] / 100, deadline)
    before = ramped.until(deadline)
    yield from before
    has_risen = before and before[-1].share != first.share
    yield replace(first, begin=deadline + warm_up) if has_risen else first


def warm_up_seconds(baseline: Baseline, rate: float, timeout: float) -> float:
    """Until a slow task's time has passed, or the lanes have been empty."""
    duration = baseline.get(Metric.TASK_DURATION)
    if not duration:
        return 0
    in_hand = min(rate * duration.mean, 50)
    until_empty = -math.expm1(-in_hand) * math.expm1(in_hand) / rate
    return min(timeout, ramp.slow_task_seconds(_timed(duration)), until_empty)


def settling_seconds(baseline: Baseline, timeout: float) -> float:
    duration = baseline.get(Metric.TASK_DURATION)
    return ramp.settling_seconds(_timed(duration), timeout) if duration else 0


def _timed(duration: Measure) -> Sums:
    count = 1000
    total = count * duration.mean
    return Sums(count=count, total=total, squares=total * duration.mean * (1 + duration.spread))
