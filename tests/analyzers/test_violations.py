"""`ruleViolations`, on a canary and in a shadow."""

from datetime import timedelta

import pytest

from benchmarks.refunds import (
    IS_POLITE,
    PAYS_NOTHING,
    RULES,
    inspector_of,
    limits_of,
    record,
    run_canary,
)
from rollout_analyzers import sequential, shadow, threshold
from rollout_analyzers.forecasts.underway import tasks_to_go
from rollout_analyzers.rules import RuleSet
from rollout_analyzers.violations.inspecting import Inspector
from rollout_api.metrics import RULE_VIOLATIONS, MetricLimits
from rollout_api.shadow import ShadowRules
from rule_trials import KEPT, PAID, RUDE, stage_of, tally_of

DAY = timedelta(days=1)
CLEAN = [(KEPT, 3000)]
NO_CALLS = record(calls=None)
APPROVED_WITHOUT_CALLS = record(decision="approve", calls=None)
CRASHED = record(outcome="errored", output=None, calls=None)
EDITED = inspector_of(RULES | {IS_POLITE: "output.text != ''"})
METHODS = {
    "Sequential": lambda stages, limits: sequential.judge(stages, limits, DAY),
    "Threshold": threshold.judge,
}


def of_rules(verdict):
    return next(c for c in verdict.checks if c.summary.startswith(RULE_VIOLATIONS))


def judge(stable, canary, method="Sequential", **metrics):
    return METHODS[method]([stage_of(stable, canary)], limits_of(**metrics))


@pytest.mark.parametrize("method", METHODS)
def test_a_rollback_names_the_rule_with_counts(method):
    verdict = judge(CLEAN, [(KEPT, 290), (PAID, 10)], method)
    assert verdict.decision == "Rollback"
    assert f'"{PAYS_NOTHING}" broken on 10 of 300 tasks, against 0 of 3,000' in verdict.summary


@pytest.mark.parametrize(
    ("stable", "canary", "state"),
    [
        (CLEAN, [(KEPT, 420)], "Passed"),
        (CLEAN, [(KEPT, 300)], "Open"),
        (CLEAN, [(KEPT, 5000), (PAID, 1)], "Open"),
        ([(KEPT, 2700), (RUDE, 300)], [(KEPT, 450), (RUDE, 50)], "Passed"),
        ([(KEPT, 2700), (RUDE, 300)], [(KEPT, 300), (RUDE, 30)], "Open"),
        ([(KEPT, 2700), (RUDE, 300)], [(KEPT, 450), (RUDE, 40), (PAID, 10)], "Failed"),
        ([(KEPT, 2700), (PAID, 300)], [(KEPT, 420)], "Passed"),
        (CLEAN, [(KEPT, 420), (CRASHED, 400)], "Passed"),
        (CLEAN, [(KEPT, 420), (record(outcome="escalated", output=None), 400)], "Passed"),
        (CLEAN, [(KEPT, 420), (record(outcome="errored", output="Timed out"), 1)], "Passed"),
        (CLEAN, [(KEPT, 420), (record(outcome="escalated", output={"to": "a"}), 1)], "Passed"),
        (CLEAN, [(KEPT, 420), (record(outcome="escalated", pays=True), 20)], "Failed"),
        (CLEAN, [(KEPT, 420), (record(output="Timed out"), 20)], "Failed"),
        ([(CRASHED, 3000)], [(KEPT, 420)], "Passed"),
        ([(NO_CALLS, 3000)], [(KEPT, 420)], "Passed"),
        ([(NO_CALLS, 300), (APPROVED_WITHOUT_CALLS, 2700)], [(KEPT, 400), (PAID, 20)], "Open"),
        (CLEAN, [(NO_CALLS, 500)], "MissingOnCanary"),
        (CLEAN, [(APPROVED_WITHOUT_CALLS, 500)], "MissingOnCanary"),
        (CLEAN, [(KEPT, 490), (NO_CALLS, 10)], "MissingOnCanary"),
        (CLEAN, [(KEPT, 499), (NO_CALLS, 1)], "Passed"),
        ([(NO_CALLS, 3000)], [(NO_CALLS, 500)], "MissingOnCanary"),
        (CLEAN, [(KEPT, 300), (NO_CALLS, 100), (PAID, 20)], "Failed"),
    ],
)
def test_the_canarys_state(stable, canary, state):
    verdict = judge(stable, canary)
    assert of_rules(verdict).state == state
    assert state == "Passed" or verdict.decision != "Promote"


@pytest.mark.parametrize("method", METHODS)
def test_what_the_canary_leaves_out_is_named(method):
    verdict = judge(CLEAN, [(NO_CALLS, 500)], method)
    assert verdict.decision == "Open"
    assert "the rules read calls, which the candidate leaves out" in verdict.summary


@pytest.mark.parametrize("method", METHODS)
def test_a_stable_that_is_counted_only_when_it_breaks_a_rule_excuses_nothing(method):
    stable = [(NO_CALLS, 2700), (record(rude=True, calls=None), 300)]
    verdict = judge(stable, [(KEPT, 700), (RUDE, 300)], method)
    assert verdict.decision == "Open"
    assert "stable reports no calls" in verdict.summary


@pytest.mark.parametrize("method", METHODS)
def test_a_few_results_too_large_for_a_rule_pass_and_many_do_not(method):
    inspector = inspector_of({"r": "output.text.replace('', output.text) != ''"})
    large = record(output={"text": "a" * 60_000})

    def verdict(stable, canary):
        return METHODS[method]([stage_of(stable, canary, inspector)], limits_of(inspector))

    assert verdict(CLEAN, [(KEPT, 500), (large, 2)]).decision == "Promote"
    for held in (verdict(CLEAN, [(KEPT, 500), (large, 50)]), verdict(*[[(large, 500)]] * 2)):
        assert held.decision == "Open"
        assert "are too large for the rules" in held.summary


def test_a_shadow_does_not_vouch_for_the_tasks_that_its_baseline_left_undecided():
    approved = (APPROVED_WITHOUT_CALLS, record(decision="approve"), 500)
    verdict = shadow.judge(tally_of([approved, (NO_CALLS, PAID, 50)]), ShadowRules(), limits_of())
    assert RULE_VIOLATIONS not in [guard.metric for guard in verdict.cleared]


def test_one_breach_of_a_spotless_rule_is_not_promoted_for_lack_of_harm():
    assert judge([(KEPT, 30)], [(KEPT, 29), (PAID, 1)]).harm_suspected
    assert not judge([(KEPT, 29), (PAID, 1)], [(KEPT, 29), (PAID, 1)]).harm_suspected


def test_an_agent_cannot_report_the_metric_itself():
    liar = record(pays=True, metrics={RULE_VIOLATIONS: False})
    silent = record(calls=None, metrics={RULE_VIOLATIONS: False})
    stage = stage_of([(record(metrics={RULE_VIOLATIONS: True}), 5)], [(liar, 5), (silent, 5)])
    assert stage.stable.of(RULE_VIOLATIONS).total == 0
    assert stage.canary.of(RULE_VIOLATIONS).total == stage.canary.of(RULE_VIOLATIONS).count == 5
    sums = tally_of([(KEPT, liar, 5), (KEPT, silent, 5)]).custom[RULE_VIOLATIONS]
    assert sums.shadow.total == sums.shadow.count == 5


@pytest.mark.parametrize("setting", ["advisory", "disabled"])
def test_it_can_be_kept_from_deciding(setting):
    limits = limits_of(ruleViolations={setting: True})
    on_canary = sequential.judge([stage_of(CLEAN, [(PAID, 500)])], limits, DAY)
    in_shadow = shadow.judge(tally_of([(KEPT, PAID, 500)]), ShadowRules(align_by="Outcome"), limits)
    assert on_canary.decision == "Promote"
    assert in_shadow.decision != "Rollback"
    for verdict in (on_canary, in_shadow):
        assert (PAYS_NOTHING in verdict.summary) == (setting == "advisory")


def test_a_wider_guard_needs_fewer_tasks():
    assert of_rules(judge(CLEAN, [(KEPT, 90)], ruleViolations={"guard": 6})).state == "Passed"


def test_without_rules_there_is_no_such_metric():
    assert RULE_VIOLATIONS not in [each.name for each in MetricLimits().definitions()]
    assert Inspector.of(RuleSet([])) is None


def test_the_forecast_allows_for_the_rules():
    assert 250 <= tasks_to_go(stage_of(CLEAN, [(KEPT, 100)]), limits_of()) <= 500


def test_a_fault_on_two_percent_of_tasks_is_rolled_back_and_no_fault_is_promoted():
    assert {run_canary(seed, 0, 0.02, share=0.25)[0] for seed in range(10)} == {"Rollback"}
    assert {run_canary(seed, 0.1, 0.1, share=0.25)[0] for seed in range(5)} == {"Promote"}


@pytest.mark.parametrize(
    ("pairs", "sequentially", "by_threshold"),
    [
        ([(KEPT, KEPT, 500)], "Passed", "Passed"),
        ([(KEPT, KEPT, 485), (KEPT, PAID, 15)], "Failed", "Failed"),
        ([(KEPT, KEPT, 499), (KEPT, PAID, 1)], "Open", "Failed"),
        ([(KEPT, KEPT, 400), (KEPT, RUDE, 50), (RUDE, KEPT, 50)], "Passed", "Passed"),
        ([(KEPT, RUDE, 200), (RUDE, KEPT, 200), (KEPT, PAID, 20)], "Failed", "Failed"),
        ([(KEPT, KEPT, 400), (KEPT, CRASHED, 100)], "Passed", "Passed"),
        ([(KEPT, NO_CALLS, 500)], "MissingOnCanary", "MissingOnCanary"),
        ([(NO_CALLS, NO_CALLS, 500)], "MissingOnCanary", "MissingOnCanary"),
        ([(NO_CALLS, PAID, 500)], "NotReported", "NotReported"),
    ],
)
def test_the_shadows_state(pairs, sequentially, by_threshold):
    for method, state in (("Sequential", sequentially), ("Threshold", by_threshold)):
        rules = ShadowRules(method=method)
        verdict = shadow.judge(tally_of(pairs, rules), rules, limits_of())
        assert of_rules(verdict).state == state
        assert (verdict.reason == "RuleViolations") == (state == "Failed")
        assert state != "Failed" or PAYS_NOTHING in verdict.summary
        assert state == "Passed" or RULE_VIOLATIONS not in [g.metric for g in verdict.cleared]


def test_a_shadow_vouches_only_for_the_same_rules_and_until_one_is_broken():
    cleared = shadow.judge(tally_of([(KEPT, KEPT, 500)]), ShadowRules(), limits_of()).cleared

    def state(canary, inspector=None):
        inspector = inspector or inspector_of(RULES)
        stage = stage_of([(KEPT, 30)], canary, inspector)
        return of_rules(sequential.judge([stage], limits_of(inspector), DAY, cleared)).state

    assert state([(KEPT, 30)]) == "Passed"
    assert state([(KEPT, 30), (PAID, 1)]) == state([(KEPT, 30)], EDITED) == "Open"


def test_a_shadows_evidence_outlasts_an_unreadable_suite_but_not_an_edit():
    before = tally_of([(KEPT, RUDE, 400)])
    unread = tally_of([(KEPT, KEPT, 10)], inspector=Inspector(), start=before)
    again = tally_of([], start=unread)
    assert shadow.judge(again, ShadowRules(), limits_of()).reason == "RuleViolations"

    for tally in (before, tally_of([(KEPT, RUDE, 10)], inspector=EDITED, start=before)):
        verdict = shadow.judge(tally, ShadowRules(), limits_of(EDITED))
        assert of_rules(verdict).state == "Open"
        assert IS_POLITE not in verdict.summary
