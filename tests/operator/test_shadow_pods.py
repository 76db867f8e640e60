"""Whose fault it is when isolated pods do not work, and that they never run for ever."""

from datetime import timedelta

import pytest

from rollout_api.state import Fault
from simulated_phases import shadowed
from simulated_pods import Agent
from simulated_rollout import NATS_DOWN

STORE_DOWN = Fault(reason="StoreUnreachable", message="It does not answer.")
FAILURES = {
    "CrashLoop": {"crashes": True},
    "NotReady": {"gets_ready": False},
    "LaneNotUsed": {"binds": False},
}


def impatient(**shadow):
    return shadowed(shadow={"maxDuration": "10m"} | shadow, progressDeadline="1m")


@pytest.mark.parametrize("method", ["Sequential", "Threshold"])
@pytest.mark.parametrize("reason", FAILURES)
def test_a_shadow_whose_pods_fail_is_rolled_back(reason, method):
    rollout = impatient(method=method).start_shadow(Agent(**FAILURES[reason]))
    rollout.reach("RolledBack", "3m")
    assert rollout.outcomes == [("v2", "RolledBack", reason)]


@pytest.mark.parametrize("changes", FAILURES.values(), ids=FAILURES)
def test_what_fails_the_control_too_is_not_the_candidates_fault(changes):
    rollout = impatient()
    rollout.shadow.changes = rollout.control.changes = changes
    rollout.start_shadow().run("5m")
    assert (rollout.held, rollout.outcomes) == ("ControlDown", [])
    rollout.shadow.changes = rollout.control.changes = {}
    rollout.reach("Canary")


@pytest.mark.parametrize("is_control_refused", [True, False])
def test_a_refused_template_is_the_candidates_fault_only_if_the_control_is_taken(
    is_control_refused,
):
    rollout = impatient().start_shadow()
    rollout.shadow.refusal = Fault(reason="InvalidTemplate", message="It is refused.")
    rollout.control.refusal = rollout.shadow.refusal if is_control_refused else None
    rollout.reconcile()
    assert rollout.reason == ("ControlDown" if is_control_refused else "RolledBack")


@pytest.mark.parametrize("track", ["shadow", "control"])
def test_an_eviction_with_no_room_decides_nothing(track):
    rollout = impatient().start_shadow()
    rollout.run("30s")
    deployment = getattr(rollout, track)
    deployment.has_room = False
    deployment.evict(rollout.now)
    rollout.run("5m")
    assert (bool(rollout.held), rollout.outcomes) == (True, [])
    deployment.has_room = True
    rollout.reach("Canary")


@pytest.mark.parametrize("method", ["Sequential", "Threshold"])
@pytest.mark.parametrize(
    ("name", "fault"), [("store_fault", STORE_DOWN), ("source_fault", NATS_DOWN)]
)
def test_an_outage_decides_nothing_and_is_not_the_shadows_time(name, fault, method):
    rollout = impatient(method=method).start_shadow()
    setattr(rollout, name, fault)
    rollout.run("8m")
    assert (rollout.held, rollout.outcomes) == (fault.reason, [])
    assert rollout.status.candidate.shadow.ran_seconds == 0
    assert rollout.last.targets.look_again_in >= timedelta(seconds=5)
    setattr(rollout, name, None)
    rollout.reach("Canary")


def test_tokens_that_cannot_be_counted_are_not_spent():
    rollout = impatient(maxTokens=10**9).start_shadow()
    rollout.store_fault = STORE_DOWN
    assert rollout.reconcile().targets.shadow is None


@pytest.mark.parametrize("trouble", ["control", "store"])
def test_pods_that_get_nowhere_are_stopped_in_the_end(trouble):
    rollout = impatient().start_shadow()
    rollout.control.is_down = trouble == "control"
    rollout.store_fault = STORE_DOWN if trouble == "store" else None
    rollout.until(lambda: not rollout.shadow.target, "13m")
    rollout.store_fault = None
    rollout.run("2m")
    assert (rollout.held, rollout.shadow.target, rollout.outcomes) == ("Inconclusive", None, [])


def test_a_trespasser_is_stopped_in_the_pass_that_sees_it():
    rollout = impatient().start_shadow(Agent(trespasses=True))
    rollout.until(lambda: rollout.shadow.worker or rollout.outcomes)
    assert rollout.outcomes == [("v2", "RolledBack", "PulledProduction")]
    assert rollout.shadow.target is None


def test_another_puller_is_listened_for_before_the_launch():
    rollout = shadowed(shadow={"minDuration": "1h"})
    rollout.reach("Healthy")
    rollout.submit("v2")
    rollout.run("30s")
    rollout.is_consumer_shared = True
    rollout.run("5m")
    assert (rollout.held, rollout.shadow.target, rollout.outcomes) == ("ConsumerShared", None, [])
    rollout.is_consumer_shared = False
    rollout.until(lambda: rollout.shadow.target, "3m")


def test_a_puller_that_came_during_a_hold_is_not_blamed_on_the_shadow():
    rollout = impatient(maxTokens=50_000).start_shadow()
    rollout.until(lambda: rollout.held and not rollout.shadow.pods)
    rollout.is_consumer_shared = True
    rollout.edit(shadow={"maxTokens": 10**9})
    rollout.run("2m")
    assert (rollout.held, rollout.outcomes) == ("ConsumerShared", [])
    rollout.is_consumer_shared = False
    rollout.reach("Canary")
