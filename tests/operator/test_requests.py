import pytest

from simulated_phases import PHASES, in_phase, quick
from simulated_rollout import BROKEN, FLAWLESS

ACCEPTED = {
    ("promote", "Checking"): "Canary",
    ("abort", "Checking"): "RolledBack",
    ("promote", "Shadow"): "Canary",
    ("abort", "Shadow"): "RolledBack",
    ("compare", "Shadow"): "Shadow",
    ("promote", "Canary"): "Promoting",
    ("promote", "Promoting"): "Promoting",
    ("abort", "Canary"): "RolledBack",
    ("abort", "Promoting"): "RolledBack",
    ("retry", "RolledBack"): "Canary",
}
VERBS = ("promote", "abort", "retry", "compare")


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_in_every_phase_is_answered_once(verb, phase):
    rollout = in_phase(phase)
    earlier = len(rollout.events)
    accepted = rollout.ask(f"{verb}/v2/1")
    assert accepted == ((verb, phase) in ACCEPTED)
    assert rollout.status.phase == ACCEPTED.get((verb, phase), phase)
    rollout.run("30s")
    answers = [e.reason for e in rollout.events[earlier:] if e.reason.startswith("Request")]
    assert answers == ["RequestAccepted" if accepted else "RequestRefused"]


@pytest.mark.parametrize("phase", ["Shadow", "Canary", "RolledBack"])
@pytest.mark.parametrize("verb", VERBS)
def test_a_request_during_deletion_is_refused(verb, phase):
    rollout = in_phase(phase)
    rollout.delete()
    assert not rollout.ask(f"{verb}/v2/1")
    assert rollout.status.candidate is None


@pytest.mark.parametrize("request_", ["promote/v2/2", "promote/v1/1"])
def test_a_stale_request_is_refused_with_the_right_one(request_):
    rollout = in_phase("Canary")
    assert not rollout.ask(request_)
    assert rollout.status.request.message.endswith("request=promote/v2/1")
    assert rollout.status.phase == "Canary"


@pytest.mark.parametrize(
    "request_",
    ["promote", "promote/v2", "promote/v2/one", "redo/v2/1", " ", "promote/v2/1/" + "x" * 200],
)
def test_a_malformed_request_is_told_the_form(request_):
    rollout = in_phase("Canary")
    assert not rollout.ask(request_)
    assert "VERB/REVISION/ATTEMPT" in rollout.status.request.message


def test_an_approval_does_not_carry_over_to_a_revision_that_came_with_it():
    rollout = in_phase("Canary")
    rollout.request = "promote/v2/1"
    rollout.submit("v3")
    assert not rollout.status.request.accepted
    assert rollout.last.targets.stable.revision == "v1"


def test_a_request_that_came_too_early_acts_only_when_it_is_made_again():
    rollout = in_phase("Healthy")
    assert not rollout.ask("promote/v2/1")
    assert rollout.start_canary().status.phase == "Canary"
    assert rollout.ask("promote/v2/1/again")


def test_a_retry_is_one_new_attempt_with_no_old_evidence():
    rollout = quick().start_canary(BROKEN)
    rollout.reach("RolledBack")
    assert rollout.ask("retry/v2/1")
    assert (rollout.evidence.stages, rollout.status.analysis) == ((), None)
    rollout.reach("RolledBack")
    rollout.run("1m")
    assert rollout.status.attempts == 2


@pytest.mark.parametrize("has_passed", [True, False])
def test_a_promotion_on_request_records_whether_it_was_proven(has_passed):
    rollout = quick(canary={"promotion": "Manual"}).start_canary(FLAWLESS)
    if has_passed:
        rollout.until(lambda: rollout.held == "AwaitingApproval")
        rollout.run("1m")
        assert rollout.message.endswith("request=promote/v2/1")
    assert rollout.ask("promote/v2/1")
    rollout.reach("Healthy")
    assert rollout.status.history[0].unproven != has_passed
