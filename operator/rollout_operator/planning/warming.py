"""The warm-up: the start of a period, whose results are not fair evidence.

Quick failures finish first. So while tasks from before the period are still finishing, a track
that has just been given more looks worse than it is.
"""

import math
from collections.abc import Iterable

from rollout_analyzers import ramp
from rollout_api.candidate import Evidence, Period
from rollout_api.evidence import Sample, Sums
from rollout_api.metrics import Metric
from rollout_operator.planning.steps import Context


def note_idle_lanes(context: Context, period: Period) -> Period:
    queues = context.world.queues
    if period.counting or period.idle_at or not queues or queues.stable.work or queues.canary.work:
        return period
    return period.but(idle_at=context.now)


def is_warm(context: Context, evidence: Evidence, period: Period) -> bool:
    """Once the lanes have been empty, or about the 95th percentile of a task's time has passed."""
    if period.counting:
        return True
    finished_until = period.read_until - context.scrape_lag
    if period.idle_at and period.idle_at <= finished_until:
        return True
    seconds = min(context.spec.tasks.timeout.total_seconds(), _slow_task(context, evidence, period))
    return (finished_until - period.since).total_seconds() > seconds


def _slow_task(context: Context, evidence: Evidence, period: Period) -> float:
    # While most tasks are still in hand, only the quick ones have been timed.
    has_turned_over = period.warm_up.stable.tasks >= period.inherited
    if not has_turned_over or not _is_in_seconds(context):
        return math.inf
    stages = (*evidence.stages, period.warm_up)
    return ramp.slow_task_seconds(_durations(stage.stable for stage in stages))


def settling_seconds(context: Context, evidence: Evidence) -> float:
    if not _is_in_seconds(context):
        return 0
    durations = _durations(stage.canary for stage in evidence.stages)
    return ramp.settling_seconds(durations, context.spec.tasks.timeout.total_seconds())


def _durations(samples: Iterable[Sample]) -> Sums:
    return sum((sample.of(Metric.TASK_DURATION) for sample in samples), Sums())


def _is_in_seconds(context: Context) -> bool:
    """Only by its name is a user's own series known to be."""
    prometheus = context.spec.canary.analysis.prometheus
    if not prometheus or not prometheus.series:
        return True
    own = prometheus.series.task_duration
    return bool(own and own.histogram and own.histogram.endswith("_seconds"))
