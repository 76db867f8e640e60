"""What a pass shows of one rollout, as numbers. Only `info` has a label that users can grow."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple, get_args

from rollout_api.candidate import Candidate
from rollout_api.drill_results import DrillRun
from rollout_api.metrics import Rulebook
from rollout_api.status import Phase, Result, Status
from rollout_api.verdict import Check
from rollout_operator.planning.steps import rejection
from rollout_operator.planning.validating import past_guard
from rollout_operator.planning.world import Queues
from rollout_operator.witnessing import Sighting

_DRILL_NAME = re.compile(r"[a-z0-9-]{1,40}")
_MOST_DRILLS = 24

LAST_PASS = "last_pass_timestamp_seconds"
MEANINGS = {
    "info": "1, with stable's `revision` and the `candidate`'s",
    "phase": "1 for the present `phase`, 0 for the others",
    "held": "1 while a person is needed, with the `reason`",
    "progressing": "1 during an attempt, with the `reason` for where it stands",
    "rolled_back": "1 while the spec's revision is one that was rolled back, with the `reason`",
    "past_guard": "1 for each `metric` on which stable is shown to be past its guard, or else 0",
    LAST_PASS: "When the operator last looked at the rollout and decided",
    "last_conclusion_timestamp_seconds": "When an attempt last ended with this `result`",
    "ready_pods": "Ready pods, by `track`",
    "sticky": "1 if tasks are routed by a sticky key",
    "weight_ratio": "The share of tasks that the canary should get",
    "measured_share_ratio": "The share that it got in this attempt",
    "attempt_seconds": "How long this attempt's shadow has worked and its canary been served",
    "attempt_trials": "How many trials of this attempt's check have been run",
    "evidence_gap": "1 while an attempt's results cannot be read or are missing, with the `reason`",
    "evidence_tasks": "Tasks that were judged, by `track`",
    "evidence_tasks_to_go": "About how many more canary tasks a verdict needs",
    "evidence_coverage_ratio": "Results over routed tasks, on the track that has fewer",
    "check_state": "1 for the `state` of each `metric`",
    "check_advisory": "1 for each `metric` that is shown and decides nothing, 0 for the others",
    "check_value": "The rate or mean of each `metric`, by `track`",
    "check_ratio": "Canary over stable, for each `metric`",
    "check_limit": "Each `metric`'s `limit`: tolerance or guard",
    "check_evidence": "Each `metric`'s e-value, `of` harm or safety",
    "shadow_pairs": "Tasks that the shadow was compared on",
    "shadow_alignment_ratio": "Alignment with production, by `track`: shadow or control",
    "backlog_tasks": "Every unfinished task: at the origin, in a lane or in hand",
    "lane_tasks": "Tasks by `track` and `state`: queued, in_hand, and for stable at_origin",
    "lane_deliveries_total": "Deliveries to pods, by `track`",
    "dead_letters": "Tasks that used up their deliveries on stable",
    "drill_result": "1 for the `state` of each `drill`'s last result",
    "drill_timestamp_seconds": "When the run that gave each `drill`'s last result began",
    "drills_timestamp_seconds": "When the last run of drills began, or 0 if there was none",
}


class Reading(NamedTuple):
    name: str
    value: float | None
    """None leaves the series out: zero would be a claim."""
    labels: Mapping[str, str] = {}


def read(sighting: Sighting, now: float) -> Iterator[Reading]:
    status, world = sighting.status, sighting.world
    yield Reading(LAST_PASS, now)
    yield from _standing(status, world.wanted)
    yield from _settings(sighting)
    regressed = past_guard(sighting.spec, status)
    yield from (Reading("past_guard", 1, {"metric": metric}) for metric in regressed)
    if not regressed:
        yield Reading("past_guard", 0)
    yield Reading("ready_pods", world.stable.ready, {"track": "stable"})
    yield Reading("ready_pods", world.canary.ready, {"track": "canary"})
    if status.candidate:
        yield from _attempt(status, status.candidate)
    # These outlive their attempt, so that a dashboard shows what decided it.
    yield from _analysis(status)
    yield from _comparison(status)
    if world.queues:
        yield from _queues(world.queues)
    if sighting.spec.drills:
        yield from _drills(sighting.drills)


def _flag(name: str, reason: str | None) -> Reading:
    return Reading(name, 1, {"reason": reason}) if reason else Reading(name, 0)


def _raised(status: Status, kind: str) -> str | None:
    condition = status.raised(kind)
    return condition.reason if condition else None


def _standing(status: Status, wanted: str | None) -> Iterator[Reading]:
    revisions = {"revision": status.stable, "candidate": status.candidate}
    yield Reading("info", 1, {label: of.revision for label, of in revisions.items() if of})
    for phase in get_args(Phase):
        yield Reading("phase", status.phase == phase, {"phase": phase})
    yield _flag("held", _raised(status, "Held"))
    yield _flag("progressing", _raised(status, "Progressing"))
    rejected = None if status.candidate else rejection(status, wanted)
    yield _flag("rolled_back", rejected.reason if rejected else None)
    yield Reading("weight_ratio", status.weight / 100)
    for result in get_args(Result):
        at = next((e.at.timestamp() for e in status.history if e.result == result), None)
        yield Reading("last_conclusion_timestamp_seconds", at, {"result": result})


def _settings(sighting: Sighting) -> Iterator[Reading]:
    yield Reading("sticky", sighting.spec.tasks.sticky_header is not None)
    rules = Rulebook() if sighting.spec.checks else None
    for metric in sighting.spec.canary.analysis.metrics.with_rules(rules).definitions():
        limits, name = metric.limits, {"metric": str(metric.name)}
        yield Reading("check_advisory", limits.advisory, name)
        for limit, value in (("tolerance", limits.tolerance), ("guard", limits.guard)):
            yield Reading("check_limit", value, name | {"limit": limit})


def _attempt(status: Status, candidate: Candidate) -> Iterator[Reading]:
    evidence, shadowed = candidate.evidence, candidate.shadow.ran_seconds if candidate.shadow else 0
    yield Reading("attempt_seconds", shadowed + evidence.served_seconds)
    yield Reading("attempt_trials", status.check.finished if status.check else 0)
    missing = "LowCoverage" if evidence.short_since_seconds is not None else None
    gap = evidence.gap.reason if evidence.gap else missing
    yield _flag("evidence_gap", None if status.promotion else gap)


def _from_percent(percent: float | None) -> float | None:
    return None if percent is None else percent / 100


def _analysis(status: Status) -> Iterator[Reading]:
    if not (report := status.analysis):
        return
    yield Reading("measured_share_ratio", _from_percent(report.measured_share))
    yield Reading("evidence_coverage_ratio", _from_percent(report.coverage))
    yield Reading("evidence_tasks", report.verdict.stable_tasks, {"track": "stable"})
    yield Reading("evidence_tasks", report.verdict.canary_tasks, {"track": "canary"})
    yield Reading("evidence_tasks_to_go", report.verdict.tasks_to_go)
    for check in report.verdict.checks:
        yield from _check(check)


def _check(check: Check) -> Iterator[Reading]:
    metric = {"metric": check.metric}
    yield Reading("check_state", 1, metric | {"state": check.state})
    yield Reading("check_value", check.stable, metric | {"track": "stable"})
    yield Reading("check_value", check.canary, metric | {"track": "canary"})
    yield Reading("check_ratio", check.ratio, metric)
    yield Reading("check_evidence", check.harm_evidence, metric | {"of": "harm"})
    yield Reading("check_evidence", check.safety_evidence, metric | {"of": "safety"})


def _comparison(status: Status) -> Iterator[Reading]:
    if status.comparison:
        verdict = status.comparison.verdict
        yield Reading("shadow_pairs", verdict.pairs)
        yield Reading("shadow_alignment_ratio", verdict.alignment, {"track": "shadow"})
        yield Reading("shadow_alignment_ratio", verdict.control_alignment, {"track": "control"})


def _queues(queues: Queues) -> Iterator[Reading]:
    yield Reading("backlog_tasks", queues.origin_backlog + queues.stored)
    yield Reading("dead_letters", queues.dead_letters)
    yield Reading("lane_tasks", queues.origin_backlog, {"track": "stable", "state": "at_origin"})
    for track, lane in (("stable", queues.stable), ("canary", queues.canary)):
        yield Reading("lane_tasks", lane.queued, {"track": track, "state": "queued"})
        yield Reading("lane_tasks", lane.in_hand, {"track": track, "state": "in_hand"})
        yield Reading("lane_deliveries_total", lane.deliveries, {"track": track})


def _drills(run: DrillRun | None) -> Iterator[Reading]:
    yield Reading("drills_timestamp_seconds", run.began_at.timestamp() if run else 0)
    if not run:
        return
    # Whoever may write a ConfigMap in the namespace can put anything there.
    results = {each.drill: each for each in run.results if _DRILL_NAME.fullmatch(each.drill)}
    for result in islice(results.values(), _MOST_DRILLS):
        drill, began_at = {"drill": result.drill}, result.began_at or run.began_at
        state = "Skipped" if result.is_skipped else result.state
        yield Reading("drill_result", 1, drill | {"state": state})
        yield Reading("drill_timestamp_seconds", began_at.timestamp(), drill)
