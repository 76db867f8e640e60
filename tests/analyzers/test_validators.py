from datetime import UTC, datetime

import pytest

from rollout_analyzers import baselines, validators
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import MetricLimits

NOW = datetime(2026, 1, 1, tzinfo=UTC)
DEFAULTS = MetricLimits()
OWN = {
    "solved": {"type": "Rate", "tolerance": 0.95, "guard": 0.8},
    "cost": {"type": "Mean", "tolerance": 1.1, "guard": 1.5},
}
RATES = {"completionRate": 0.92, "errorRate": 0.02, "escalationRate": 0.05, "solved": 0.7}
MEANS = {"taskDuration": 30, "tokenUsage": 1000, "cost": 0.2, "contextUtilization": 0.5}


def tasks(count=250, **changes):
    sums = {
        name: Sums(count=count, total=count * value, squares=2 * count * value**2 * (name in MEANS))
        for name, value in (RATES | MEANS | changes).items()
    }
    return Sample(tasks=count, sums=sums)


def promoted(limits=DEFAULTS, **changes):
    return baselines.at_promotion(Stage(canary=tasks(3000, **changes)), (), limits)


def after(known, looks, limits=DEFAULTS):
    for look in looks:
        known = validators.validate(known, look, limits, bursts=5, now=NOW)
    return known


def raised(known, limits=DEFAULTS, **options):
    return [v.metric for v, _ in validators.regressions(known, limits, **options)]


def looks_to_raise(known, look, limits=DEFAULTS):
    for count in range(1, 200):
        if raised(known := after(known, [look], limits), limits):
            return count
    return None


def baseline(known, metric):
    return next(v.baseline for v in known if v.metric == metric)


@pytest.mark.parametrize(
    ("metric", "inside", "past"),
    [
        ("completionRate", 0.84, 0.6),
        ("errorRate", 0.039, 0.15),
        ("escalationRate", 0.099, 0.25),
        ("taskDuration", 44, 70),
        ("tokenUsage", 1390, 2200),
        ("contextUtilization", 0.94, 0.99),
        ("solved", 0.57, 0.3),
        ("cost", 0.29, 0.5),
    ],
)
def test_only_a_metric_past_its_guard_is_raised_and_it_clears(metric, inside, past):
    limits = MetricLimits(custom=OWN)
    assert looks_to_raise(promoted(limits), tasks(**{metric: inside}), limits) is None
    known = after(promoted(limits), [tasks(**{metric: past})] * 12, limits)
    assert raised(known, limits) == [metric]
    assert raised(after(known, [tasks()], limits), limits) == [metric]
    assert raised(after(known, [tasks()] * 12, limits), limits) == []


@pytest.mark.parametrize("count", [2, 250, 100_000])
def test_days_of_good_service_do_not_delay_an_alarm(count):
    bad = tasks(count, errorRate=0.2)
    at_once = looks_to_raise(promoted(), bad)
    assert at_once >= 3
    assert looks_to_raise(after(promoted(), [tasks(count)] * 600), bad) == at_once


def test_an_outage_within_two_looks_raises_nothing_then_or_later():
    known = promoted()
    for look in [tasks(5000, errorRate=1, completionRate=0)] * 2 + [tasks(5000)] * 100:
        assert not raised(known := after(known, [look]))


def test_a_look_with_no_tasks_changes_nothing():
    known = after(promoted(), [tasks(errorRate=0.5)] * 2)
    assert after(known, [Sample()]) == known


def test_advisory_is_shown_apart_and_disabled_is_forgotten():
    limits = MetricLimits(error_rate={"advisory": True}, token_usage={"disabled": True})
    known = after(promoted(), [tasks(errorRate=0.5, tokenUsage=9000)] * 5, limits)
    assert (raised(known, limits), raised(known, limits, advisory=True)) == ([], ["errorRate"])
    assert "tokenUsage" not in [validator.metric for validator in known]


def test_a_wider_guard_clears_it():
    slow, wider = [tasks(taskDuration=60)] * 10, MetricLimits(task_duration={"guard": 4})
    known = after(promoted(), slow)
    assert (raised(known), raised(after(known, slow, wider))) == (["taskDuration"], [])


def test_a_baseline_with_no_errors_bears_a_stray_one_but_not_many():
    known = promoted(errorRate=0)
    assert looks_to_raise(known, tasks(1000, errorRate=0.001)) is None
    assert looks_to_raise(known, tasks(errorRate=0.1)) == 3


def test_a_gauge_is_judged_too():
    def gauge(value):
        return Sample(sums={"taskDuration": Sums(count=20, total=20 * value)})

    known = after((), [gauge(30)] * 50)
    assert looks_to_raise(known, gauge(44)) is None
    assert looks_to_raise(known, gauge(120)) <= 4


@pytest.mark.parametrize(
    ("canary", "stable", "inherited", "count", "mean"),
    [
        pytest.param(tasks(3000, tokenUsage=1020), tasks(9000), True, 3000, 1020, id="enough"),
        pytest.param(tasks(20, tokenUsage=1100), tasks(180), False, 200, 1010, id="few"),
        pytest.param(tasks(20), tasks(180), True, 2020, 1000, id="few, and an older baseline"),
        pytest.param(tasks(100, tokenUsage=3000), tasks(900), True, 100, 3000, id="unlike"),
        pytest.param(Sample(), Sample(), True, 2000, 1000, id="no canary"),
    ],
)
def test_what_the_baseline_is(canary, stable, inherited, count, mean):
    older = promoted() if inherited else ()
    known = baselines.at_promotion(Stage(stable=stable, canary=canary), older, DEFAULTS)
    sums = baseline(known, "tokenUsage")
    assert (sums.count, sums.total / sums.count) == pytest.approx((count, mean))


def test_a_learnt_baseline_stops_growing_and_takes_in_no_regression():
    known = after((), [tasks()] * 4 + [tasks(errorRate=0.5, taskDuration=42)] * 9)
    assert baseline(known, "errorRate") == Sums(count=1000, total=20)
    assert baseline(known, "taskDuration").count == 1000
    assert baseline(known, "tokenUsage").count == 2000


def test_a_mean_that_was_always_zero_is_judged_by_how_often_it_is_not():
    limits = MetricLimits(custom=OWN)
    known = promoted(limits, cost=0)
    assert looks_to_raise(known, tasks(cost=5), limits) == 3
    assert looks_to_raise(known, tasks(cost=0), limits) is None
