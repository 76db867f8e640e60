"""A tally's checks, and the verdict that follows from them."""

from collections.abc import Sequence
from typing import Literal

from rollout_analyzers import sequential
from rollout_analyzers.findings import all_passed
from rollout_analyzers.shadow import behaviour, costs, failures
from rollout_analyzers.shadow.behaviour import ALIGNMENT, LIKENESS
from rollout_analyzers.shadow.checks import omitted
from rollout_analyzers.shadow.custom import custom_checks
from rollout_analyzers.shadow.guards import examine_guards
from rollout_analyzers.shadow.tally_keys import VALIDITY, custom_name
from rollout_analyzers.shadow.violations import rule_checks
from rollout_analyzers.wording import format_count, format_list
from rollout_api.metrics import RULE_VIOLATIONS, Limits, Metric, MetricLimits
from rollout_api.pair_tally import PairTally
from rollout_api.shadow import ShadowRules
from rollout_api.shadow_verdict import ClearedGuard, ShadowCheck, ShadowVerdict

_Decision = Literal["Pass", "Rollback", "Changed", "Unlike", "Open"]

_HARMS = {
    RULE_VIOLATIONS: "RuleViolations",
    "outputValidity": "OutputInvalid",
    "success": "MoreFailures",
    "newFailures": "MoreFailures",
    "errors": "MoreErrors",
    Metric.TASK_DURATION: "Slower",
    Metric.TOKEN_USAGE: "Costlier",
}
_METRIC_BEHIND: dict[str, Metric] = {
    "success": Metric.COMPLETION_RATE,
    "newFailures": Metric.COMPLETION_RATE,
    "errors": Metric.ERROR_RATE,
    **{metric: metric for metric in Metric},
}


def judge(
    tally: PairTally, rules: ShadowRules, limits: MetricLimits, *, concurrent: bool = True
) -> ShadowVerdict:
    """`concurrent` says that both sides ran at the same time, so that durations compare closely."""
    if not tally.pairs:
        summary = "no pairs yet"
        return ShadowVerdict(decision="Open", reason="NoPairs", summary=summary, checks=(), pairs=0)
    checks = _checks(tally, rules, limits, concurrent)
    decision, reason, summary = _decide([check for check in checks if not check.advisory], limits)
    summary += "".join(f"; {c.summary}" for c in checks if c.advisory and c.state == "Failed")
    if rules.method == "Threshold" and decision in ("Pass", "Changed"):
        summary += costs.unjudged_tokens(tally)
    missing = {check.name for check in checks if check.state == "MissingOnCanary"}
    # What holds up the shadow is still in doubt, even if no pair has been counted for it yet.
    in_doubt = any(c.state in ("Open", "MissingOnCanary") and not c.advisory for c in checks)
    aligned = behaviour.alignment_table(tally)
    carries = tally.controlled and decision not in ("Rollback", "Unlike")
    findings = examine_guards(tally, limits) if carries else []
    passed = (f.comparison.estimate.definition for f in findings if f.state == "Passed")
    return ShadowVerdict(
        decision=decision,
        reason=reason,
        summary=f"{summary}, {format_count(tally.pairs, 'pair')}",
        checks=tuple(checks),
        pairs=tally.pairs,
        alignment=aligned.after / aligned.pairs if aligned.pairs else None,
        control_alignment=aligned.before / aligned.pairs if tally.likeness.pairs else None,
        new_failures=tally.shadow_changes.lost,
        fixes=tally.shadow_changes.gained,
        control_new_failures=tally.control_changes.lost if tally.likeness.pairs else None,
        control_fixes=tally.control_changes.gained if tally.likeness.pairs else None,
        cleared=tuple(
            ClearedGuard(
                metric=metric.name,
                guard=metric.limits.guard,
                shape=metric.shape,
                rules=metric.rulebook.fingerprint if metric.rulebook else None,
            )
            for metric in passed
            if missing.isdisjoint((metric.name, custom_name(metric.name)))
        ),
        clears_all=bool(findings) and all_passed(findings) and not in_doubt,
    )


def _checks(
    tally: PairTally, rules: ShadowRules, limits: MetricLimits, concurrent: bool
) -> list[ShadowCheck]:
    has_schema = rules.output_schema is not None
    if rules.method == "Threshold":
        checks = [
            failures.new_failures(tally, rules.max_new_failures),
            failures.validity(tally, allow_chance=False, has_schema=has_schema),
            costs.added_latency(tally, rules.max_added_latency),
        ]
    else:
        drift = 1 if concurrent else sequential.DRIFT
        checks = [
            failures.success(tally, limits.completion_rate),
            failures.errors(tally, limits.error_rate),
            failures.validity(tally, allow_chance=True, has_schema=has_schema),
            costs.cost(tally, Metric.TASK_DURATION, limits.task_duration, drift),
            costs.cost(tally, Metric.TOKEN_USAGE, limits.token_usage),
            *custom_checks(tally, limits),
        ]
    checks += rule_checks(tally, limits, rules)
    # Harm on the tasks that do have a measurement stands. Some have no check of their own.
    by_name = {check.name: check for check in checks}
    own = {custom_name(metric): its for metric, its in limits.custom.items()}
    measured = (VALIDITY, Metric.TASK_DURATION, Metric.TOKEN_USAGE, Metric.CONTEXT_UTILIZATION)
    for name in (*measured, *(name for name in own if name in by_name)):
        has_failed = name in by_name and by_name[name].state == "Failed"
        if not has_failed and (absent := omitted(name, tally)):
            by_name[name] = absent
    behind = {name: limits.of(metric) for name, metric in _METRIC_BEHIND.items()} | own
    behind[RULE_VIOLATIONS] = limits.rule_violations
    checks = [c for name, found in by_name.items() if (c := _overridden(found, behind.get(name)))]
    checks.append(behaviour.alignment(tally, rules))
    if tally.likeness.pairs:
        checks.append(behaviour.likeness(tally))
    return checks


def _overridden(check: ShadowCheck, limits: Limits | None) -> ShadowCheck | None:
    if limits and limits.disabled:
        return None
    if limits and limits.advisory:
        return check.model_copy(update={"advisory": True, "summary": f"advisory: {check.summary}"})
    return check


def _decide(checks: Sequence[ShadowCheck], limits: MetricLimits) -> tuple[_Decision, str, str]:
    failed = {check.name: check.summary for check in checks if check.state == "Failed"}
    reasons = _HARMS | {custom_name(m): m[0].upper() + m[1:] for m in sorted(limits.custom)}
    if harms := [name for name in reasons if name in failed]:
        return "Rollback", reasons[harms[0]], "; ".join(failed[name] for name in harms)
    if LIKENESS in failed:
        return "Unlike", "IsolationUnlikeProduction", failed[LIKENESS]
    if missing := [check.summary for check in checks if check.state == "MissingOnCanary"]:
        return "Open", "MeasurementMissing", "; ".join(missing)
    if still_open := [check.name for check in checks if check.state == "Open"]:
        # Under Threshold, that one is open only while nothing completes.
        idle = [c.summary for c in checks if c.state == "Open" and c.name == "newFailures"]
        parts = [f"{format_list(still_open)} still open", *idle, *failed.values()]
        return "Open", "TooFewPairs", "; ".join(parts)
    if ALIGNMENT in failed:
        return "Changed", "BehaviourChanged", f"no harm, but {failed[ALIGNMENT]}"
    aligned = next(check.summary for check in checks if check.name == ALIGNMENT)
    return "Pass", "NoHarm", f"no harm, and {aligned}"
