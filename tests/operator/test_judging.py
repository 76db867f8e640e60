"""The spec's weights, minimums and deadlines."""

import dataclasses
from datetime import timedelta

import pytest

from simulated_phases import quick
from simulated_pods import Agent
from simulated_rollout import BROKEN, FLAWLESS, GOOD, Rollout

SLOW = dataclasses.replace(FLAWLESS, task_seconds=15)
# So close to the tolerance that nothing is ever shown.
UNDECIDABLE = {"metrics": {"tokenUsage": {"tolerance": 1, "guard": 1.001}}}


def weights(rollout):
    return [e.message.split()[3] for e in rollout.events if e.reason == "WeightChanged"]


def inconclusive(agent=GOOD, tasks_a_minute=120, **canary):
    settings = {"maxDuration": "5m", "stepDuration": "1m", "analysis": UNDECIDABLE} | canary
    return quick(tasks_a_minute=tasks_a_minute, canary=settings).start_canary(agent)


def threshold(agent):
    canary = {"minDuration": "10m", "analysis": {"method": "Threshold", "interval": "1m"}}
    return quick(tasks_a_minute=100, canary=canary).start_canary(agent)


def test_the_weight_rises_a_step_at_a_time_and_the_canary_grows_with_it():
    rollout = inconclusive()
    rollout.edit(replicas=10)
    assert rollout.until(lambda: rollout.status.weight == 25) >= timedelta(minutes=1)
    assert rollout.last.targets.canary.replicas == 3
    assert rollout.until(lambda: rollout.status.weight == 50) >= timedelta(minutes=1)
    assert (rollout.route.canary.weight, rollout.route.canary.pods) == (50, 5)


def test_each_step_needs_new_tasks():
    rollout = inconclusive(maxDuration="1h")
    rollout.until(lambda: rollout.status.weight == 25)
    rollout.tasks_a_minute = 0
    rollout.run("10m")
    assert weights(rollout) == ["10%", "25%"]


def test_a_promotion_needs_new_tasks_too():
    canary = {"minDuration": "10m", "stepDuration": "4m", "analysis": {"method": "Threshold"}}
    rollout = quick(tasks_a_minute=200, canary=canary).start_canary(FLAWLESS)
    rollout.run("3m")
    rollout.tasks_a_minute = 0
    rollout.run("20m")
    assert rollout.status.analysis.verdict.decision == "Promote"
    assert (rollout.status.phase, weights(rollout)) == ("Canary", ["10%", "25%"])
    assert rollout.message.endswith("Waiting for a task at the present weight.")
    rollout.tasks_a_minute = 200
    rollout.reach("Promoting", "1m")


def held_on_failure(method="Sequential"):
    canary = {"onFailure": "Hold", "maxDuration": "5m", "onInconclusive": "PromoteIfNoHarm"}
    rollout = quick(tasks_a_minute=300, canary=canary | {"analysis": {"method": method}})
    rollout.start_canary(dataclasses.replace(FLAWLESS, error_rate=0.4))
    rollout.until(lambda: rollout.held)
    return rollout


@pytest.mark.parametrize("method", ["Sequential", "Threshold"])
def test_a_failed_check_can_hold_with_no_share_for_as_long_as_it_takes(method):
    rollout = held_on_failure(method)
    delivered = rollout.canary_lane.deliveries
    assert not rollout.run("7m", lambda: rollout.held != "CheckFailed" or rollout.route.canary)
    assert (rollout.outcomes, rollout.canary_lane.deliveries) == ([], delivered)
    assert rollout.last.targets.canary.replicas == 1
    assert "on stable (limit 1.10x)" in rollout.message
    assert rollout.message.endswith("request=abort/v2/1")
    assert [event.reason for event in rollout.events].count("CheckFailed") == 1


@pytest.mark.parametrize(("verb", "result"), [("abort", "RolledBack"), ("promote", "Promoted")])
def test_a_person_decides_a_failed_check(verb, result):
    rollout = held_on_failure()
    assert rollout.ask(f"{verb}/v2/1")
    rollout.finish()
    [ending] = rollout.status.history
    assert (ending.result, ending.unproven) == (result, verb == "promote")


def test_a_failed_check_follows_the_spec_while_it_is_held():
    rollout = held_on_failure()
    advisory = {metric: {"advisory": True} for metric in ("errorRate", "completionRate")}
    rollout.edit(canary={"analysis": {"metrics": advisory}})
    assert (rollout.reconcile().status.weight, rollout.held) == (10, None)

    rollout = held_on_failure()
    rollout.edit(canary={"onFailure": "Rollback"})
    assert rollout.reconcile().status.phase == "RolledBack"


def test_a_hint_of_harm_keeps_the_weight_down():
    rollout = inconclusive(tasks_a_minute=0)
    rollout.publish(100, to_canary=False)
    rollout.publish(6, to_canary=True)
    rollout.agents["v2"] = BROKEN
    rollout.publish(2, to_canary=True)
    rollout.run("4m")
    assert not rollout.status.analysis.verdict.may_raise_weight
    assert rollout.status.weight == 10


def test_a_canary_that_has_passed_serves_out_min_duration_at_its_weight():
    rollout = quick(canary={"minDuration": "8m", "stepDuration": "4m"}).start_canary(FLAWLESS)
    assert rollout.reach("Promoting") == timedelta(minutes=8)
    assert weights(rollout) == ["10%"]


def test_nothing_is_promoted_on_fewer_than_min_tasks():
    rollout = quick(canary={"minTasks": 600}).start_canary(FLAWLESS)
    rollout.reach("Promoting")
    assert 600 <= rollout.status.analysis.verdict.canary_tasks < 650


def test_fewer_weights_in_mid_rollout_take_effect():
    rollout = inconclusive()
    rollout.until(lambda: rollout.status.weight == 50)
    rollout.edit(canary={"weights": [5]})
    assert rollout.reconcile().status.weight == 5


def test_an_inconclusive_hold_returns_to_the_first_weight_and_can_still_pass():
    rollout = inconclusive(Agent(tokens=1000))
    rollout.until(lambda: rollout.held)
    assert (rollout.held, weights(rollout)) == ("Inconclusive", ["10%", "25%", "50%", "10%"])
    assert "no verdict after 5m" in rollout.message
    assert rollout.message.endswith("request=promote/v2/1")
    rollout.agents["v2"], rollout.tasks_a_minute = FLAWLESS, 3000
    rollout.reach("Promoting")


@pytest.mark.parametrize(("verb", "phase"), [("promote", "Healthy"), ("abort", "RolledBack")])
def test_a_request_ends_an_inconclusive_hold(verb, phase):
    rollout = inconclusive()
    rollout.until(lambda: rollout.held == "Inconclusive")
    assert rollout.ask(f"{verb}/v2/1")
    rollout.reach(phase, "1m")
    assert rollout.held is None


@pytest.mark.parametrize(
    ("policy", "tasks_a_minute", "outcomes"),
    [
        ("Rollback", 120, [("v2", "RolledBack", "Inconclusive")]),
        ("PromoteIfNoHarm", 120, [("v2", "Promoted", "NoHarmShown")]),
        ("Hold", 0, []),
        ("Rollback", 0, [("v2", "RolledBack", "Inconclusive")]),
        ("PromoteIfNoHarm", 0, []),
    ],
)
def test_on_inconclusive(policy, tasks_a_minute, outcomes):
    rollout = inconclusive(tasks_a_minute=tasks_a_minute, onInconclusive=policy)
    assert not rollout.run("4m50s", lambda: rollout.status.phase != "Canary")
    rollout.run("2m")
    assert rollout.outcomes == outcomes
    assert all(c.unproven for c in rollout.status.history if c.result == "Promoted")
    assert rollout.held == (None if outcomes else "Inconclusive")


def test_promote_if_no_harm_rolls_back_on_a_suspicion():
    rollout = inconclusive(BROKEN, tasks_a_minute=0, onInconclusive="PromoteIfNoHarm", minTasks=1)
    rollout.agents["v1"] = FLAWLESS
    rollout.publish(27, to_canary=False)
    rollout.publish(2, to_canary=True)
    rollout.agents["v2"] = FLAWLESS
    rollout.publish(3, to_canary=True)
    rollout.finish()
    assert rollout.outcomes == [("v2", "RolledBack", "Inconclusive")]


def test_a_pause_starts_no_canary():
    rollout = Rollout(paused=True)
    rollout.reach("Healthy")
    rollout.submit("v2")
    rollout.run("30m")
    assert (rollout.reason, rollout.last.targets.canary) == ("Paused", None)


@pytest.mark.parametrize(
    ("gate", "reason"),
    [({"paused": True}, "Paused"), ({"canary": {"promotion": "Manual"}}, "AwaitingApproval")],
)
def test_rollback_stays_armed_at_a_gate(gate, reason):
    rollout = quick().start_canary(FLAWLESS)
    rollout.edit(**gate)
    rollout.run("4m")
    assert rollout.status.analysis.verdict.decision == "Promote"
    assert (rollout.reason, rollout.status.weight) == (reason, 10)
    rollout.agents["v2"] = BROKEN
    rollout.reach("RolledBack", "2m")


def test_a_pause_raises_no_weight_and_outlasts_max_duration():
    rollout = inconclusive(onInconclusive="Rollback")
    rollout.edit(paused=True)
    rollout.run("8m")
    assert (rollout.status.phase, weights(rollout)) == ("Canary", ["10%"])


@pytest.mark.parametrize(("agent", "phase"), [(FLAWLESS, "Promoting"), (BROKEN, "RolledBack")])
def test_threshold_is_judged_at_min_duration(agent, phase):
    assert threshold(agent).reach(phase) == timedelta(minutes=10)


def test_threshold_extends_by_an_hour_for_one_soft_failure():
    rollout = threshold(SLOW)
    rollout.run("11m")
    assert rollout.status.analysis.time_to_go == "59m"
    rollout.agents["v2"] = FLAWLESS
    assert rollout.reach("Promoting", "2h") == timedelta(minutes=59)


@pytest.mark.usefixtures("forecasts")
def test_an_open_verdict_says_what_is_open_and_how_long_it_will_take():
    rollout = quick().start_canary()
    rollout.until(lambda: rollout.status.analysis.verdict.tasks_to_go, "2m")
    assert "still open" in rollout.message
    assert rollout.message.endswith(f"About {rollout.status.analysis.time_to_go} to go.")
