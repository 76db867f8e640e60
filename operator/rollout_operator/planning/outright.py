"""Failure so gross that it need not wait for the tasks that are still in hand."""

from datetime import timedelta

from rollout_analyzers import sequential
from rollout_analyzers.findings import any_failed
from rollout_api.candidate import Counts
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import Metric
from rollout_api.spec import Analysis


def fails_outright(analysis: Analysis, seen: Stage, routed: Counts) -> bool:
    """The canary fails most tasks, and is condemned even if all that it still holds go well."""
    canary = _outcomes(seen.canary, max(seen.canary.tasks, routed.canary))
    completed, errored = canary.of(Metric.COMPLETION_RATE), canary.of(Metric.ERROR_RATE)
    mostly_fails = 2 * completed.total < completed.count or 2 * errored.total > errored.count
    if analysis.method != "Sequential" or not mostly_fails:
        return False
    stable = _outcomes(seen.stable, min(seen.stable.tasks, routed.stable))
    stage = Stage(stable=stable, canary=canary)
    findings = sequential.examine([stage], analysis.metrics, timedelta(0))
    return any_failed(findings)


def _outcomes(sample: Sample, tasks: int) -> Sample:
    """The same failures, out of this many tasks."""
    completed, errored = sample.of(Metric.COMPLETION_RATE), sample.of(Metric.ERROR_RATE)
    sums = {}
    if completed.count:
        failures = min(tasks, completed.count - completed.total)
        sums[Metric.COMPLETION_RATE] = Sums(count=tasks, total=tasks - failures)
    if errored.count:
        sums[Metric.ERROR_RATE] = Sums(count=tasks, total=min(tasks, errored.total))
    return Sample(tasks=tasks, sums=sums)
