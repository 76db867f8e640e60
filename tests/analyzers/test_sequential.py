from datetime import timedelta

import pytest

from rollout_analyzers import sequential
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import Metric, MetricLimits

HOUR = timedelta(hours=1)

# (tasks, completed, errored, escalated, mean duration, mean tokens) of canary and stable.
STABLE = (5400, 4968, 108, 270, 30, 1000)
SAME = ((600, 552, 12, 30, 30, 1000), STABLE)
SLOWER_FOR_BOTH = ((500, 430, 40, 25, 60, 1000),) * 2
VECTORS = {
    "identical": (
        [SAME],
        [-8.445, -2.583, -4.545, -14.896, -11.170, -91.712],
        [20.280, 3.196, 8.225, 39.447, 27.558, 409.447],
    ),
    "more errors and slower": (
        [((600, 535, 29, 30, 45, 1000), STABLE)],
        [-5.160, 4.927, -4.545, 13.209, -11.170, -91.712],
        [7.493, -6.578, 8.225, -15.450, 27.558, 409.447],
    ),
    "outage": (
        [((3, 0, 3, 0, 30, 1000), (27, 27, 0, 0, 30, 1000))],
        [3.635, 7.130, 0, 0, 0, -1.159],
        [0, 0, 0, 0, 0, 1.877],
    ),
    "shared drift over two stages": (
        [SAME, SLOWER_FOR_BOTH],
        [-11.018, -4.370, -5.598, -17.785, -15.804, -167.223],
        [28.350, 8.263, 11.267, 48.434, 41.649, 750.950],
    ),
}


def judge(canary, stable, served=HOUR, **limits):
    stages = [Stage(canary=canary, stable=stable)]
    return sequential.judge(stages, MetricLimits.model_validate(limits), served)


def check(verdict, metric):
    return next(check for check in verdict.checks if check.metric == metric)


@pytest.mark.parametrize(("arms", "harm", "safety"), VECTORS.values(), ids=VECTORS)
def test_evidence_matches_the_reference_vectors(arm, arms, harm, safety):
    def counted(tasks, completed, errored, escalated, *means):
        return arm(tasks, completed / tasks, errored / tasks, escalated / tasks, *means)

    stages = [Stage(canary=counted(*canary), stable=counted(*stable)) for canary, stable in arms]
    findings = sequential.examine(stages, MetricLimits(), HOUR)
    assert [finding.log_harm for finding in findings] == pytest.approx(harm, abs=6e-4)
    assert [finding.log_safety for finding in findings] == pytest.approx(safety, abs=6e-4)


@pytest.mark.parametrize("tasks", [3000, 5 * 10**9])
@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({}, []),
        ({"completed": 0.8}, ["completionRate"]),
        ({"errored": 0.04}, ["errorRate"]),
        ({"escalated": 0.1}, ["escalationRate"]),
        ({"duration": 45}, ["taskDuration"]),
        ({"tokens": 1400}, ["tokenUsage"]),
        ({"context": 0.95}, ["contextUtilization"]),
        ({"context": 1.7}, ["contextUtilization"]),
    ],
)
def test_each_metric_rolls_back_by_itself(arm, tasks, change, failed):
    verdict = judge(arm(tasks, **change), arm(9 * tasks))
    assert [check.metric for check in verdict.checks if check.state == "Failed"] == failed
    assert verdict.decision == ("Rollback" if failed else "Promote")
    assert (verdict.harm_suspected, verdict.may_raise_weight) == (bool(failed), not failed)
    assert verdict.tasks_to_go is None


@pytest.mark.parametrize(
    ("tasks", "may_raise_weight", "harm_suspected"),
    [(30, True, False), (80, False, False), (150, False, True)],
)
def test_signs_of_harm_come_before_a_rollback(arm, tasks, may_raise_weight, harm_suspected):
    verdict = judge(arm(tasks, duration=45), arm(9 * tasks))
    assert verdict.decision == "Open"
    assert (verdict.may_raise_weight, verdict.harm_suspected) == (may_raise_weight, harm_suspected)


@pytest.mark.parametrize(
    ("change", "after_two_hours"),
    [
        ({"errored": 0.023}, "Promote"),
        ({"escalated": 0.065}, "Promote"),
        ({"duration": 36.5}, "Open"),
        ({"completed": 0.872}, "Open"),
    ],
)
def test_only_rare_events_may_stay_past_tolerance_after_two_hours(arm, change, after_two_hours):
    canary, stable = arm(3000, **change), arm(27_000)
    assert judge(canary, stable, 2 * HOUR - timedelta(seconds=1)).decision == "Open"
    assert judge(canary, stable, 2 * HOUR).decision == after_two_hours


@pytest.mark.parametrize(
    ("guard", "tasks", "state"),
    [
        (2, 197, "Open"),
        (2, 198, "Passed"),
        (50, 197, "Open"),
        (1.2, 900, "Open"),
        (1.2, 1000, "Passed"),
    ],
)
def test_the_floor_passes_an_agent_without_errors(arm, guard, tasks, state):
    verdict = judge(arm(tasks, errored=0), arm(2000, errored=0), errorRate={"guard": guard})
    assert check(verdict, "errorRate").state == state


@pytest.mark.parametrize("tasks", [300, 1000, 3000, 10_000, 100_000])
def test_the_floor_does_not_pass_a_canary_past_a_tight_guard(arm, tasks):
    canary, stable = arm(tasks, errored=0.006), arm(9 * tasks, errored=0.004)
    verdict = judge(canary, stable, 3 * HOUR, errorRate={"guard": 1.2})
    assert check(verdict, "errorRate").state != "Passed"


def test_the_floor_does_not_pass_a_canary_that_is_suspected_of_harm(arm):
    verdict = judge(arm(1000, errored=0.005), arm(9000, errored=0.001), 3 * HOUR)
    assert (verdict.decision, verdict.harm_suspected) == ("Open", True)


@pytest.mark.parametrize(
    ("limits", "change", "tasks", "state"),
    [
        ({"errorRate": {"guard": 100}}, {"errored": 0.06}, 1000, "Failed"),
        ({"errorRate": {"guard": 100}}, {}, 100, "Passed"),
        ({"errorRate": {"guard": 1.1001}}, {"errored": 1}, 30, "Failed"),
        ({"errorRate": {"tolerance": 99, "guard": 100}}, {"errored": 0.1}, 1000, "Passed"),
        ({"taskDuration": {"tolerance": 1, "guard": 100}}, {"duration": 60}, 100, "Failed"),
        ({"completionRate": {"guard": 1e-300}}, {"completed": 0.5}, 100, "Failed"),
        ({"completionRate": {"tolerance": 1, "guard": 0.99}}, {"completed": 0.9}, 9000, "Failed"),
        ({"contextUtilization": {"tolerance": 0.4, "guard": 0.5}}, {}, 200, "Failed"),
        ({"contextUtilization": {"tolerance": 0.4, "guard": 0.99}}, {}, 300, "Failed"),
        ({"contextUtilization": {"tolerance": 0.4, "guard": 0.5}}, {"context": 0.3}, 60, "Passed"),
        ({"contextUtilization": {"tolerance": 0.97, "guard": 0.99}}, {"context": 1}, 300, "Failed"),
        ({"contextUtilization": {"tolerance": 0.97, "guard": 0.99}}, {}, 10, "Passed"),
    ],
)
def test_unusual_limits(arm, limits, change, tasks, state):
    (metric,) = limits
    assert check(judge(arm(tasks, **change), arm(9 * tasks), **limits), metric).state == state


@pytest.mark.parametrize(
    ("canary", "stable", "state"),
    [
        ({"tokens": 0}, {"tokens": 0}, "Passed"),
        ({"tokens": 0}, {}, "Passed"),
        ({}, {"tokens": 0}, "Failed"),
        ({"spread": 0}, {"spread": 0}, "Passed"),
        ({"spread": 0, "tokens": 1300}, {"spread": 0}, "Failed"),
    ],
)
def test_zero_sums_and_zero_variance(arm, canary, stable, state):
    assert check(judge(arm(100, **canary), arm(900, **stable)), "tokenUsage").state == state


def test_a_flawless_agent_is_promoted_on_billions_of_tasks(arm):
    flawless = {"completed": 1, "errored": 0, "escalated": 0}
    verdict = judge(arm(4 * 10**9, **flawless), arm(9 * 10**9, **flawless))
    assert verdict.decision == "Promote"


def test_a_metric_is_judged_on_its_own_count(arm):
    few = {Metric.TOKEN_USAGE: Sums(count=9.5, total=95_000, squares=1e9)}
    canary = Sample(tasks=3000, sums=arm(3000).sums | few)
    as_few = {Metric.TOKEN_USAGE: Sums(count=85, total=85_000, squares=1e8)}
    stable = Sample(tasks=27_000, sums=arm(27_000).sums | as_few)
    assert check(judge(canary, arm(27_000)), "tokenUsage").state == "MissingOnCanary"
    tokens = check(judge(canary, stable), "tokenUsage")
    assert (tokens.state, tokens.canary, tokens.harm_evidence) == ("Open", 10_000, 1)


def test_wording(arm):
    rollback = judge(arm(98, errored=11 / 98), arm(5000))
    assert rollback.summary == (
        "errorRate 11.2% against 2.0% on stable (limit 1.10x), 98 canary tasks"
    )
    stages = [Stage(canary=arm(200), stable=arm(1800))]
    still_open = sequential.judge(stages, MetricLimits(), HOUR, tasks_to_go=400)
    assert still_open.summary == (
        "errorRate and escalationRate still open, 200 canary tasks, "
        f"about {still_open.tasks_to_go} more to go"
    )
    assert [check.summary for check in still_open.checks] == [
        "completionRate 92.0% against 92.0% on stable (limit 0.95x)",
        "errorRate 2.0% against 2.0% on stable (limit 1.10x), 2.00x not yet ruled out",
        "escalationRate 5.0% against 5.0% on stable (limit 1.25x), 2.00x not yet ruled out",
        "taskDuration 30.0s against 30.0s on stable (limit 1.20x)",
        "tokenUsage 1,000 against 1,000 on stable (limit 1.15x)",
        "contextUtilization 0.55 (limit 0.85)",
    ]
