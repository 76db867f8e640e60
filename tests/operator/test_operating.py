import pytest

from rollout_api.state import Fault
from rollout_api.status import Finding, Status
from rollout_backends.names import Names
from rollout_operator.planning.targets import TrackTarget
from rollout_operator.planning.world import Workload
from rollout_operator.slots import Slots
from simulated_phases import PHASES, in_phase, quick, shadowed
from simulated_pods import Agent
from simulated_release import WORKING
from simulated_rollout import FLAWLESS, NATS_DOWN


def ask(rollout, verb, revision=None):
    status = rollout.status
    return rollout.ask(f"{verb}/{revision or status.stable.revision}/{status.attempts}")


def promoted(*revisions):
    rollout = quick()
    for revision in revisions:
        rollout.seen = {"changes": (f"ConfigMap {revision}",)}
        rollout.start_canary(FLAWLESS, revision)
        ask(rollout, "promote", revision)
        rollout.finish()
    return rollout


@pytest.mark.parametrize("phase", PHASES)
def test_undo_returns_to_a_former_stable_from_every_phase(phase):
    rollout = in_phase(phase)
    assert not ask(rollout, "undo", "v0")
    assert "none yet" in rollout.status.request.message
    rollout.agents["v0"], rollout.request = FLAWLESS, None
    rollout.status = rollout.status.but(former_stable=("v0",), request=None)
    assert ask(rollout, "undo", "v0")
    rollout.finish()
    rollout.run("10m")
    assert (rollout.status.phase, rollout.status.stable.revision) == ("RolledBack", "v0")
    assert rollout.outcomes[-1] == ("v0", "Promoted", "Undo")


@pytest.mark.parametrize("phase", PHASES)
def test_restart_and_diagnose_change_no_phase(phase):
    rollout = in_phase(phase)
    finding = Finding(check="nats", state="Failed", message="It is down.")
    rollout.seen = {"findings": (finding,)}
    assert ask(rollout, "diagnose")
    assert rollout.status.diagnosis.findings == (finding,)
    assert ask(rollout, "restart")
    assert (rollout.status.phase, rollout.last.targets.stable.restarted_at) == (phase, rollout.now)


@pytest.mark.parametrize("phase", PHASES)
def test_a_release_ends_the_attempt_and_promotes_nothing(phase):
    rollout = in_phase(phase)
    assert ask(rollout, "release")
    targets = rollout.last.targets
    assert (rollout.status.candidate, targets.stable.revision, targets.shadow) == (None, "v1", None)
    assert targets.hand_back
    assert not targets.tear_down
    for verb in ("promote", "abort", "retry", "undo", "restart"):
        assert not ask(rollout, verb)
    rollout.submit("v3")
    assert rollout.status.candidate is None


@pytest.mark.parametrize("verb", ["undo", "restart", "release"])
def test_a_request_for_a_rollout_that_has_moved_on_is_refused(verb):
    rollout = promoted("v2")
    revision = "v1" if verb == "undo" else "v2"
    assert not rollout.ask(f"{verb}/{revision}/0")
    assert rollout.status.request.message.endswith(f"{verb}/{revision}/1")


def test_an_undone_revision_comes_back_only_on_a_retry():
    rollout = promoted("v2")
    rollout.edit(paused=True)
    ask(rollout, "undo", "v1")
    rollout.finish()
    rollout.edit(paused=False)
    rollout.run("1h")
    assert (rollout.status.phase, rollout.status.former_stable) == ("RolledBack", ("v2",))
    assert rollout.ask(rollout.message.rpartition("=")[2])
    assert rollout.status.candidate.revision == "v2"


def test_an_undo_names_every_change_that_it_takes_back():
    rollout = promoted("v2", "v3", "v4")
    ask(rollout, "undo", "v2")
    assert rollout.status.history[0].changes == ("ConfigMap v4", "ConfigMap v3")


def test_an_undo_that_cannot_start_leaves_stable_as_it_was():
    rollout = promoted("v2")
    rollout.agents["v1"] = Agent(crashes=True)
    ask(rollout, "undo", "v1")
    rollout.finish()
    rollout.reach("Healthy")
    assert rollout.status.stable.revision == "v2"


def test_five_former_revisions_are_kept_and_an_approval_is_recorded():
    rollout = promoted(*(f"v{n}" for n in range(2, 9)))
    assert rollout.status.former_stable == ("v7", "v6", "v5", "v4", "v3")
    assert rollout.last.targets.revisions == {"v8", *rollout.status.former_stable}
    assert rollout.status.history[0].request == "promote/v8/7"


def test_the_router_goes_on_until_the_released_deployment_pulls():
    rollout = in_phase("Healthy")
    ask(rollout, "release")
    rollout.seen = {"released": WORKING}
    rollout.until(lambda: rollout.held == "ReleaseFailed")
    assert "NATS user" in rollout.message
    assert rollout.route.stable_pods == 3

    rollout.seen["has_foreign_pull"] = True
    rollout.reconcile()
    assert (rollout.route.stable_pods, rollout.last.targets.tear_down) == (0, False)
    rollout.source_fault = NATS_DOWN
    rollout.run("1h")
    assert (rollout.held, rollout.last.targets.tear_down) == ("NatsUnreachable", False)
    rollout.source_fault = None
    rollout.until(lambda: rollout.last.targets.tear_down)
    assert not rollout.status.release.done  # Only once the rest is seen to be gone.


def test_a_released_deployment_that_stops_working_in_mid_drain_gives_the_tasks_back():
    rollout = quick(Agent(task_seconds=300))
    rollout.reach("Healthy")
    rollout.run("20s")
    rollout.seen = {"released": WORKING, "has_foreign_pull": True}
    ask(rollout, "release")
    assert (rollout.reason, rollout.route.stable_pods) == ("Draining", 0)
    rollout.seen = {}
    rollout.run("1h")
    targets = rollout.last.targets
    assert (rollout.route.stable_pods, targets.hand_back, targets.tear_down) == (3, True, False)


@pytest.mark.parametrize("is_ours", [True, False])
def test_the_deployment_of_a_release_that_was_called_off_is_named_until_it_is_gone(is_ours):
    rollout = in_phase("Healthy")
    ask(rollout, "release")
    taken = Fault(reason="NameTaken", message="one of that name exists")
    rollout.seen = {"released": WORKING if is_ours else Workload(revision="", refusal=taken)}
    assert not rollout.reconcile().status.raised("Leftover")
    rollout.request = None
    rollout.run("1m")
    assert (rollout.status.phase, bool(rollout.status.raised("Leftover"))) == ("Healthy", is_ours)
    told = [event.message for event in rollout.events if event.reason == "ReleaseCalledOff"]
    assert [message.endswith("-n acme support-released") for message in told] == [True] * is_ours
    rollout.seen = {}
    assert not rollout.reconcile().status.raised("Leftover")


def test_a_release_in_mid_undo_would_hand_back_the_bad_revision_and_is_refused():
    rollout = promoted("v2")
    ask(rollout, "undo", "v1")
    assert not ask(rollout, "release")
    rollout.finish()
    assert ask(rollout, "release")
    assert rollout.last.targets.stable.revision == "v1"


def test_in_a_release_stables_code_empties_the_canarys_lane():
    rollout = quick().start_canary(Agent(task_seconds=300))
    rollout.run("20s")
    ask(rollout, "release")
    assert rollout.last.targets.canary == TrackTarget("v1", 1)


@pytest.mark.parametrize("start", [quick, shadowed])
def test_a_candidate_waits_for_a_slot_but_a_hotfix_does_not(start):
    rollout = start()
    rollout.reach("Healthy")
    rollout.seen = {"has_slot": False}
    rollout.submit("v2")
    rollout.run("5m")
    targets = rollout.last.targets
    assert (rollout.reason, rollout.held, targets.canary, targets.shadow) == (
        "WaitingForSlot",
        None,
        None,
        None,
    )
    rollout.submit("v3", skip="now")
    assert rollout.status.phase == "Promoting"


def test_only_rollouts_under_way_use_up_the_limit():
    first, second, slots = Names("acme", "first"), Names("acme", "second"), Slots(1)
    rollout = quick(canary={"promotion": "Manual"}).start_canary(FLAWLESS)
    slots.note(first, rollout.status)
    assert (slots.has_room_for(first), slots.has_room_for(second)) == (True, False)
    rollout.until(lambda: rollout.held)
    slots.note(first, rollout.status)
    assert slots.has_room_for(second)

    slots.note(first, in_phase("Shadow").status)
    assert not slots.has_room_for(second)
    slots.note(first, Status())
    assert slots.has_room_for(second)
