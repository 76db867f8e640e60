"""The forecast in status, and what is told once in an attempt."""

import dataclasses

import pytest

from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.model import parse_duration
from rollout_api.validators import Validator
from simulated_phases import quick
from simulated_rollout import GOOD, Rollout

pytestmark = pytest.mark.usefixtures("forecasts")

LATE = "and maxDuration is 24h, when it will be held for a person"


def told(rollout, reason="TooLittleTraffic"):
    return [event for event in rollout.events if event.reason == reason]


def quiet(seen_for="1h", canary=None, **spec):
    canary = {"analysis": {"interval": "5m"}} | (canary or {})
    rollout = Rollout(tasks_a_minute=0.1, canary=canary, **spec)
    rollout.reach("Healthy")
    rollout.run(seen_for)
    return rollout


def test_a_quiet_rollout_is_warned_once_before_it_has_a_canary_task():
    rollout = quiet()
    rollout.submit("v2")
    (event,) = told(rollout)
    assert not rollout.evidence.stages
    assert event.is_warning
    for part in (LATE, "/day tasks, and a typical agent", "set canary.maxDuration to"):
        assert part in event.message
    assert not rollout.run("2h", until=lambda: LATE not in rollout.message)
    assert rollout.status.candidate.forecast.warning in rollout.message
    assert len(told(rollout)) == 1


def test_with_nothing_counted_before_it_the_warning_comes_within_the_hour():
    rollout = quiet("1s", validators={"enabled": False}).start_canary()
    assert not told(rollout)
    rollout.until(lambda: told(rollout), "1h")


def test_the_suggested_deadline_ends_the_warning_and_a_new_attempt_gets_its_own():
    rollout = quiet().start_canary()
    suggested = told(rollout)[0].message.split("set canary.maxDuration to ")[1].split(",")[0]
    rollout.edit(canary={"maxDuration": suggested})
    rollout.reconcile()
    assert not rollout.status.candidate.forecast.warning
    assert "maxDuration" not in rollout.message
    rollout.edit(canary={"maxDuration": "24h"})
    rollout.reconcile()
    assert LATE in rollout.message
    assert len(told(rollout)) == 1
    rollout.submit("v3")
    assert len(told(rollout)) == 2


@pytest.mark.parametrize(("replay", "warnings"), [(0, 1), (5000, 0)])
def test_a_shadow_is_warned_at_its_start_unless_its_replay_will_do(replay, warnings):
    rollout = quiet(shadow={"replay": replay}, isolation={}).start_shadow()
    assert rollout.status.candidate.forecast
    assert len(told(rollout)) == warnings


@pytest.mark.parametrize(
    ("shadow", "advice"),
    [
        ({"minPairs": 2000}, "raise shadow.replay"),
        ({"minPairs": 2000, "method": "Threshold"}, "raise shadow.replay"),
        ({"minPairs": 90_000, "replay": 90_000, "concurrency": 1}, "raise shadow.concurrency"),
    ],
)
def test_a_shadow_that_cannot_finish_in_time_is_warned_until_it_has_longer(shadow, advice):
    rollout = quiet("24h", {"maxDuration": "9999h"}, shadow=shadow, isolation={}).start_shadow()
    (event,) = told(rollout)
    assert "and shadow.maxDuration is 72h, when it will be held" in event.message
    assert advice in event.message
    assert event.message in rollout.message
    rollout.edit(shadow={"maxDuration": event.message.removesuffix(".").split()[-1]})
    assert not rollout.reconcile().status.candidate.forecast.warning


def test_threshold_is_warned_when_min_tasks_is_out_of_reach():
    rollout = quiet(canary={"minTasks": 500, "analysis": {"method": "Threshold"}}).start_canary()
    assert "lower canary.minTasks" in told(rollout)[0].message


def test_a_busy_rollout_is_not_warned_and_its_forecast_counts_down_between_renewals():
    rollout = Rollout(tasks_a_minute=20, canary={"analysis": {"interval": "1m"}}).start_canary()
    rollout.run("20m")
    forecasts, to_go = set(), []
    for _ in range(10):
        rollout.run("1m")
        forecasts.add(rollout.status.candidate.forecast)
        to_go.append(parse_duration(rollout.status.analysis.time_to_go))
    assert len(forecasts) <= 3
    assert len(set(to_go)) > len(forecasts)
    assert "results beside the canary" in rollout.status.candidate.forecast.basis
    assert rollout.status.analysis.verdict.tasks_to_go > 100
    assert not told(rollout)


def test_an_advisory_metric_that_fails_is_told_once():
    analysis = {"burst": "1s", "metrics": {"tokenUsage": {"advisory": True}}}
    rollout = quick(tasks_a_minute=600, canary={"minDuration": "2m", "analysis": analysis})
    rollout.start_canary(dataclasses.replace(GOOD, tokens=5 * GOOD.tokens)).finish()
    (event,) = told(rollout, "AdvisoryFailed")
    assert event.message.startswith("tokenUsage ")
    assert rollout.outcomes[-1][1] == "Promoted"


def test_a_metric_that_is_no_longer_judged_is_no_part_of_the_forecast():
    rollout = Rollout(tasks_a_minute=40)
    rollout.reach("Healthy")
    rollout.run("6m")
    rollout.start_canary().run("3m")
    status, sums = rollout.status, Sums(count=100, total=100, squares=200)
    gone = Validator(metric="cost", shape="Mean", baseline=sums)
    evidence = status.candidate.evidence
    stages = (evidence.stages[0] + Stage(stable=Sample(sums={"cost": sums})),)
    rollout.status = status.but(
        validation=status.validation.but(validators=(*status.validation.validators, gone)),
        candidate=status.candidate.but(evidence=evidence.but(stages=stages), forecast=None),
    )
    rollout.reconcile()
    assert rollout.status.analysis.time_to_go
