"""Pods that fail, and whose fault that is."""

from datetime import timedelta

import pytest

from rollout_api.state import Fault
from rollout_operator.planning.targets import TrackTarget
from simulated_phases import in_phase, quick, shadowed
from simulated_pods import Agent
from simulated_rollout import BROKEN, NATS_DOWN, Rollout

CRASHING, NEVER_READY = Agent(crashes=True), Agent(gets_ready=False)
FORBIDDEN = Fault(reason="DeploymentRefused", message="the API server refused it: quota")
INVALID = Fault(reason="InvalidTemplate", message="the API server refused it: bad port")


def healthy(**settings):
    rollout = Rollout(**settings)
    rollout.reach("Healthy")
    return rollout


@pytest.mark.parametrize(
    ("agent", "reason", "words", "minutes"),
    [
        (NEVER_READY, "NotReady", "within 10m: container agent is not ready", 10),
        (CRASHING, "CrashLoop", "exit code 1", 0),
        (Agent(binds=False), "LaneNotUsed", "AGENTROLLOUT_CONSUMER", 10),
    ],
)
def test_a_canary_that_does_not_work_is_rolled_back_with_that_reason(agent, reason, words, minutes):
    rollout = healthy()
    rollout.submit("v2", agent)
    assert rollout.reach("RolledBack") // timedelta(minutes=1) == minutes
    assert rollout.outcomes == [("v2", "RolledBack", reason)]
    assert words in rollout.message
    assert "WeightChanged" not in [event.reason for event in rollout.events]


@pytest.mark.parametrize(
    ("refusal", "reason"), [(INVALID, "InvalidTemplate"), (FORBIDDEN, "NotReady")]
)
def test_a_refused_canary_is_rolled_back_with_the_servers_words(refusal, reason):
    rollout = healthy()
    rollout.submit("v2")
    rollout.canary.target, rollout.canary.refusal = None, refusal
    rollout.reach("RolledBack")
    assert rollout.outcomes == [("v2", "RolledBack", reason)]
    assert refusal.message in rollout.message


def test_a_canary_that_the_operator_died_before_making_is_not_blamed():
    rollout = healthy()
    rollout.submit("v2")
    rollout.canary.target = None
    rollout.pass_time(timedelta(hours=1))
    rollout.reconcile()
    rollout.until(lambda: rollout.status.weight)


def test_an_evicted_canary_is_held_and_gets_its_time_to_start_again():
    rollout = healthy().start_canary()
    rollout.canary.has_room = False
    rollout.canary.evict(rollout.now)
    rollout.run("30m")
    assert (rollout.held, rollout.status.weight) == ("CanaryNotReady", 0)
    rollout.canary.has_room, rollout.agents["v2"] = True, NEVER_READY
    rollout.run("2m")
    rollout.agents["v2"] = Agent()
    rollout.until(lambda: rollout.status.weight)
    assert rollout.outcomes == []


@pytest.mark.parametrize("first", [CRASHING, NEVER_READY])
def test_a_first_revision_that_never_worked_does_not_block_its_fix(first):
    rollout = Rollout(first)
    rollout.run("20s")
    rollout.submit("v2")
    rollout.reach("Healthy", "1m")
    assert rollout.outcomes == [("v2", "Promoted", "StableDown")]
    assert rollout.status.history[0].unproven


@pytest.mark.parametrize("is_scaled_to_zero", [False, True])
def test_a_stable_that_broke_does_not_block_its_fix(is_scaled_to_zero):
    rollout = healthy()
    rollout.agents["v1"] = CRASHING
    rollout.reach("Degraded")
    assert rollout.held == "StableDown"
    if is_scaled_to_zero:
        rollout.edit(replicas=0)
        rollout.run("1m")
    rollout.submit("v2")
    rollout.edit(replicas=3)
    rollout.reach("Healthy", "3m")
    assert rollout.status.stable.revision == "v2"


def test_a_fix_must_work_and_still_needs_a_manual_approval():
    rollout = in_phase("Degraded")
    rollout.edit(canary={"promotion": "Manual"})
    rollout.submit("v2", CRASHING)
    rollout.finish()
    rollout.submit("v3")
    rollout.until(lambda: rollout.held == "AwaitingApproval")
    assert rollout.outcomes == [("v2", "RolledBack", "CrashLoop")]


@pytest.mark.parametrize("first_back", ["stable", "canary"])
@pytest.mark.parametrize("nats_is_down", [True, False])
def test_an_outage_that_takes_both_tracks_down_decides_nothing(first_back, nats_is_down):
    rollout = healthy().start_canary()
    rollout.stable.is_down = rollout.canary.is_down = True
    rollout.source_fault = NATS_DOWN if nats_is_down else None
    rollout.run("30m")
    assert rollout.held == ("NatsUnreachable" if nats_is_down else "StableDown")
    rollout.source_fault = None
    rollout.stable.is_down = rollout.canary.is_down = False
    # Fresh pods start at once, while the other track's sit out their back-off.
    getattr(rollout, first_back).evict(rollout.now)
    rollout.run("15m")
    assert (rollout.outcomes, rollout.status.weight) == ([], 10)


@pytest.mark.parametrize("start", [quick, shadowed])
@pytest.mark.parametrize("first_back", ["stable", "canary"])
def test_a_revision_that_comes_during_an_outage_is_neither_rejected_nor_a_repair(start, first_back):
    rollout = start(tasks_a_minute=0)
    rollout.reach("Healthy")
    rollout.stable.is_down = rollout.canary.is_down = True
    rollout.reach("Degraded")
    rollout.submit("v2")
    rollout.run("5m")
    assert rollout.outcomes == []
    rollout.stable.is_down = rollout.canary.is_down = False
    getattr(rollout, first_back).evict(rollout.now)
    rollout.run("6m")
    assert (rollout.outcomes, rollout.held) == ([], None)
    assert rollout.status.weight or rollout.last.targets.shadow


def test_a_repair_that_fails_too_says_so_and_does_not_block_the_next():
    rollout = healthy()
    rollout.agents["v1"] = CRASHING
    rollout.reach("Degraded")
    rollout.submit("v2", CRASHING)
    rollout.until(lambda: "The canary's pods failed too" in rollout.message, "3m")
    assert rollout.held == "StableDown"
    rollout.submit("v3")
    rollout.reach("Healthy", "3m")


def test_a_canary_that_still_crashes_after_an_outage_is_rolled_back():
    rollout = healthy().start_canary()
    rollout.stable.is_down = rollout.canary.is_down = True
    rollout.run("5m")
    rollout.stable.is_down = False
    rollout.reach("RolledBack", "20m")
    assert rollout.outcomes == [("v2", "RolledBack", "CrashLoop")]


def test_stable_going_down_alone_in_mid_canary_asks_a_person():
    rollout = healthy().start_canary()
    rollout.stable.is_down = True
    rollout.run("20m")
    assert (rollout.outcomes, rollout.held) == ([], "StableDown")
    assert rollout.message.endswith("request=promote/v2/1")


def test_a_revision_submitted_during_an_outage_of_nats_is_still_judged():
    rollout = quick()
    rollout.reach("Healthy")
    rollout.stable.is_down, rollout.source_fault = True, NATS_DOWN
    rollout.run("12m")
    rollout.submit("v2", BROKEN)
    rollout.stable.is_down, rollout.source_fault = False, None
    rollout.finish()
    assert rollout.status.stable.revision == "v1"


@pytest.mark.parametrize(
    ("on_stable", "words"),
    [(NEVER_READY, "no progress for 10m"), (CRASHING, "crash-looping"), (None, "quota")],
)
def test_a_promotion_that_stalls_restores_the_old_revision(on_stable, words):
    rollout = healthy().start_canary()
    rollout.stable.agents = rollout.agents | {"v2": on_stable}
    rollout.stable.refusal = None if on_stable else FORBIDDEN
    rollout.ask("promote/v2/1")
    rollout.run("20s")
    assert (rollout.status.weight, rollout.last.targets.canary) == (10, TrackTarget("v2", 1))
    assert rollout.held == (None if on_stable else "DeploymentRefused")
    rollout.finish("11m")
    assert rollout.outcomes == [("v2", "RolledBack", "PromotionFailed")]
    assert words in rollout.status.history[0].message
    assert rollout.last.targets.stable == TrackTarget("v1", 3)


def test_a_hotfix_that_ignores_its_lane_is_undone():
    rollout = healthy()
    rollout.submit("v2", Agent(binds=False), skip="now")
    rollout.reach("RolledBack", "11m")
    assert "did not pull from its lane" in rollout.message


@pytest.mark.parametrize("nats_is_down", [True, False])
def test_an_outage_in_mid_promotion_is_waited_out(nats_is_down):
    rollout = healthy().start_canary()
    rollout.ask("promote/v2/1")
    rollout.stable.is_down = rollout.canary.is_down = True
    rollout.source_fault = NATS_DOWN if nats_is_down else None
    rollout.run("20m")
    assert rollout.held == ("NatsUnreachable" if nats_is_down else "StableDown")
    rollout.stable.is_down, rollout.canary.is_down, rollout.source_fault = False, False, None
    rollout.finish()
    assert rollout.status.stable.revision == "v2"
