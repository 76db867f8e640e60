"""Other projects' rules, reimplemented from their source. Neither project was run.

Both serve 10% for two hours, and are given the product's limits and a fair set-up.
"""

import math
from dataclasses import replace
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.verdicts.canaries import Outcome
from benchmarks.verdicts.fleets import METRICS
from benchmarks.verdicts.streams import CANARY, STABLE, Floats, Stream
from benchmarks.verdicts.workloads import Change, Workload
from rollout_api.metrics import SHAPES, Metric, MetricLimits

WEIGHT = 10
MINUTES = 120
WINDOW_MINUTES = 10
FAILED_CHECKS = 10

_LIMITS = [MetricLimits().of(metric) for metric in METRICS]
_WORSE = np.array([-1 if limits.is_floor else 1 for limits in _LIMITS])
_IS_ABSOLUTE = np.array([SHAPES[metric] == "Share" for metric in METRICS])
# Nobody would set a limit of twice nothing.
_LEAST_LIMITS: dict[str, float] = {Metric.ERROR_RATE: 0.02, Metric.ESCALATION_RATE: 0.04}

_DEVIATIONS = NormalDist().inv_cdf(0.99)  # an interval of 98%
_SHARE_OF_SHIFT = 0.25


def window_check(stream: Stream) -> Outcome:
    """Flagger and Argo Rollouts. The limits are the guards, times stable's true, calm figures."""
    counts, totals = _by_minute(stream, CANARY)
    return judge_windows(counts, totals, _limits_for(stream.workload))


def judge_windows(counts: Floats, totals: Floats, limits: Floats) -> Outcome:
    """Each minute the last ten are held to fixed limits, and failed checks are never forgiven.

    Flagger also fails an empty window, which would roll back any quiet fleet. Here it is skipped.
    """
    means = _means(_in_window(counts), _in_window(totals))
    failures = np.cumsum((_WORSE * (means - limits) > 0).any(axis=1))
    tasks = np.cumsum(counts[:, 0])
    if failures[-1] >= FAILED_CHECKS:
        minute = int(np.searchsorted(failures, FAILED_CHECKS))
        return Outcome("Rollback", int(tasks[minute]), minute + 1)
    return Outcome("Promote" if tasks[-1] else "Open", int(tasks[-1]), len(tasks))


def mann_whitney(stream: Stream) -> Outcome:
    """Kayenta: once, on each minute's values, against a baseline of the canary's size.

    Every metric is critical, only the bad direction fails, and the allowed effect is the tolerance.
    """
    counts, totals = _by_minute(stream, CANARY)
    canary, baseline = _means(counts, totals).T, _means(*_by_minute(stream, STABLE)).T
    tasks = int(counts[:, 0].sum())
    for at, limits in enumerate(_LIMITS):
        own, other = (values[at][~np.isnan(values[at])] for values in (canary, baseline))
        if not len(own) or not len(other):
            continue
        allowed = limits.tolerance * (1 if _IS_ABSOLUTE[at] else other.mean())
        worse = _WORSE[at]
        if worse * (own.mean() - allowed) > 0 and is_higher(worse * own, worse * other):
            return Outcome("Rollback", tasks, MINUTES, metric=METRICS[at])
    return Outcome("Promote" if tasks else "Open", tasks, MINUTES)


def is_higher(canary: Floats, baseline: Floats) -> bool:
    """The whole interval of the Hodges-Lehmann shift is above a quarter of that shift."""
    shifts = np.sort(np.subtract.outer(canary, baseline), axis=None)
    size = len(canary) + len(baseline)
    _, ties = np.unique(np.concatenate([canary, baseline]), return_counts=True)
    variance = len(shifts) / 12 * (size + 1 - (ties**3 - ties).sum() / (size * (size - 1)))
    lowest = math.floor(len(shifts) / 2 - _DEVIATIONS * math.sqrt(max(variance, 0)) - 0.5)
    return lowest >= 0 and bool(shifts[lowest] > _SHARE_OF_SHIFT * abs(np.median(shifts)))


def _by_minute(stream: Stream, track: int) -> tuple[Floats, Floats]:
    """Counts and totals by minute and metric, of WEIGHT percent of the tasks."""
    counts, totals = np.zeros((2, MINUTES, len(METRICS)))
    number = 0
    while stream.begins(number) < 60 * MINUTES:
        tasks, number = stream.batch(number), number + 1
        is_own = (tasks.draw if track == CANARY else 100 - tasks.draw) < WEIGHT
        minutes = (tasks.shows[:, track] // 60).astype(int)
        rows = is_own & (tasks.arrives > 0) & (minutes < MINUTES)
        values = tasks.values[rows, track]
        np.add.at(counts, minutes[rows], ~np.isnan(values))
        np.add.at(totals, minutes[rows], np.nan_to_num(values))
    return counts, totals


def _in_window(by_minute: Floats) -> Floats:
    padded = np.pad(by_minute, ((WINDOW_MINUTES - 1, 0), (0, 0)))
    return np.asarray(sliding_window_view(padded, WINDOW_MINUTES, axis=0).sum(axis=2))


def _means(counts: Floats, totals: Floats) -> Floats:
    return totals / np.where(counts > 0, counts, np.nan)


@cache
def _limits_for(workload: Workload) -> Floats:
    calm = replace(workload, spells=None, keys=None)
    values = Stream(calm, Change(), rate=200_000).batch(0).values[:, STABLE]
    usual = _means((~np.isnan(values)).sum(axis=0), np.nansum(values, axis=0))
    limits = np.array([limits.guard for limits in _LIMITS]) * np.where(_IS_ABSOLUTE, 1, usual)
    return np.asarray(np.maximum(limits, [_LEAST_LIMITS.get(metric, 0) for metric in METRICS]))
