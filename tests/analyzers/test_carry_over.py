from datetime import timedelta

import pytest

from rollout_analyzers import sequential
from rollout_api.evidence import Stage
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.shadow_verdict import ClearedGuard

LIMITS = MetricLimits()
ALL = [ClearedGuard(metric=metric, guard=LIMITS.of(metric).guard) for metric in Metric]


def judged(stable, canary, cleared=ALL, limits=LIMITS):
    return sequential.judge([Stage(stable=stable, canary=canary)], limits, timedelta(0), cleared)


def test_a_quiet_canary_is_promoted_on_the_shadows_evidence(arm):
    assert judged(arm(100), arm(20), cleared=()).decision == "Open"
    verdict = judged(arm(100), arm(20))
    assert verdict.decision == "Promote"
    assert verdict.checks[1].summary.endswith("the shadow ruled out 2.00x")


@pytest.mark.parametrize(
    ("stable", "canary", "decision"),
    [
        (100, {"tasks": 0}, "Open"),
        (100, {"tasks": 20, "completed": 0.8, "errored": 0.15}, "Open"),
        (100, {"tasks": 20, "completed": 0.5, "errored": 0.45}, "Rollback"),
        (100, {"tasks": 20, "tokens": None}, "Open"),
        (5, {"tasks": 20, "completed": 0, "errored": 1}, "Open"),
    ],
)
def test_the_canarys_own_tasks_still_count(arm, stable, canary, decision):
    assert judged(arm(stable), arm(**canary)).decision == decision


@pytest.mark.parametrize(
    ("limits", "decision"),
    [
        ({"errorRate": {"guard": 1.5}}, "Open"),
        ({"errorRate": {"guard": 3}}, "Promote"),
        ({"completionRate": {"guard": 0.92}}, "Open"),
        ({"completionRate": {"guard": 0.8}}, "Promote"),
    ],
)
def test_a_guard_that_was_tightened_must_be_ruled_out_again(arm, limits, decision):
    assert judged(arm(100), arm(20), limits=MetricLimits(**limits)).decision == decision
