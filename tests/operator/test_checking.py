"""The Checking phase in the planner, on a virtual clock."""

from dataclasses import replace

import pytest

from agentrollout import contract
from rollout_api.spec import Spec
from rollout_api.state import Fault
from rollout_operator import children
from rollout_operator.notifying.transitions import Transitions
from rollout_operator.revisions import Revision
from rollout_operator.slots import Slots
from rollout_operator.witnessing import Sighting
from simulated_checks import CHECKS, suite
from simulated_phases import quick, shadowed
from simulated_pods import Agent
from simulated_promises import Promises
from simulated_rollout import BROKEN, FLAWLESS, MINIMAL_SPEC, NATS_DOWN, OWNER

INVENTING = replace(FLAWLESS, passes_checks=False)
BAD_SUITE = Fault(reason="SuiteInvalid", message="In ConfigMap suite, suite.yaml:3: no such field")
JUDGE_DOWN = Fault(reason="JudgeUnavailable", message="The judge does not answer.")


def checked(make=quick, **settings):
    rollout = make(**{"tasks_a_minute": 120} | settings)
    rollout.edit(**CHECKS)
    Promises(rollout)
    return rollout


@pytest.mark.parametrize(("make", "following"), [(quick, "Canary"), (shadowed, "Shadow")])
@pytest.mark.parametrize("replicas", [3, 0])
def test_a_candidate_that_passes_goes_on_to_the_next_stage(make, following, replicas):
    rollout = checked(make, replicas=replicas).start_check()
    assert rollout.status.phase == "Checking"
    rollout.reach(following)
    assert rollout.status.check.verdict == "Passed"
    assert [event.reason for event in rollout.events].count("CheckPassed") == 1
    assert (rollout.last.targets.check, rollout.last.targets.keeps_probes) == (None, False)


def test_its_start_and_its_passing_are_each_told_once():
    rollout, transitions, told = checked(), Transitions("uid"), []

    def see(_, world, planned):
        sighting = Sighting(rollout.spec, planned.status, world, planned.events)
        told.extend(each.transition for each in transitions.see(sighting, rollout.now))

    rollout.inspect_pass = see
    rollout.start_canary()
    assert told == ["CheckStarted", "CheckPassed", "CanaryStarted"]


def test_one_that_fails_is_rolled_back_by_name_and_a_retry_checks_it_again():
    rollout = checked().start_check(INVENTING)
    rollout.finish()
    assert "case 0: rule holds is broken" in rollout.message
    assert "nats kv get agentrollout_verdicts acme.support.reasons --raw" in rollout.message
    assert rollout.ask("retry/v2/1")
    rollout.finish()
    assert rollout.outcomes == [("v2", "RolledBack", "ScenariosFailed")] * 2


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        (Agent(crashes=True), "CrashLoop"),
        (Agent(gets_ready=False), "NotReady"),
        (Agent(binds=False), "LaneNotUsed"),
        (Agent(trespasses=True), "PulledProduction"),
    ],
)
def test_a_pod_that_does_not_work_is_rolled_back(agent, reason):
    rollout = checked(progressDeadline="1m").start_check(agent)
    rollout.finish()
    assert rollout.outcomes == [("v2", "RolledBack", reason)]
    assert "the check " in rollout.message


@pytest.mark.parametrize(
    ("name", "fault", "reason"),
    [
        ("judge_fault", JUDGE_DOWN, "JudgeUnavailable"),
        ("suite_fault", BAD_SUITE, "SuiteInvalid"),
        ("source_fault", NATS_DOWN, "NatsUnreachable"),
        ("is_consumer_shared", True, "ConsumerShared"),
    ],
)
def test_an_outage_holds_with_its_cause_and_decides_nothing(name, fault, reason):
    rollout = checked(progressDeadline="1m")
    rollout.reach("Healthy")
    setattr(rollout, name, fault)
    rollout.submit("v2", INVENTING)
    rollout.run("3m")
    assert (rollout.held, rollout.outcomes) == (reason, [])
    setattr(rollout, name, None)
    rollout.finish()
    assert rollout.outcomes == [("v2", "RolledBack", "ScenariosFailed")]


def test_a_broken_suite_neither_restarts_stable_nor_stops_a_rollback():
    rollout = checked(tasks_a_minute=1200)
    rollout.checks.suite = suite(rule="size(calls) < 9")
    rollout.start_canary(BROKEN)
    stable, rollout.suite_fault = rollout.last.targets.stable, BAD_SUITE
    assert stable.record_details == ("calls",)
    rollout.finish()
    assert (rollout.status.phase, rollout.last.targets.stable) == ("RolledBack", stable)
    rollout.edit(checks=None)
    assert rollout.reconcile().targets.stable.record_details == ()


def test_an_edited_suite_is_run_from_its_start():
    rollout = checked().start_check()
    rollout.until(lambda: rollout.status.candidate.bound)
    rollout.run("6s")
    rollout.checks.suite = suite(2)
    assert rollout.reach("Canary").total_seconds() >= 10
    assert rollout.status.check.trials == 2


def test_a_suite_without_scenarios_and_a_hotfix_skip_the_phase():
    rollout = checked()
    rollout.reach("Healthy")
    rollout.submit("hotfix", INVENTING, skip="1")
    assert rollout.status.phase == "Promoting"
    rollout.finish()
    rollout.checks.suite = suite(0)
    rollout.submit("v3", INVENTING)
    assert (rollout.status.phase, rollout.status.check) == ("Canary", None)


def test_scenarios_that_are_added_before_the_canary_are_run():
    rollout = checked(shadowed)
    rollout.checks.suite = suite(0)
    rollout.start_shadow(INVENTING)
    rollout.checks.suite = suite(2)
    rollout.finish()
    assert rollout.outcomes == [("v2", "RolledBack", "ScenariosFailed")]


def test_a_check_that_is_removed_leaves_its_report_and_runs_if_it_is_put_back():
    rollout = checked(shadowed).start_check(INVENTING)
    rollout.edit(checks=None)
    rollout.reach("Shadow")
    assert (rollout.status.check.verdict, rollout.last.targets.keeps_probes) == ("Skipped", False)
    rollout.edit(**CHECKS)
    rollout.finish()
    assert rollout.outcomes == [("v2", "RolledBack", "ScenariosFailed")]


def test_an_approval_skips_the_check_and_nothing_else():
    rollout = checked(shadowed).start_check(INVENTING)
    assert not rollout.ask("promote/v2/1/shadow")
    assert rollout.ask("promote/v2/1/check")
    assert (rollout.status.phase, rollout.status.check.verdict) == ("Shadow", "Skipped")
    assert not rollout.ask("promote/v2/1/check/again")


@pytest.mark.parametrize("asked", ["abort/v2/1", "release/v1/1", "deletion", "revert"])
def test_whatever_ends_the_attempt_ends_the_check(asked):
    rollout = checked().start_check()
    ends = {"deletion": rollout.delete, "revert": lambda: rollout.submit("v1")}
    ends.get(asked, lambda: rollout.ask(asked))()
    assert not rollout.status.candidate
    assert (rollout.last.targets.check, rollout.last.targets.keeps_probes) == (None, False)


def test_it_waits_for_a_slot_and_while_paused_and_then_takes_one():
    rollout, slots = checked(paused=True), Slots(1)
    rollout.reach("Healthy")
    rollout.submit("v2")
    rollout.run("2m")
    assert (rollout.reason, rollout.last.targets.check) == ("Paused", None)
    rollout.seen = {"has_slot": False}
    rollout.edit(paused=False)
    rollout.run("2m")
    assert (rollout.reason, rollout.last.targets.check) == ("WaitingForSlot", None)
    rollout.seen = {}
    rollout.until(lambda: rollout.last.targets.check)
    slots.note(OWNER.names, rollout.status)
    assert not slots.has_room_for(replace(OWNER.names, rollout="other"))


@pytest.mark.parametrize(
    ("fix", "reason"), [(FLAWLESS, "StableDown"), (INVENTING, "ScenariosFailed")]
)
def test_the_fix_for_a_broken_stable_is_checked_too(fix, reason):
    rollout = checked(first=Agent(crashes=True))
    rollout.reach("Degraded")
    rollout.seen = {"has_slot": False}
    rollout.submit("v2", fix)
    rollout.finish()
    assert rollout.status.history[0].reason == reason


@pytest.mark.parametrize(
    ("track", "details", "expected"),
    [("check", (), "input,calls,context"), ("stable", ("calls",), "calls"), ("stable", (), None)],
)
def test_pods_are_told_what_their_records_must_hold(track, details, expected):
    spec = Spec.model_validate(MINIMAL_SPEC | CHECKS)
    built = children.deployment(
        OWNER, spec, track, Revision.of(spec.template, {}), 1, record_details=details
    )
    variables = built["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {v["name"]: v["value"] for v in variables}.get(contract.ENV_RECORD_DETAILS) == expected
