"""Metrics that are advisory, disabled, or the user's own, under both methods."""

from datetime import timedelta

import pytest

from agentrollout.contract import ResultRecord
from rollout_analyzers import sequential, threshold
from rollout_analyzers.samples import SampleBuilder
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import MetricLimits

CUSTOM = {
    "refunded": {"type": "Rate", "tolerance": 1.2, "guard": 2},
    "liked": {"type": "Rate", "tolerance": 0.95, "guard": 0.8},
    "cost": {"type": "Mean", "tolerance": 1.1, "guard": 1.5},
    "score": {"type": "Mean", "tolerance": 0.9, "guard": 0.7},
}
USUAL = {"refunded": 0.05, "liked": 0.6, "cost": 0.2, "score": 4}


@pytest.fixture(params=["Sequential", "Threshold"])
def judge(request):
    def run(canary, stable, **limits):
        stages, limits = [Stage(canary=canary, stable=stable)], MetricLimits.model_validate(limits)
        if request.param == "Threshold":
            return threshold.judge(stages, limits)
        return sequential.judge(stages, limits, timedelta(hours=1))

    return run


def with_own(sample, tasks=None, **values):
    tasks = tasks or sample.tasks
    own = {
        name: Sums(
            count=tasks,
            total=tasks * value,
            squares=2 * tasks * value**2 if CUSTOM[name]["type"] == "Mean" else 0,
        )
        for name, value in (USUAL | values).items()
        if value is not None
    }
    return Sample(tasks=sample.tasks, sums=sample.sums | own)


def states(verdict, state):
    return [check.metric for check in verdict.checks if check.state == state]


def test_an_advisory_metric_is_shown_and_decides_nothing(judge, arm):
    verdict = judge(arm(3000, errored=0.08), arm(9000), errorRate={"advisory": True})
    assert (verdict.decision, states(verdict, "Failed")) == ("Promote", ["errorRate"])
    assert (verdict.may_raise_weight, verdict.harm_suspected) == (True, False)
    assert verdict.summary.endswith(
        "3,000 canary tasks; advisory: errorRate 8.0% against 2.0% on stable (limit 1.10x)"
    )


def test_an_advisory_metric_that_the_canary_omits_holds_nothing_up(judge, arm):
    canary, stable = arm(3000, tokens=None), arm(9000)
    assert judge(canary, stable).decision == "Open"
    assert judge(canary, stable, tokenUsage={"advisory": True}).decision == "Promote"


def test_a_disabled_metric_is_not_judged(judge, arm):
    verdict = judge(arm(3000, errored=0.08), arm(9000), errorRate={"disabled": True})
    assert verdict.decision == "Promote"
    assert "errorRate" not in [check.metric for check in verdict.checks]


def test_advisory_metrics_alone_promote_nothing(judge, arm):
    only_tokens = dict.fromkeys(("completed", "errored", "escalated", "duration", "context"))
    canary, stable = arm(3000, **only_tokens), arm(9000, **only_tokens)
    assert judge(canary, stable).decision == "Promote"
    assert judge(canary, stable, tokenUsage={"advisory": True}).decision == "Open"


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({}, []),
        ({"refunded": 0.01, "liked": 0.9, "cost": 0.1, "score": 5}, []),
        ({"refunded": 0.1}, ["refunded"]),
        ({"liked": 0.48}, ["liked"]),
        ({"cost": 0.3}, ["cost"]),
        ({"score": 2.8}, ["score"]),
    ],
)
def test_each_metric_of_ones_own_fails_in_its_own_direction(judge, arm, change, failed):
    verdict = judge(with_own(arm(3000), **change), with_own(arm(9000)), custom=CUSTOM)
    assert states(verdict, "Failed") == failed
    assert (verdict.decision == "Promote") == (not failed)


def test_a_rate_of_ones_own_is_named_as_a_percentage(judge, arm):
    verdict = judge(with_own(arm(3000), refunded=0.1), with_own(arm(9000)), custom=CUSTOM)
    assert verdict.summary.startswith("refunded 10.0% against 5.0% on stable (limit 1.20x)")


def test_a_rate_of_ones_own_that_never_happens_passes(judge, arm):
    canary, stable = with_own(arm(3000), refunded=0), with_own(arm(9000), refunded=0)
    assert judge(canary, stable, custom=CUSTOM).decision == "Promote"


@pytest.mark.parametrize("canary", [{"liked": None}, {"tasks": 1000}], ids=["never", "seldom"])
def test_a_canary_that_stops_reporting_ones_own_metric_is_not_promoted(judge, arm, canary):
    verdict = judge(with_own(arm(3000), **canary), with_own(arm(9000)), custom=CUSTOM)
    assert verdict.decision == "Open"
    assert "liked" in states(verdict, "MissingOnCanary")


def test_only_declared_metrics_of_the_declared_type_are_kept():
    builder = SampleBuilder(custom=MetricLimits(custom=CUSTOM).custom_definitions())
    for metrics in ({"refunded": True, "cost": 2, "other": 1}, {"refunded": 3}, {"refunded": 0}):
        builder.add(ResultRecord(task_id="t", outcome="completed", metrics=metrics))
    sample = builder.build()
    assert sample.of("refunded") == Sums(count=2, total=1)
    assert sample.of("cost") == Sums(count=1, total=2, squares=4)
    assert "other" not in sample.sums
