import math
from dataclasses import replace
from datetime import timedelta

import pytest

from rollout_analyzers.forecasts.baseline import Kind, Measure, measured, typical
from rollout_analyzers.forecasts.outlook import SLOW, Outlook
from rollout_analyzers.forecasts.phrasing import as_deadline
from rollout_analyzers.forecasts.schedule import Position
from rollout_analyzers.forecasts.shadowed import Shadowed
from rollout_analyzers.forecasts.underway import resumed, tasks_to_go
from rollout_api.evidence import Stage
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.model import parse_duration
from rollout_api.shadow import Shadow
from rollout_api.shadow_verdict import ClearedGuard
from rollout_api.spec import Canary

LIMITS = MetricLimits()
HOUR = 3600


def outlook(per_minute=5, **canary):
    spec = Canary.model_validate(canary)
    return Outlook(spec, per_minute / 60, typical(spec.analysis.metrics))


def test_the_schedule_ramps_after_each_warm_up_and_falls_back_when_held():
    spans = outlook(600).schedule.spans
    assert [span.share for span in spans] == [0.1, 0.25, 0.5, 0.1]
    assert [span.end / HOUR for span in spans] == [2, 4, 24, math.inf]
    assert [round(span.begin % HOUR) for span in spans] == [87] * 4
    assert outlook(600).without_deadline().schedule.spans[-1].share == 0.5


def test_a_quiet_step_waits_for_its_tasks():
    first, second, *_ = outlook(0.1, maxDuration="100h").schedule.spans
    assert [round(span.tasks * span.share) for span in (first, second)] == [5, 20]


def test_the_weight_does_not_rise_for_a_version_that_already_looks_harmful():
    worse = replace(outlook(), ratios={Metric.TASK_DURATION: 2})
    assert {span.share for span in worse.schedule.spans} == {0.1}


def test_the_minimums_hold_back_a_promotion_but_no_rollback():
    assert outlook(500).verdict().seconds == 2 * HOUR
    assert outlook(500, minTasks=100_000).verdict().seconds > 8 * HOUR
    assert replace(outlook(500), ratios={Metric.ERROR_RATE: 5}).verdict().seconds < HOUR / 2


def test_the_slow_case_is_slower_and_an_advisory_metric_holds_nothing_up():
    usual = outlook().verdict().canary_tasks
    assert outlook().verdict(SLOW).canary_tasks > 1.5 * usual
    advisory = {"errorRate": {"advisory": True}, "escalationRate": {"disabled": True}}
    assert outlook(analysis={"metrics": advisory}).verdict().canary_tasks < usual / 2


def test_bursts_cost_tasks_at_a_busy_rate():
    def tasks(per_minute):
        return outlook(per_minute, weights=[10]).verdict().canary_tasks

    assert tasks(5000) > 2 * tasks(5)


def test_kinds_hasten_a_rollback():
    def tasks(*kinds):
        baseline = {**typical(LIMITS), Metric.TOKEN_USAGE: Measure(1000, 2.5, kinds=kinds)}
        worse = replace(outlook(), baseline=baseline, ratios={Metric.TOKEN_USAGE: 1.4})
        return worse.verdict().canary_tasks

    assert tasks(Kind(0.8, 0.25, 0.08), Kind(0.2, 4, 0.08)) < tasks() / 2


def test_cleared_guards_are_left_out(arm):
    underway = replace(
        outlook(), past=[Stage(stable=arm(200), canary=arm(20))], at=Position(HOUR / 2)
    )
    cleared = [
        ClearedGuard(metric=metric, guard=LIMITS.of(metric).guard)
        for metric in Metric
        if metric != Metric.TASK_DURATION
    ]
    with_shadow = resumed(replace(underway, cleared=cleared)).verdict().canary_tasks
    assert with_shadow < resumed(underway).verdict().canary_tasks / 3


@pytest.mark.parametrize(("duration", "harmed"), [(33, []), (60, [Metric.TASK_DURATION])])
def test_a_difference_is_believed_only_when_it_is_hard_to_doubt(arm, duration, harmed):
    past = [Stage(stable=arm(270), canary=arm(30, duration=duration))]
    assert resumed(replace(outlook(), past=past, at=Position(HOUR))).harmed == harmed


@pytest.mark.parametrize(
    ("tasks", "change"),
    [(5, {}), (200, {"tokens": None}), (5000, {}), (500, {"errored": 0.5})],
    ids=["too few tasks", "missing metric", "passed", "failed"],
)
def test_two_samples_get_no_forecast_where_more_tasks_are_not_the_answer(arm, tasks, change):
    assert tasks_to_go(Stage(canary=arm(tasks, **change), stable=arm(9 * tasks)), LIMITS) is None


def test_a_few_tasks_move_the_baseline_little_and_many_replace_it(arm):
    def errors(tasks):
        stages = [Stage(stable=arm(tasks, errored=0.2, tokens=None))]
        baseline = measured(stages, LIMITS, typical(LIMITS))
        assert Metric.TOKEN_USAGE not in baseline
        return baseline[Metric.ERROR_RATE].mean

    assert errors(5) < 0.05
    assert errors(5000) == pytest.approx(0.2, abs=0.005)


def test_a_replay_spares_the_canary_as_far_as_history_and_tokens_go():
    def days(history=math.inf, **shadow):
        canary = Shadowed(Shadow(**shadow), outlook(0.1), history).canary()
        return timedelta(seconds=canary.verdict().seconds).days

    assert days(replay=4000) == 0
    assert days(replay=4000, method="Threshold") > 20
    assert days(replay=4000, history=100) == days(replay=4000, max_tokens=10**6) == days() > 10


@pytest.mark.parametrize("seconds", [1, 3599, 3601, 47.5 * HOUR, 1e6, 99_999 * HOUR])
def test_a_suggested_deadline_is_one_that_the_spec_takes_and_is_long_enough(seconds):
    assert parse_duration(as_deadline(seconds)).total_seconds() >= seconds


def test_a_promotion_waits_for_slow_tasks_at_the_weight_that_it_has_reached():
    busy = outlook(5000, minDuration="0s", analysis={"burst": "1s"})
    assert busy.verdict().seconds == pytest.approx(20 * 30 * 1.9, rel=0.01)
    assert replace(busy, timeout=60).verdict().seconds == 8 * 60
