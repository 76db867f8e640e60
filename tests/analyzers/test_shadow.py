import json
import math
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentrollout.contract import ResultRecord
from rollout_analyzers import shadow
from rollout_analyzers.shadow import UNANSWERED, Answer, Pairing, SchemaError
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.pair_tally import PairTally
from rollout_api.shadow import ShadowRules
from rollout_api.shadow_verdict import Irregularities

RULES = ShadowRules()
THRESHOLD = ShadowRules(method="Threshold")
SCHEMA = ShadowRules(output_schema={"type": "object", "required": ["action"]})
USUAL = {"outcome": "completed", "tools": ["lookup", "refund"], "duration_ms": 1000}
USUAL |= {"input_tokens": 500, "output_valid": True, "context_utilization": 0.4}


def tally_of(*groups, rules=RULES, replayed=False):
    """Each group: a count, then how production, the shadow and any control differ from USUAL."""
    pairing = Pairing(rules)

    def answer(fields):
        if fields is None or fields is UNANSWERED:
            return fields
        return pairing.answer(ResultRecord(task_id="t", **USUAL | fields))

    for group, (count, *sides) in enumerate(groups):
        answers = [answer(side) for side in [*sides, None][:3]]
        for number in range(count):
            pairing.add(f"{group}-{number}", *answers, replayed=replayed)
    return pairing.tally()


def judged(*groups, rules=RULES, replayed=False, **options):
    tally = tally_of(*groups, rules=rules, replayed=replayed)
    return shadow.judge(tally, rules, MetricLimits(), **options)


def report_of(tally, rules=RULES):
    verdict = shadow.judge(tally, rules, MetricLimits())
    return shadow.build_report(tally, verdict, rules, Irregularities(), "title")


def state(verdict, name):
    return next(check.state for check in verdict.checks if check.name == name)


def agent(random, repeats=0.8, success=0.92, invalid=0, slower=1):
    """`repeats` is how often it takes the usual path. Every other path is its own."""
    tools = ("lookup",) if random.random() < repeats else (f"tool{random.randrange(1000)}",)
    return Answer(
        "completed" if random.random() < success else "failed",
        tools=tools,
        valid=random.random() >= invalid,
        duration_ms=1000 * slower * math.exp(random.gauss(0, 0.5)),
    )


def run_until_decided(seed, stable, candidate, most=4000):
    random, pairing = Random(seed), Pairing(RULES)
    for number in range(1, most + 1):
        sides = (stable, stable | candidate, stable)
        pairing.add(str(number), *(agent(random, **side) for side in sides))
        if number % 100 == 0:
            verdict = shadow.judge(pairing.tally(), RULES, MetricLimits())
            if verdict.decision != "Open":
                break
    return verdict


SAME = (300, {}, {}, {})
FAILED = {"outcome": "failed"}
INVALID = {"output_valid": False}


@pytest.mark.parametrize(
    ("groups", "decision", "reason"),
    [
        ([], "Open", "NoPairs"),
        ([(500, None, {}, None)], "Open", "NoPairs"),
        ([(10, {}, {}, {})], "Open", "TooFewPairs"),
        ([SAME], "Pass", "NoHarm"),
        ([(300, {}, {})], "Pass", "NoHarm"),
        ([SAME, (60, {}, FAILED, {})], "Rollback", "MoreFailures"),
        ([SAME, (60, None, FAILED, {})], "Rollback", "MoreFailures"),
        ([SAME, (60, {}, UNANSWERED, {})], "Rollback", "MoreFailures"),
        ([(900, {}, {}, {}), (60, {}, FAILED, {}), (60, {}, {}, FAILED)], "Pass", "NoHarm"),
        ([(1000, {}, {}, {}), (20, {}, {"outcome": "errored"}, {})], "Rollback", "MoreErrors"),
        ([(300, {}, {"duration_ms": 1400}, {})], "Rollback", "Slower"),
        ([(300, {}, {"duration_ms": 5000}, {"duration_ms": 5000})], "Pass", "NoHarm"),
        ([(300, {}, {"input_tokens": 700}, {})], "Rollback", "Costlier"),
        (
            [(3000, {}, {}, {}), (90, {}, FAILED | {"input_tokens": 20_000}, {})],
            "Rollback",
            "Costlier",
        ),
        ([(300, *[{"input_tokens": 0, "duration_ms": 0}] * 3)], "Pass", "NoHarm"),
        ([SAME, (7, {}, INVALID, {})], "Rollback", "OutputInvalid"),
        ([(5000, {}, {}, {}), (1, {}, INVALID, {})], "Open", "TooFewPairs"),
        ([(9000, {}, {}, {}), (340, {}, INVALID, {}), (295, {}, {}, INVALID)], "Pass", "NoHarm"),
        ([SAME, (3, {}, INVALID, {}), (2, {}, {}, INVALID)], "Pass", "NoHarm"),
        ([SAME, (100, {}, {"tools": ["refund"]}, {})], "Changed", "BehaviourChanged"),
        ([SAME, (35, {}, {"tools": ["refund"]}, {})], "Open", "TooFewPairs"),
        ([SAME, (300, {}, {"tools": ["a"]}, {"tools": ["b"]})], "Pass", "NoHarm"),
        ([(50, {}, FAILED, FAILED)], "Unlike", "IsolationUnlikeProduction"),
        ([(50, {}, INVALID, INVALID)], "Unlike", "IsolationUnlikeProduction"),
        ([(300, None, {}, {})], "Open", "TooFewPairs"),
    ],
)
def test_sequential_verdicts(groups, decision, reason):
    verdict = judged(*groups)
    assert (verdict.decision, verdict.reason) == (decision, reason)


@pytest.mark.parametrize(
    ("groups", "decision"),
    [
        ([], "Open"),
        ([(95, {}, {}), (5, {}, FAILED)], "Pass"),
        ([(994, {}, {}), (5, {}, FAILED), (1, {}, UNANSWERED)], "Rollback"),
        ([(90, {}, {}), (10, {}, {"tools": []})], "Pass"),
        ([(89, {}, {}), (11, {}, {"tools": []})], "Changed"),
        ([(100, {}, {"duration_ms": 1500})], "Pass"),
        ([(100, {}, {"duration_ms": 1501})], "Rollback"),
        ([(999, {}, {}), (1, {}, INVALID)], "Rollback"),
        ([(100, {}, {}, FAILED)], "Pass"),
    ],
)
def test_threshold_verdicts(groups, decision):
    verdict = judged(*groups, rules=THRESHOLD)
    assert (verdict.decision, verdict.cleared) == (decision, ())


@pytest.mark.parametrize("rules", [RULES, THRESHOLD])
@pytest.mark.parametrize("field", sorted(USUAL.keys() - {"outcome"}))
def test_a_measurement_blocks_a_pass_only_if_the_candidate_alone_lacks_it(rules, field):
    lacking = {field: None}
    assert judged((300, lacking, lacking), rules=rules).decision == "Pass"
    assert judged((300, lacking, {}), rules=rules).decision == "Pass"
    assert judged((300, {}, lacking), rules=rules).reason == "MeasurementMissing"


@pytest.mark.parametrize("rules", [RULES, THRESHOLD])
@pytest.mark.parametrize("field", ["duration_ms", "input_tokens", "output_tokens", "output_valid"])
@pytest.mark.parametrize(
    ("lacking", "reason"),
    [
        (3, "NoHarm"),
        (60, "MeasurementMissing"),
        (299, "MeasurementMissing"),
        (300, "MeasurementMissing"),
    ],
)
def test_a_measurement_that_the_candidate_often_omits_blocks_a_pass(rules, field, lacking, reason):
    whole = {"output_tokens": 50}
    groups = (300 - lacking, whole, whole, whole), (lacking, whole, whole | {field: None}, whole)
    verdict = judged(*groups, rules=rules)
    assert verdict.reason == reason
    if field.endswith("tokens") and reason != "NoHarm":
        assert Metric.TOKEN_USAGE not in {guard.metric for guard in verdict.cleared}


def test_tokens_that_only_the_candidate_reports_are_no_rise():
    assert judged((300, {}, {"output_tokens": 5000})).decision == "Pass"


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("duration_ms", 5000, "Slower"),
        ("input_tokens", 2500, "Costlier"),
        ("output_valid", False, "OutputInvalid"),
        ("duration_ms", None, "MeasurementMissing"),
        ("context_utilization", None, "MeasurementMissing"),
        ("duration_ms", 1000, "NoHarm"),
    ],
)
def test_production_stands_in_for_what_the_control_does_not_measure(field, value, reason):
    assert judged((300, {}, {field: value}, {field: None})).reason == reason


@pytest.mark.parametrize(
    ("aligned", "control"), [(0, ["other"]), (12, ["other"]), (0, None), (60, None)]
)
def test_a_control_that_barely_aligns_excuses_nothing(aligned, control):
    idle = {"tools": []}
    groups = (300 - aligned, {}, {"tools": ["delete_all"]}, {"tools": control})
    assert judged(groups, (aligned, idle, idle, {"tools": None})).decision == "Unlike"


@pytest.mark.parametrize("rules", [RULES, THRESHOLD])
def test_invalid_output_with_nothing_to_compare_it_with_does_not_pass(rules):
    silent = {"output_valid": None}
    verdict = judged((290, silent, {}), (10, silent, INVALID), rules=rules)
    assert verdict.decision == "Open"
    assert "is false on 10 tasks" in verdict.summary
    groups = (290, silent, silent), (5, silent, INVALID), (5, INVALID, silent)
    assert judged(*groups, rules=rules).decision == "Pass"
    with_schema = rules.model_copy(update={"output_schema": SCHEMA.output_schema})
    verdict = judged((300, {"output": "text"}, {"output": "garbage"}), rules=with_schema)
    assert verdict.decision == "Open"
    assert "outputSchema matches none" in verdict.summary


def test_new_failures_and_fixes_are_counted_against_production_where_it_reported():
    verdict = judged(SAME, (30, {}, FAILED, FAILED), (4, FAILED, {}, FAILED), (2, None, FAILED, {}))
    assert (verdict.new_failures, verdict.fixes) == (32, 4)
    assert (verdict.control_new_failures, verdict.control_fixes) == (30, 0)


def test_threshold_says_what_it_did_not_judge():
    errored = {"outcome": "errored"}
    verdict = judged((300, errored, errored), rules=THRESHOLD)
    assert verdict.decision == "Open"
    assert "neither side completed a task" in verdict.summary
    verdict = judged((300, {}, {"input_tokens": 1500}), rules=THRESHOLD)
    assert verdict.decision == "Pass"
    assert "does not judge tokenUsage: 1,500 against 500" in verdict.summary


def test_a_replayed_task_is_timed_against_the_control_but_not_against_production():
    slow = {"duration_ms": 9000}
    verdict = judged((100, {}, slow), rules=THRESHOLD, replayed=True)
    assert (verdict.decision, state(verdict, "taskDuration")) == ("Pass", "NotReported")
    assert judged((100, {}, slow, {}), replayed=True).reason == "Slower"


@pytest.mark.parametrize(("ms", "decision"), [(1100, "Pass"), (1400, "Open"), (1700, "Rollback")])
def test_runs_that_were_not_concurrent_roll_back_only_when_far_slower(ms, decision):
    assert judged((2000, {}, {"duration_ms": ms}), concurrent=False).decision == decision


@pytest.mark.parametrize("rules", [RULES, THRESHOLD])
@pytest.mark.parametrize("outcome", ["errored", "failed"])
@pytest.mark.parametrize("working", [0, 10, 100, 600])
def test_a_broken_baseline_does_not_block_its_fix_on_cost(rules, outcome, working):
    broken = {"outcome": outcome, "duration_ms": 5, "input_tokens": 1}
    dear = {"duration_ms": 4000}
    groups = (
        (working, {}, {}, {}),
        (400, broken, dear, broken),
        (30, broken, {"outcome": outcome}, broken),
    )
    verdict = judged(*groups, rules=rules)
    assert (verdict.decision, verdict.fixes) == ("Changed", 400)


@pytest.mark.parametrize(
    ("align_by", "fields", "kinds"),
    [
        ("Strict", {"tools": ["refund", "lookup"]}, ["now calls refund before lookup"]),
        ("Strict", {"tools": ["lookup", "lookup", "refund"]}, ["calls lookup more often"]),
        ("Strict", {"tools": ["lookup", "x"]}, ["no longer calls refund", "now calls x"]),
        ("Unordered", {"tools": ["refund", "lookup"]}, []),
        ("Unordered", {"tools": ["refund"]}, ["no longer calls lookup"]),
        ("WritingTools", {"tools": ["refund"]}, []),
        ("WritingTools", {"tools": ["search", "refund"], "writing_tools": ["refund"]}, []),
        ("WritingTools", {"tools": ["lookup"]}, ["no longer calls refund"]),
        ("Outcome", {"tools": ["x"]}, []),
        ("Outcome", {"outcome": "escalated"}, ["completed -> escalated"]),
        ("Outcome", INVALID, ["output no longer valid"]),
        ("Outcome", {"input_tokens": 600}, []),
        ("Outcome", {"input_tokens": 601}, ["now over the token budget"]),
        ("Strict", UNANSWERED, ["completed -> unanswered"]),
    ],
)
def test_disagreements_are_named_and_set_beside_the_controls(align_by, fields, kinds):
    rules = ShadowRules(align_by=align_by, read_only_tools=["lookup"], task_token_budget=600)
    report = report_of(tally_of((8, {}, fields, {}), (2, {}, fields, fields), rules=rules), rules)
    found = [(d.kind, d.count, d.control_count, d.examples) for d in report.disagreements]
    assert found == [(kind, 10, 2, ("0-0", "0-1", "0-2")) for kind in kinds]
    alignments = report.verdict.alignment, report.verdict.control_alignment
    assert alignments == ((0, 0.8) if kinds else (1, 1))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"output": {"action": "b"}, "output_valid": False}, "Passed"),
        ({"output": "Sure! Here is the JSON"}, "Failed"),
        ({}, "Failed"),
        ({"outcome": "errored"}, "Passed"),
        (FAILED, "Passed"),
    ],
)
def test_the_schema_decides_validity_and_no_output_is_kept(fields, expected):
    valid = {"output": {"action": "secret"}}
    report = report_of(tally_of((5, valid, valid), (20, valid, fields), rules=SCHEMA), SCHEMA)
    assert state(report.verdict, "outputValidity") == expected
    assert "secret" not in report.model_dump_json()
    assert "Sure" not in report.model_dump_json()


def test_a_schema_that_cannot_be_used_is_refused_with_its_cause(tmp_path):
    other = tmp_path / "other.json"
    other.write_text("{}")
    for schema, cause in [
        ({"type": "text"}, "at /type"),
        ({"$ref": other.as_uri()}, "only point inside"),
        ({"pattern": r"(a)\1"}, "no backreference"),
        ({"title": "x" * 300_000}, "larger than 256 KiB"),
        ({"allOf": [{"items": {"$ref": "#"}} for _ in range(500)]}, "could take too long"),
    ]:
        with pytest.raises(SchemaError, match=cause):
            Pairing(ShadowRules(output_schema=schema))


def test_an_output_that_could_take_too_long_is_neither_valid_nor_invalid():
    twice = {"allOf": [{"items": {"$ref": "#"}} for _ in "ab"]}
    output = []
    for _ in range(60):
        output = [output]
    record = ResultRecord(task_id="t", outcome="completed", output=output)
    assert Pairing(ShadowRules(output_schema=twice)).answer(record).valid is None


def test_a_pattern_cannot_backtrack():
    pairing = Pairing(ShadowRules(output_schema={"pattern": "^(a+)+$"}))
    record = ResultRecord(task_id="t", outcome="completed", output="a" * 5000 + "!")
    assert pairing.answer(record).valid is False


def test_a_tally_stays_small_keeps_a_late_frequent_kind_and_resumes_exactly():
    random, whole, resumed = Random(1), Pairing(RULES), Pairing(RULES)

    def answer():
        return Answer(
            random.choice(["completed", "failed", "errored", "escalated"]),
            tools=("é\x1b" * 50 + str(random.randrange(300)),),
            duration_ms=math.exp(random.uniform(0, 9)),
            tokens=round(math.exp(random.uniform(0, 9))),
        )

    for number in range(6000):
        pair = [answer(), answer() if number % 50 else UNANSWERED, answer()]
        if number >= 5000 and number % 2:
            pair[1].tools = ("delete_account",)
        for pairing in (whole, resumed):
            pairing.add(f"{'任' * 200}{number}", *pair)
        if number % 97 == 0:
            resumed = Pairing(RULES, PairTally.model_validate(resumed.tally().to_wire()))
    stored = whole.tally().model_dump_json()
    assert Pairing(RULES, PairTally.model_validate_json(stored)).tally() == resumed.tally()
    assert len(stored.encode()) < 40_000
    first = report_of(whole.tally()).disagreements[0]
    assert (first.kind, first.at_least) == ("now calls delete_account", True)
    assert 490 <= first.count <= 500
    assert "\\u001b" not in json.dumps(whole.tally().to_wire())


def test_limits_may_change_in_mid_run_but_what_is_compared_may_not():
    tally = tally_of((300, {}, {"duration_ms": 1400}, {}))
    lenient = MetricLimits(task_duration={"tolerance": 1.5, "guard": 2})
    assert shadow.judge(tally, RULES, lenient).decision == "Pass"
    same = [{"alignment": 0.5}, {"max_new_failures": 0}, {"read_only_tools": ["a"]}]
    assert {shadow.fingerprint(ShadowRules(**rules)) for rules in same} == {
        shadow.fingerprint(RULES)
    }
    writing = {"align_by": "WritingTools"}
    others = [
        {},
        writing,
        writing | same[2],
        {"task_token_budget": 1},
        {"output_schema": {}},
        {"method": "Threshold"},
    ]
    assert len({shadow.fingerprint(ShadowRules(**rules)) for rules in others}) == len(others)


def test_guards_are_cleared_only_by_a_control_and_enough_pairs():
    assert judged((300, {}, {})).cleared == ()
    assert judged(SAME, (7, {}, INVALID, {})).cleared == ()
    early, late = judged((150, {}, {}, {})), judged(SAME)
    assert {guard.metric for guard in early.cleared} == set(Metric) - {Metric.ERROR_RATE}
    assert (early.clears_all, late.clears_all) == (False, True)


@pytest.mark.parametrize(
    ("stable", "candidate", "decision", "pairs"),
    [
        ({}, {}, "Pass", 600),
        ({"repeats": 0.43}, {}, "Pass", 1200),
        ({"repeats": 0.42}, {"repeats": 0}, "Changed", 600),
        ({"invalid": 0.01}, {}, "Pass", 800),
        ({}, {"repeats": 0.5}, "Changed", 600),
        ({"repeats": 0.43}, {"repeats": 0.1}, "Changed", 600),
        ({}, {"success": 0.75}, "Rollback", 400),
        ({}, {"slower": 1.5}, "Rollback", 300),
    ],
)
def test_simulated_shadows_reach_the_right_verdict(stable, candidate, decision, pairs):
    verdicts = [run_until_decided(seed, stable, candidate) for seed in range(15)]
    assert sum(verdict.decision == decision for verdict in verdicts) >= 14
    assert sorted(verdict.pairs for verdict in verdicts)[7] <= pairs


def test_flaky_output_of_an_identical_version_is_failed_at_most_once_in_a_hundred():
    """Exactly, over every way in which 40 breaks and repairs can fall, with a look after each."""
    tally, walks, failed = tally_of(SAME), {0: 1.0}, 0
    for steps in range(1, 41):
        walks = {n: (walks.get(n, 0) + walks.get(n - 1, 0)) / 2 for n in range(steps + 1)}
        for broke in range(steps, steps // 2, -1):
            table = tally.validity.model_copy(update={"lost": broke, "gained": steps - broke})
            flaky = tally.model_copy(update={"validity": table, "controlled": 0})
            if shadow.judge(flaky, RULES, MetricLimits()).decision != "Rollback":
                break
            failed += walks.pop(broke)
    assert 0.005 < failed <= 0.01


ANY_RESULT = st.just(UNANSWERED) | st.fixed_dictionaries(
    {
        "outcome": st.sampled_from(["completed", "failed", "errored", "escalated"]),
        "tools": st.none() | st.lists(st.text(max_size=2), max_size=3),
        "duration_ms": st.none() | st.floats(0, 1e15),
        "input_tokens": st.none() | st.integers(0, 10**15),
        "output_valid": st.none() | st.booleans(),
    }
)
ANY_GROUP = st.tuples(
    st.integers(1, 80), st.none() | ANY_RESULT, ANY_RESULT, st.none() | ANY_RESULT
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(ANY_GROUP, max_size=4), st.sampled_from([RULES, THRESHOLD]), st.booleans())
def test_any_results_give_a_consistent_report_that_can_be_stored(groups, rules, replayed):
    report = report_of(tally_of(*groups, rules=rules, replayed=replayed), rules)
    assert type(report).model_validate_json(report.model_dump_json(exclude_none=True)) == report
    states = {check.state for check in report.verdict.checks}
    assert (report.verdict.decision == "Pass") == (states - {"NotReported"} == {"Passed"})
