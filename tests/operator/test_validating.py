import json
from dataclasses import replace

import pytest

from rollout_api.state import Fault
from simulated_pods import Agent
from simulated_rollout import BROKEN, FLAWLESS, GOOD, Rollout

FAILING = Agent(error_rate=0.6)
ROLLBACK = {"onRegression": "Rollback"}
OUTAGE = Fault(reason="PrometheusUnreachable", message="Prometheus does not answer.")


def serving(first=GOOD, canary=None, validators=None, **settings):
    rollout = Rollout(
        first,
        tasks_a_minute=120,
        canary={"weights": [50], "minDuration": "1h"} | (canary or {}),
        validators={"interval": "1m"} | (validators or {}),
        **settings,
    )
    rollout.reach("Healthy")
    rollout.run("3m")
    return rollout


def promoted(agent=FLAWLESS, **settings):
    rollout = serving(**settings).start_canary(agent)
    rollout.run("4m")
    rollout.ask("promote/v2/1")
    rollout.reach("Healthy")
    assert rollout.status.stable.revision == "v2"
    return rollout


def regress(rollout, agent=FAILING):
    rollout.agents[rollout.status.stable.revision] = agent
    rollout.until(lambda: rollout.status.raised("Regressed"), "15m")
    return rollout.condition("Regressed").message


def reasons(rollout):
    return [e.reason for e in rollout.events if e.reason in ("Regressed", "Recovered")]


@pytest.mark.parametrize("method", ["Sequential", "Threshold"])
@pytest.mark.parametrize("scrape_seconds", [0, 15])
def test_by_default_a_regression_is_told_and_cleared_and_nothing_else(method, scrape_seconds):
    rollout = promoted(canary={"analysis": {"method": method}}, scrape_seconds=scrape_seconds)
    message = regress(rollout, replace(FLAWLESS, tokens=5000))
    assert "tokenUsage" in message
    assert "(guard 1.40x)" in message
    assert "kubectl agentrollout undo -n acme support" in message
    rollout.run("3m")
    assert (rollout.status.phase, rollout.status.summary) == ("Healthy", "Regressed: tokenUsage")
    assert (rollout.condition("Ready").status, rollout.held) == ("True", None)

    rollout.agents["v2"] = FLAWLESS
    rollout.until(lambda: not rollout.status.raised("Regressed"), "10m")
    assert reasons(rollout) == ["Regressed", "Recovered"]
    assert rollout.status.stable.revision == "v2"


def test_a_rollback_explains_itself_and_happens_once():
    rollout = promoted(validators=ROLLBACK)
    rollout.agents["v1"] = FAILING  # The provider's fault, so going back does not help.
    regress(rollout)
    rollout.reach("RolledBack")
    assert rollout.outcomes[1:] == [("v2", "RolledBack", "Regressed"), ("v1", "Promoted", "Undo")]
    assert "against a baseline of" in rollout.message
    assert "retry/v2/2" in rollout.message
    assert not rollout.status.raised("Regressed")

    assert "never after an undo" in regress(rollout)
    assert not rollout.run("10m", lambda: rollout.status.candidate)
    assert reasons(rollout) == ["Regressed", "Regressed"]


def test_a_late_regression_only_alerts():
    rollout = promoted(validators=ROLLBACK | {"rollbackWithin": "5m"})
    rollout.run("5m")
    assert "only within 5m" in regress(rollout)
    assert not rollout.run("3m", lambda: rollout.status.candidate)


def test_it_does_not_go_back_to_a_revision_that_was_worse_still():
    rollout = promoted(first=Agent(task_seconds=12), validators=ROLLBACK)
    assert "taskDuration" in regress(rollout, replace(FLAWLESS, task_seconds=10))
    assert not rollout.run("3m", lambda: rollout.status.candidate)


def test_an_advisory_metric_is_only_mentioned():
    metrics = {"tokenUsage": {"advisory": True}}
    rollout = promoted(canary={"analysis": {"metrics": metrics}}, validators=ROLLBACK)
    rollout.agents["v2"] = replace(FLAWLESS, tokens=5000)
    rollout.until(lambda: "Advisory: tokenUsage" in rollout.condition("Regressed").message, "10m")
    assert (reasons(rollout), rollout.status.candidate) == ([], None)


def test_a_hotfix_is_held_to_the_former_numbers():
    rollout = serving(validators=ROLLBACK)
    rollout.submit("v2", BROKEN, skip="now")
    rollout.reach("RolledBack", "15m")
    assert rollout.outcomes[:2] == [
        ("v2", "Promoted", "SkipAnalysis"),
        ("v2", "RolledBack", "Regressed"),
    ]


def test_a_hotfix_never_goes_back_to_what_had_regressed():
    rollout = serving(validators=ROLLBACK)
    assert "undo -n" not in regress(rollout)
    rollout.submit("v2", FAILING, skip="now")
    rollout.reach("Healthy")
    assert not rollout.run("10m", lambda: rollout.status.candidate)


def test_a_candidate_starts_again_once_stable_has_gone_back():
    rollout = promoted(validators=ROLLBACK)
    rollout.start_canary(FLAWLESS, "v3")
    regress(rollout)
    rollout.until(lambda: rollout.status.stable.revision == "v1" and rollout.status.weight)
    assert ("v3", "Superseded", "StableRegressed") in rollout.outcomes
    assert rollout.status.candidate.revision == "v3"


def test_an_outage_neither_raises_nor_clears_nor_rolls_back():
    rollout = promoted()
    rollout.agents["v2"], rollout.look_fault = FAILING, OUTAGE
    assert not rollout.run("6m", lambda: rollout.status.raised("Regressed"))
    assert (rollout.condition("Regressed").reason, rollout.held) == (OUTAGE.reason, None)
    rollout.look_fault = None
    regress(rollout)
    rollout.agents["v2"], rollout.look_fault = FLAWLESS, OUTAGE
    rollout.edit(validators=ROLLBACK)
    rollout.run("6m")
    assert (reasons(rollout), rollout.status.stable.revision) == (["Regressed"], "v2")


@pytest.mark.parametrize("fault", [None, OUTAGE])
def test_a_busy_rollout_writes_once_an_interval_and_an_idle_one_never(fault):
    rollout = serving(validators={"interval": "5m"})
    rollout.look_fault, writes = fault, rollout.writes
    rollout.run("30m")
    assert rollout.writes - writes == 6
    assert len(json.dumps(rollout.status.validation.to_wire())) < 3000
    rollout.tasks_a_minute = 0
    rollout.run("15m")
    before = rollout.writes, rollout.production_looks
    rollout.run("1h")
    assert (rollout.writes, rollout.production_looks) == before


@pytest.mark.parametrize(
    "change", [{"validators": {"enabled": False}}, {"canary": {"analysis": {"prometheus": {}}}}]
)
def test_turning_them_off_or_changing_the_source_forgets_the_baseline(change):
    rollout = serving()
    regress(rollout)
    rollout.edit(**change)
    assert not rollout.reconcile().status.raised("Regressed")
    rollout.edit(validators={"enabled": True})
    rollout.reconcile()
    assert rollout.condition("Regressed").reason == "Learning"
    assert not rollout.run("6m", lambda: rollout.status.raised("Regressed"))
    assert reasons(rollout) == ["Regressed"]


def test_a_stable_that_stops_reporting_is_not_called_healthy():
    rollout = serving()
    for agent, reason in ((Agent(reports=0), "NoResults"), (GOOD, "WithinGuards")):
        rollout.agents["v1"] = agent
        rollout.run("3m")
        assert rollout.condition("Regressed").reason == reason


def test_an_outage_during_the_canary_is_no_part_of_the_baseline():
    rollout = serving().start_canary(GOOD)
    rollout.run("10m")
    rollout.agents |= {"v1": FAILING, "v2": FAILING}
    rollout.run("5m")
    rollout.agents |= {"v1": GOOD, "v2": GOOD}
    rollout.run("1m")
    rollout.ask("promote/v2/1")
    rollout.reach("Healthy")
    errors = next(
        v.baseline for v in rollout.status.validation.validators if v.metric == "errorRate"
    )
    assert errors.total / errors.count < 0.05
