"""Which attempts get a shadow, and how one ends without a verdict."""

import pytest

from rollout_api.state import Fault
from simulated_phases import in_phase, quick, shadowed
from simulated_pods import Agent
from simulated_rollout import BROKEN, FLAWLESS

WHEN = {"when": {"env": ["MODEL"]}}


def isolated(rollout):
    targets = rollout.last.targets
    return [target.revision for target in (targets.shadow, targets.control) if target]


def test_a_high_risk_change_takes_no_real_task_until_its_shadow_has_passed():
    rollout = shadowed(shadow=WHEN)
    rollout.high_risk = {"v2"}
    rollout.start_shadow()
    assert (rollout.status.path, isolated(rollout)) == (
        "Shadow first: MODEL changed.",
        ["v2", "v1"],
    )
    rollout.reach("Canary")
    assert (rollout.canary_lane.deliveries, isolated(rollout), rollout.feed) == (0, [], None)
    assert "It went on to the canary: no harm" in rollout.status.path
    rollout.finish()
    assert rollout.outcomes == [("v2", "Promoted", "Passed")]
    reasons = [event.reason for event in rollout.events]
    assert reasons[1:4] == ["NewCandidate", "PathChosen", "ShadowPassed"]
    assert not any(event.is_warning for event in rollout.events)


def test_another_change_goes_straight_to_the_canary_and_stays_there():
    rollout = shadowed(shadow=WHEN).start_canary()
    rollout.edit(shadow={"when": None})
    rollout.run("10s")
    assert rollout.status.path == "Straight to the canary: MODEL is the same."
    assert rollout.status.weight


@pytest.mark.parametrize(("shadow", "why"), [(None, "has no shadow"), (WHEN, "is the same")])
def test_a_shadow_that_is_no_longer_asked_for_ends_and_leaves_nothing(shadow, why):
    rollout = in_phase("Shadow")
    rollout.until(lambda: rollout.status.comparison)
    rollout.edit(shadow=shadow)
    rollout.until(lambda: rollout.status.weight, "1m")
    assert (rollout.status.candidate.shadow, rollout.status.comparison) == (None, None)
    assert (isolated(rollout), rollout.feed) == ([], None)
    assert any(why in e.message for e in rollout.events if e.reason == "PathChosen")


def test_a_shadow_that_is_added_before_the_canary_starts_is_run(monkeypatch):
    rollout = quick(paused=True)
    rollout.reach("Healthy")
    rollout.submit("v2")
    rollout.edit(paused=False, shadow={}, isolation={})
    with monkeypatch.context() as patch:
        patch.setattr(rollout, "_with_shadow", lambda world: world)
        assert rollout.reconcile().targets.canary is None
        assert rollout.reason == "Assessing"
    rollout.reach("Shadow", "5s")


def test_a_new_template_is_not_judged_on_the_last_ones_results():
    rollout = shadowed(shadow={"maxTokens": 50_000}).start_shadow()
    rollout.until(lambda: rollout.held and not rollout.shadow.pods)
    rollout.submit("v3")
    run = rollout.status.candidate.shadow
    assert (run.tokens, rollout.status.comparison, rollout.held) == (0, None, None)
    rollout.until(lambda: isolated(rollout) == ["v3", "v1"], "1m")


def test_a_new_method_starts_the_run_again():
    rollout = shadowed(shadow={"minDuration": "10m", "maxDuration": "10m"}).start_shadow()
    rollout.run("9m")
    rollout.edit(shadow={"method": "Threshold"})
    rollout.run("5m")
    assert (rollout.reason, isolated(rollout)) == ("Shadowing", ["v2"])
    rollout.reach("Canary", "7m")


def test_a_hotfix_skips_the_shadow():
    rollout = in_phase("Shadow")
    rollout.submit("v3", skip="now")
    assert (rollout.status.phase, isolated(rollout)) == ("Promoting", [])
    assert "skip-analysis" in rollout.status.path


@pytest.mark.parametrize("recovers", [False, True])
def test_a_repair_skips_the_shadow_only_while_stable_is_down(recovers):
    rollout = shadowed()
    rollout.reach("Healthy")
    rollout.stable.is_down = True
    rollout.reach("Degraded")
    rollout.submit("v2", Agent(start_seconds=200))
    assert "stable is down" in rollout.status.path
    if recovers:
        rollout.stable.is_down = False
        rollout.until(lambda: isolated(rollout), "4m")
        assert (rollout.last.targets.canary, rollout.canary_lane.deliveries) == (None, 0)
    else:
        rollout.until(lambda: rollout.status.promotion)
        assert rollout.status.promotion.reason == "StableDown"


def test_stable_going_down_during_the_shadow_decides_nothing():
    rollout = in_phase("Shadow")
    rollout.stable.is_down = True
    rollout.run("20m")
    assert (rollout.held, rollout.outcomes) == ("StableDown", [])
    assert rollout.message.endswith("promote/v2/1/shadow")


def test_at_zero_replicas_the_history_is_still_replayed():
    rollout = shadowed(shadow={"replay": 1000})
    rollout.run("10m")
    rollout.edit(replicas=0)
    rollout.run("1m")
    rollout.submit("v2")
    assert rollout.status.phase == "Shadow"
    rollout.until(lambda: rollout.reason == "ScaledToZero", "10m")
    assert rollout.status.candidate.shadow.passed


def test_a_pause_starts_no_shadow_and_no_canary():
    rollout = shadowed(shadow={"maxDuration": "20m"}, paused=True)
    rollout.reach("Healthy")
    rollout.submit("v2")
    rollout.run("5m")
    assert (rollout.reason, isolated(rollout)) == ("Paused", [])
    rollout.edit(paused=False)
    rollout.until(lambda: isolated(rollout))
    rollout.edit(paused=True)
    rollout.run("25m")
    assert (rollout.status.phase, rollout.reason, isolated(rollout)) == ("Shadow", "Paused", [])
    rollout.edit(paused=False)
    assert rollout.reconcile().status.phase == "Canary"


def test_a_pause_leaves_rollback_armed():
    rollout = shadowed().start_shadow(BROKEN)
    rollout.edit(paused=True)
    rollout.reach("RolledBack", "3m")


def test_a_late_approval_of_the_shadow_does_not_promote_the_canary():
    rollout = in_phase("Shadow")
    rollout.reach("Canary")
    assert not rollout.ask("promote/v2/1/shadow")
    assert rollout.status.promotion is None


def test_an_approval_that_comes_with_the_template_is_of_its_shadow():
    rollout = shadowed(FLAWLESS)
    rollout.reach("Healthy")
    rollout.request = "promote/v2/1"
    rollout.submit("v2")
    assert rollout.status.phase == "Canary"
    assert rollout.status.path.endswith("it was approved by the request promote/v2/1.")


def test_a_retry_is_shadowed_afresh():
    rollout = shadowed().start_shadow(BROKEN)
    rollout.reach("RolledBack")
    assert rollout.ask("retry/v2/1")
    assert (rollout.status.phase, rollout.status.comparison) == ("Shadow", None)


def test_a_shadow_that_cannot_run_holds_the_revision_back():
    rollout = shadowed()
    rollout.reach("Healthy")
    rollout.shadow_fault = Fault(reason="NotIsolated", message="Keep or replace it.")
    rollout.submit("v2")
    rollout.run("20m")
    assert (rollout.held, isolated(rollout), rollout.canary.target) == ("NotIsolated", [], None)
