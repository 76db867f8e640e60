"""The suite's rules in a running canary: edits, outages and missing records."""

import dataclasses
import json
from datetime import timedelta

import pytest

from benchmarks.refunds import IS_POLITE, PAYS_NOTHING, RULES
from rollout_analyzers.staging import only_violations
from rollout_api.metrics import RULE_VIOLATIONS
from rollout_api.state import Fault
from rollout_evals.suites.loading import load_suite
from rollout_operator.planning.rules import CATCHING_UP, inspector_for
from rollout_operator.planning.world import Look
from rule_trials import KEPT, PAID, stage_of
from simulated_checks import CHECKS
from simulated_phases import shadowed
from simulated_rollout import BROKEN, FLAWLESS, Rollout

UNREADABLE = Fault(reason="SuiteInvalid", message="suite.yaml:3: no such field")


def suite_of(rules):
    return load_suite("suite.yaml", lambda _: json.dumps({"rules": rules}).encode())


class Checked(Rollout):
    """Each of the canary's tasks has `record` for the rules, or none, as beside Prometheus."""

    record = KEPT
    unread = timedelta(0)

    def _look(self, world):
        look = super()._look(world)
        world = dataclasses.replace(world, suite=self.checks.suite, suite_fault=self.suite_fault)
        inspector = inspector_for(self.spec, world)
        if not isinstance(look, Look) or not inspector:
            return look
        stable, canary = look.reported.stable, look.reported.canary
        records = [(self.record, canary.tasks)] if self.record else []
        found = stage_of([(KEPT, stable.tasks)], records, inspector)
        reported = look.reported + only_violations(found)
        return dataclasses.replace(look, reported=reported, end=look.end - self.unread)


def canary(record=KEPT, agent=FLAWLESS, **settings):
    settings = {"weights": [50], "minDuration": "1m", "analysis": {"burst": "1s"}} | settings
    rollout = Checked(tasks_a_minute=400, canary=settings, **CHECKS)
    rollout.record, rollout.checks.suite = record, suite_of(RULES)
    return rollout.start_canary(agent)


def violations(rollout):
    return sum(stage.canary.of(RULE_VIOLATIONS).total for stage in rollout.evidence.stages)


@pytest.mark.parametrize("method", ["Sequential", "Threshold"])
def test_a_broken_rule_rolls_back_by_name(method):
    rollout = canary(PAID, analysis={"method": method, "burst": "1s"})
    rollout.finish()
    assert rollout.outcomes[-1] == ("v2", "RolledBack", "RuleViolations")
    assert PAYS_NOTHING in rollout.status.history[0].message


def test_a_look_that_the_rules_cut_short_is_soon_followed_by_another():
    rollout = canary()
    rollout.until(lambda: rollout.evidence.stages)
    assert rollout.last.targets.look_again_in > CATCHING_UP
    rollout.unread = timedelta(seconds=5)
    rollout.until(lambda: rollout.last.targets.look_again_in == CATCHING_UP, within="20s")


def test_with_no_records_it_is_held_until_the_metric_is_disabled():
    rollout = canary(None)
    rollout.until(lambda: rollout.held)
    assert rollout.held == "RulesUndecided"
    assert "the rules need result records, and the candidate published 0" in rollout.message
    rollout.edit(canary={"analysis": {"metrics": {RULE_VIOLATIONS: {"disabled": True}}}})
    rollout.reconcile()
    assert rollout.evidence.stages
    rollout.finish()
    assert rollout.outcomes[-1] == ("v2", "Promoted", "Passed")


def test_an_unreadable_suite_promotes_nothing_and_discards_nothing():
    rollout = canary()
    rollout.until(lambda: rollout.evidence.stages)
    source, rollout.suite_fault = rollout.evidence.source, UNREADABLE
    rollout.until(lambda: rollout.status.analysis.verdict.decision == "Promote")
    rollout.run("3m")
    assert (rollout.held, rollout.evidence.source) == ("SuiteInvalid", source)
    rollout.suite_fault = None
    rollout.finish()
    assert rollout.outcomes[-1] == ("v2", "Promoted", "Passed")


def test_an_unreadable_suite_leaves_other_rollbacks_armed():
    rollout = canary(agent=BROKEN)
    rollout.suite_fault = UNREADABLE
    rollout.finish()
    assert rollout.outcomes[-1][1] == "RolledBack"


def test_a_failure_holds_through_an_outage_and_ends_with_an_edit():
    rollout = canary(PAID, onFailure="Hold")
    rollout.until(lambda: rollout.held == "CheckFailed")
    rollout.suite_fault = UNREADABLE
    rollout.run("1m")
    assert not rollout.status.weight
    assert violations(rollout)

    rollout.suite_fault, rollout.checks.suite = None, suite_of({IS_POLITE: RULES[IS_POLITE]})
    rollout.reconcile()
    assert not violations(rollout)
    rollout.finish()
    assert rollout.outcomes[-1] == ("v2", "Promoted", "Passed")


def test_an_unreadable_suite_keeps_a_shadow_from_the_canary():
    # The simulated feed applies no rules.
    analysis = {"metrics": {RULE_VIOLATIONS: {"disabled": True}}}
    rollout = shadowed(checks=CHECKS["checks"], canary={"analysis": analysis})
    rollout.checks.suite = suite_of(RULES)
    rollout.start_shadow(FLAWLESS)
    rollout.suite_fault = UNREADABLE
    rollout.until(lambda: (found := rollout.status.comparison) and found.verdict.pairs >= 600)
    assert rollout.status.comparison.verdict.decision == "Pass"
    assert (rollout.status.phase, rollout.held) == ("Shadow", "SuiteInvalid")
    rollout.suite_fault = None
    rollout.reach("Canary")
