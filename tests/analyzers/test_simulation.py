"""Whole canaries on random tasks, looked at after every batch."""

from collections import Counter
from datetime import timedelta
from random import Random
from statistics import median

import pytest

from rollout_analyzers import sequential
from rollout_analyzers.findings import all_passed
from rollout_analyzers.forecasts.underway import tasks_to_go
from rollout_api.evidence import Stage
from rollout_api.metrics import MetricLimits

LIMITS = MetricLimits()
# Past the waiver, where promotion is easiest.
SERVED = timedelta(hours=3)
MAX_TASKS = 4000


@pytest.fixture
def run(draw):
    def run_canary(seed, canary, stable):
        """The decision, and the evidence at each look."""
        random, stage, looks = Random(seed), Stage(), []
        while stage.canary.tasks < MAX_TASKS:
            batch = max(3, stage.canary.tasks // 4)
            stage += Stage(
                canary=draw(random, batch, **canary), stable=draw(random, 3 * batch, **stable)
            )
            looks.append(stage)
            findings = sequential.examine([stage], LIMITS, SERVED)
            if any(finding.state == "Failed" for finding in findings):
                return "Rollback", looks
            if all_passed(findings):
                return "Promote", looks
        return "Open", looks

    return run_canary


def test_identical_versions_are_promoted_in_about_the_forecast_number_of_tasks(run):
    runs = [run(seed, {}, {}) for seed in range(60)]
    decisions = Counter(decision for decision, _ in runs)
    assert decisions["Rollback"] <= 1
    assert decisions["Promote"] >= 55

    needed_over_forecast = []
    for _, looks in runs:
        early = next(stage for stage in looks if stage.canary.tasks >= 100)
        if to_go := tasks_to_go(early, LIMITS):
            needed_over_forecast.append((looks[-1].canary.tasks - early.canary.tasks) / to_go)
    assert len(needed_over_forecast) >= 45
    assert 0.6 < median(needed_over_forecast) < 1.6


@pytest.mark.parametrize(
    "regression",
    [{"errored": 0.04}, {"escalated": 0.1}, {"failed": 0.102}, {"duration": 1.5}, {"tokens": 1.4}],
    ids=str,
)
def test_regressions_on_a_guard_are_rarely_promoted(run, regression):
    decisions = Counter(run(seed, regression, {})[0] for seed in range(25))
    assert decisions["Promote"] <= 2
    assert decisions["Rollback"] >= 20


@pytest.mark.parametrize("broken", [0.3, 0.8, 1])
def test_the_fix_for_a_broken_stable_is_promoted(run, broken):
    decisions = Counter(run(seed, {}, {"broken": broken})[0] for seed in range(20))
    assert decisions["Rollback"] == 0
    assert decisions["Promote"] >= 17
