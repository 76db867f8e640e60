"""What is news, over the whole life of simulated rollouts."""

import json
import re
from pathlib import Path

import pytest

from rollout_api.state import Fault
from rollout_operator.notifying import wording
from rollout_operator.notifying.notification import Notification
from rollout_operator.notifying.transitions import Transitions
from simulated_phases import in_phase, quick, regressed, shadowed
from simulated_pods import Agent
from simulated_release import complete_release
from simulated_rollout import BROKEN, FLAWLESS, GOOD, NATS_DOWN
from witnessed_rollout import witness

CHANGES = ("ConfigMap prompt", "env MODEL")
NO_PROMETHEUS = Fault(reason="PrometheusUnreachable", message="Prometheus does not answer.")


class Told(list):
    def __init__(self, rollout, *, forgetful=False):
        """A forgetful one is a new operator for every pass."""
        self.restart()

        def see(sighting):
            if forgetful:
                self.restart()
            self.extend(self._transitions.see(sighting, rollout.now))

        witness(rollout, see, changes=CHANGES)

    def restart(self):
        self._transitions = Transitions("uid")

    @property
    def transitions(self):
        return [notification.transition for notification in self]


@pytest.mark.parametrize("forgetful", [False, True])
def test_each_stage_is_told_once_and_no_change_of_weight(forgetful):
    rollout = shadowed(tasks_a_minute=60, canary={"minDuration": "4m", "stepDuration": "1m"})
    told = Told(rollout, forgetful=forgetful)
    rollout.start_shadow().finish("3h")
    rollout.run("5m")
    assert sum(event.reason == "WeightChanged" for event in rollout.events) > 1
    assert told.transitions == ["ShadowStarted", "ShadowPassed", "CanaryStarted", "Promoted"]
    assert {(n.namespace, n.rollout, n.revision, n.attempt) for n in told} == {
        ("acme", "support", "v2", 1)
    }
    assert told[1].shadow.pairs >= 300
    assert (told[-1].stable_revision, told[-1].revert, told[-1].unproven) == ("v2", None, False)


def test_a_rollback_has_the_numbers_and_says_what_to_revert():
    rollout = quick()
    told = Told(rollout)
    rollout.start_canary(BROKEN).reach("RolledBack")
    assert told.transitions == ["CanaryStarted", "RolledBack"]
    assert told[-1].canary == rollout.status.analysis.verdict
    assert (told[-1].stable_revision, told[-1].revert) == ("v1", CHANGES)
    assert wording.title(told[-1]) == "acme/support: rolled back"
    lines = wording.body(told[-1]).splitlines()
    assert lines[1] == "What to revert: ConfigMap prompt, env MODEL."
    assert any(line.startswith("- errorRate 100.0% against") for line in lines)


@pytest.mark.parametrize(
    ("agent", "skip", "reason"),
    [
        (Agent(crashes=True), None, "CrashLoop"),
        (Agent(gets_ready=False), None, "NotReady"),
        (Agent(binds=False), None, "LaneNotUsed"),
        (Agent(crashes=True), "now", "PromotionFailed"),
    ],
)
def test_a_rollback_that_no_metric_caused_is_told_too(agent, skip, reason):
    rollout = quick(tasks_a_minute=0)
    told = Told(rollout)
    rollout.reach("Healthy")
    rollout.submit("v2", agent, skip)
    rollout.reach("RolledBack")
    assert rollout.outcomes == [("v2", "RolledBack", reason)]
    assert told.transitions.count("RolledBack") == 1


def test_a_retry_that_ends_in_the_same_words_is_told_again():
    rollout = quick()
    told = Told(rollout)
    rollout.start_canary().ask("abort/v2/1")
    rollout.ask("retry/v2/1")
    rollout.until(lambda: rollout.status.weight)
    rollout.ask("abort/v2/2")
    assert [(n.transition, n.attempt) for n in told] == [
        ("CanaryStarted", 1),
        ("RolledBack", 1),
        ("CanaryStarted", 2),
        ("RolledBack", 2),
    ]


def test_a_promotion_keeps_its_numbers_when_the_next_attempt_begins_at_once():
    rollout = quick()
    told = Told(rollout)
    rollout.start_canary(FLAWLESS).reach("Promoting")
    rollout.submit("v3")
    rollout.until(lambda: "Promoted" in told.transitions)
    assert rollout.status.candidate.revision == "v3"
    assert (told[-1].revision, told[-1].canary.decision) == ("v2", "Promote")


def test_an_undo_is_a_rollback_and_an_unproven_promotion():
    rollout = quick()
    told = Told(rollout)
    rollout.start_canary(FLAWLESS).finish()
    told.clear()
    assert rollout.ask("undo/v1/1")
    rollout.finish()
    assert [(n.transition, n.revision) for n in told] == [("RolledBack", "v2"), ("Promoted", "v1")]
    assert told[0].revert == CHANGES
    assert wording.title(told[1]) == "acme/support: promoted, unproven"


def test_a_release_is_told():
    rollout = quick(tasks_a_minute=0)
    rollout.reach("Healthy")
    told = Told(rollout)
    assert rollout.ask("release/v1/0")
    complete_release(rollout)
    assert told.transitions == ["Released"]
    assert "Deployment support-released" in told[0].message


def test_a_hold_is_told_once_with_the_command_that_ends_it():
    rollout = quick(canary={"promotion": "Manual"}).start_canary(FLAWLESS)
    told = Told(rollout)
    rollout.until(lambda: rollout.held)
    rollout.tasks_a_minute = 0
    rollout.run("15m")
    told.restart()
    rollout.run("5m")
    assert [(n.transition, n.reason) for n in told] == [("Held", "AwaitingApproval")]
    assert "promote" in told[0].message


@pytest.mark.parametrize(("lasts", "times"), [("20s", 0), ("2m", 1)])
def test_a_hold_that_flaps_is_told_at_most_once(lasts, times):
    rollout = quick(tasks_a_minute=0).start_canary()
    told = Told(rollout)
    for _ in range(5):
        rollout.look_fault = NO_PROMETHEUS
        rollout.until(lambda: rollout.held)
        rollout.run(lasts)
        rollout.look_fault = None
        rollout.until(lambda: not rollout.held)
    assert told.transitions == ["Held"] * times


def test_an_outage_is_told_again_after_a_quiet_hour():
    rollout = quick(tasks_a_minute=0)
    rollout.reach("Healthy")
    told = Told(rollout)
    for _ in range(2):
        rollout.source_fault = NATS_DOWN
        rollout.run("3m")
        rollout.source_fault = None
        rollout.run("61m")
    assert [(n.transition, n.reason) for n in told] == [("Degraded", "NatsUnreachable")] * 2


@pytest.mark.parametrize("phase", ["Healthy", "Shadow", "Canary", "RolledBack"])
def test_a_new_operator_does_not_repeat_the_past(phase):
    rollout = in_phase(phase)
    rollout.run("20s")
    told = Told(rollout)
    rollout.run("10s")
    assert (rollout.status.phase, told) == (phase, [])


def test_a_superseded_attempt_is_no_news():
    rollout = in_phase("Canary")
    told = Told(rollout)
    rollout.submit("v1")
    assert (rollout.outcomes, told) == ([("v2", "Superseded", "Reverted")], [])


def test_the_documented_body_has_every_field():
    page = (Path(__file__).parents[2] / "docs/notifications.md").read_text("utf-8")
    example = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert json.loads(Notification.model_validate(example).model_dump_json()) == example


def test_a_recovery_and_a_regression_are_each_told_once_across_restarts():
    rollout = regressed()
    rollout.run("3m")
    told = Told(rollout, forgetful=True)
    for agent in (GOOD, BROKEN):
        rollout.agents["v1"] = agent
        rollout.run("20m")
    assert told.transitions == ["Recovered", "Regressed"]
    assert wording.title(told[1]) == "acme/support: regressed in production"
    assert "against a baseline of" in wording.body(told[1])
