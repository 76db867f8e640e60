"""Findings as the Verdict that status shows: every number finite and short."""

import math
from collections.abc import Sequence

from rollout_analyzers.estimates import mean
from rollout_analyzers.findings import Finding, all_passed, task_counts
from rollout_analyzers.summaries import describe_check, describe_verdict
from rollout_api.verdict import Check, Verdict

_LOG_LARGEST_SHOWN = math.log(1e6)
_CLUSTERING_SHOWN = 1.2


def build_verdict(
    findings: Sequence[Finding],
    *,
    roll_back: bool,
    may_raise_weight: bool,
    harm_suspected: bool,
    tasks_to_go: int | None = None,
    left_out: int = 0,
) -> Verdict:
    canary_tasks, stable_tasks = task_counts(findings)
    return Verdict(
        decision="Rollback" if roll_back else "Promote" if all_passed(findings) else "Open",
        summary=describe_verdict(findings, tasks_to_go, left_out),
        checks=tuple(_check(finding) for finding in findings),
        canary_tasks=canary_tasks,
        stable_tasks=stable_tasks,
        may_raise_weight=may_raise_weight,
        harm_suspected=harm_suspected,
        tasks_to_go=tasks_to_go,
    )


def _check(finding: Finding) -> Check:
    comparison = finding.comparison
    clustering = comparison.estimate.clustering
    return Check(
        metric=comparison.metric,
        shape=comparison.estimate.definition.shape,
        advisory=not finding.counts,
        state=finding.state,
        canary=_measured(mean(comparison.estimate.canary)),
        stable=_measured(mean(comparison.estimate.stable)),
        ratio=_measured(comparison.estimate.ratio),
        tolerance=_rounded(comparison.limits.tolerance * comparison.scale),
        guard=_rounded(comparison.limits.guard * comparison.scale),
        harm_evidence=_evalue(finding.log_harm),
        safety_evidence=_evalue(finding.log_safety),
        clustering=round(clustering, 1) if clustering >= _CLUSTERING_SHOWN else None,
        summary=describe_check(finding),
    )


def _evalue(logarithm: float | None) -> float | None:
    if logarithm is None:
        return None
    return round(_rounded(math.exp(min(logarithm, _LOG_LARGEST_SHOWN))), 4)


def _measured(value: float | None) -> float | None:
    return None if value is None else _rounded(value)


def _rounded(value: float) -> float:
    # The largest floats would round up to infinity.
    return float(f"{min(value, 1e300):.4g}")
