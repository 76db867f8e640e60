import asyncio
import json

import pytest

from agentrollout.contract import ResultRecord
from rollout_evals.agents.interface import AgentUnavailableError
from rollout_evals.agents.recorded import RecordedAgent
from rollout_evals.evaluation import Cost, Evaluation, Latency
from rollout_evals.judging.interface import Score
from rollout_evals.running import count_trials, run_suite
from rollout_evals.suites.loading import load_suite

GOOD, BAD, DOWN = {"output": {"paid": 0}}, {"output": {"paid": 9}}, None
JUDGED = {"judge": {"model": "judge-1", "criteria": ["relevancy"]}}
PRICES = {"agent": {"input": 2, "output": 10}, "judge": {"input": 1, "output": 5}}


def suite_of(names="a", each=None, **fields):
    scenarios = [{"name": name, "input": f"secret {name}"} | (each or {}) for name in names]
    document = {"rules": {"pays nothing": "output.paid == 0"}, "scenarios": scenarios} | fields
    return load_suite("suite.json", lambda _: json.dumps(document).encode())


def record(task_id, answer):
    return ResultRecord(**{"task_id": task_id, "outcome": "completed"} | answer)


class Answering:
    """Gives the answers in turn, and then the last one for ever."""

    def __init__(self, *answers):
        self.answers, self.run_ids = list(answers), []

    async def run(self, scenario, run_id, timeout):
        self.run_ids.append(run_id)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if answer is DOWN:
            raise AgentUnavailableError("No responders.")
        return record(run_id, answer)


class Scoring:
    def __init__(self, *values, **usage):
        self.values, self.usage, self.exhibits = list(values), usage, []

    async def score(self, criterion, exhibit):
        self.exhibits.append(exhibit)
        value = self.values.pop(0)
        return Score(
            criterion=criterion.name, value=value, threshold=0.7, reason="secret", **self.usage
        )


@pytest.mark.parametrize(
    ("answers", "needed", "verdict"),
    [
        ([GOOD] * 10, 1, "Passed"),
        ([GOOD] * 9 + [BAD], 1, "Failed"),
        ([GOOD] * 9 + [BAD], 0.9, "Passed"),
        ([GOOD] * 9 + [DOWN], 1, "Inconclusive"),
        ([GOOD] * 9 + [DOWN], 0.9, "Passed"),
        ([GOOD] * 8 + [BAD, DOWN], 1, "Failed"),
        ([GOOD] * 8 + [BAD, DOWN], 0.9, "Inconclusive"),
        ([DOWN], 0.1, "Inconclusive"),
        ([{}], 0.1, "Inconclusive"),
    ],
)
async def test_it_is_inconclusive_only_if_the_undecided_could_change_it(answers, needed, verdict):
    suite = suite_of("abcdefghij", minPassRate=needed)
    assert (await run_suite(suite, Answering(*answers), None)).verdict == verdict


@pytest.mark.parametrize(
    ("expects", "answer", "failed"),
    [
        ("completed", GOOD | {"outcome": "escalated"}, {"outcome": 1}),
        ("completed", GOOD | {"outcome": "failed"}, {"outcome": 1}),
        ("escalated", GOOD, {"outcome": 1}),
        ("escalated", {"outcome": "escalated"}, {}),
        (["escalated", "failed"], {"outcome": "failed"}, {}),
        (["completed", "escalated", "failed"], {"outcome": "errored"}, {"outcome": 1}),
        ("completed", {"output": "text"}, {"outputSchema": 1}),
    ],
)
async def test_a_scenario_says_which_outcomes_pass(expects, answer, failed):
    suite = suite_of(each={"outcome": expects}, rules={}, outputSchema={"type": "object"}, **JUDGED)
    found = await run_suite(suite, Answering(answer), Scoring())
    assert (found.verdict, found.failed_rules) == ("Failed" if failed else "Passed", failed)


async def test_a_scenarios_rules_read_its_input_and_what_it_expects():
    each = {"expected": 9, "rules": {"right": "output.paid == expected && input == 'secret a'"}}
    found = await run_suite(suite_of("ab", each, rules={}), Answering(BAD), None)
    assert [scenario.state for scenario in found.scenarios] == ["Passed", "Failed"]


async def test_a_tier_1_failure_spends_no_tokens():
    judge = Scoring()
    found = await run_suite(suite_of(prices=PRICES, **JUDGED), Answering(BAD), judge)
    assert (found.verdict, judge.exhibits, found.judge_cost.amount) == ("Failed", [], 0)


@pytest.mark.parametrize(
    ("value", "advisory", "verdict"),
    [
        (0.7, (), "Passed"),
        (0.69, (), "Failed"),
        (0, (), "Failed"),
        (None, (), "Inconclusive"),
        (0, ["relevancy"], "Passed"),
        (None, ["relevancy"], "Passed"),
    ],
)
async def test_a_score_decides_unless_it_is_missing_or_advisory(value, advisory, verdict):
    suite, judge = suite_of(**JUDGED), Scoring(value)
    found = await run_suite(suite, Answering(GOOD), judge, advisory=frozenset(advisory))
    assert (found.verdict, found.criteria[0].mean_score) == (verdict, value)


async def test_criteria_without_a_judge_do_not_pass():
    assert (await run_suite(suite_of(**JUDGED), Answering(GOOD), None)).verdict == "Inconclusive"


@pytest.mark.parametrize(
    ("each", "answer", "contexts", "verdict"),
    [
        ({}, GOOD, [], "Inconclusive"),
        ({"criteria": []}, GOOD, [], "Passed"),
        ({"context": "ours"}, GOOD, [("ours",)], "Passed"),
        ({"context": "ours"}, GOOD | {"context": ["its"]}, [("its",)], "Passed"),
    ],
)
async def test_faithfulness_needs_a_context(each, answer, contexts, verdict):
    suite = suite_of(each=each, judge={"model": "m", "criteria": ["faithfulness"]})
    found = await run_suite(suite, Answering(answer), judge := Scoring(1))
    assert (found.verdict, [exhibit.context for exhibit in judge.exhibits]) == (verdict, contexts)


async def test_first_pass_counts_no_retry_of_either_kind():
    suite = suite_of("abc", retries=2, concurrency=1, **JUDGED)
    agent = Answering(GOOD, GOOD, GOOD, GOOD | {"retries": 1})
    found = await run_suite(suite, agent, Scoring(0.8, 0.2, 1, 0.9))
    assert agent.run_ids == ["1-1-1", "2-1-1", "2-1-2", "3-1-1"]
    assert (found.first_pass.pass_rate, found.pass_rate) == (1 / 3, 1)
    assert found.first_pass.mean_scores == {"relevancy": pytest.approx(0.5)}
    assert found.after_retries.mean_scores == {"relevancy": pytest.approx(0.9)}


async def test_an_undecided_run_is_not_tried_again():
    agent = Answering(GOOD)
    found = await run_suite(suite_of(retries=3, **JUDGED), agent, Scoring(None))
    assert (found.undecided_checks, agent.run_ids) == ({"relevancy": 1}, ["1-1-1"])


async def test_a_long_outage_is_not_waited_out_trial_by_trial():
    agent = Answering(DOWN)
    found = await run_suite(suite_of(repeats=100, concurrency=1), agent, None)
    assert (found.verdict, found.unavailable, len(agent.run_ids)) == ("Inconclusive", 100, 21)


async def test_concurrency_is_reached_and_not_passed():
    in_hand, peaks, seen = set(), [], []

    class Slow:
        async def run(self, scenario, run_id, timeout):
            in_hand.add(run_id)
            for _ in range(5 if scenario.name == "a" else 1):
                await asyncio.sleep(0)
            peaks.append(len(in_hand))
            in_hand.remove(run_id)
            return record(run_id, GOOD)

    suite = suite_of("abcd", repeats=2, concurrency=3)
    found = await run_suite(suite, Slow(), None, on_trial=seen.append)
    assert (max(peaks), len(seen), count_trials(suite, Slow())) == (3, 8, 8)
    assert [(each.name, each.passed) for each in found.scenarios] == [(n, 2) for n in "abcd"]


async def test_costs_are_apart_and_count_retries():
    tokens = {"input_tokens": 1000, "output_tokens": 100}
    suite = suite_of(retries=2, prices=PRICES, **JUDGED)
    judge = Scoring(1, input_tokens=500, output_tokens=20)
    found = await run_suite(suite, Answering(BAD, BAD | tokens, GOOD | tokens), judge)
    assert found.generation_cost == Cost(
        input_tokens=2000, output_tokens=200, amount=0.006, unmeasured=1
    )
    assert found.judge_cost == Cost(input_tokens=500, output_tokens=20, amount=0.0006)


@pytest.mark.parametrize(("prices", "tokens"), [(PRICES, {}), ({}, {"input_tokens": 5})])
async def test_a_cost_without_prices_or_tokens_is_unknown(prices, tokens):
    suite = suite_of(prices=prices, **JUDGED)
    found = await run_suite(suite, Answering(GOOD | tokens), Scoring(1, **tokens))
    assert (found.generation_cost.amount, found.judge_cost.amount) == (None, None)


@pytest.mark.parametrize(
    ("declared", "reported", "warnings"),
    [("judge-1", None, 1), (None, "judge-1", 1), ("judge-1", "other", 0), (None, None, 0)],
)
async def test_a_model_that_judges_itself_is_warned_of(declared, reported, warnings):
    suite = suite_of(agentModel=declared, **JUDGED)
    found = await run_suite(suite, Answering(GOOD | {"model": reported}), Scoring(1))
    assert len(found.warnings) == warnings


async def test_the_message_counts_the_failures_and_holds_no_payload():
    suite = suite_of("abcdefghijkl", outputSchema={"type": "object"}, concurrency=1, **JUDGED)
    found = await run_suite(suite, Answering(GOOD, {"output": "secret"}), Scoring(0))
    assert "secret" in found.scenarios[0].trials[0].last.explain()[0]
    assert "secret" not in found.message
    assert found.failed_rules == {"outputSchema": 11, "pays nothing": 11}
    assert found.failed_criteria == {"relevancy": 1}
    assert "outputSchema (11), pays nothing (11). Failed criteria: relevancy (1)." in found.message
    assert Evaluation.model_validate(found.to_wire()) == found


async def test_records_are_repeats_of_the_scenario_that_they_name():
    answers = [("a", GOOD), ("b", BAD), ("a", GOOD), ("z", BAD), ("a", GOOD), ("a", BAD)]
    suite, agent = suite_of("abc", retries=2), RecordedAgent(record(*each) for each in answers)
    found = await run_suite(suite, agent, None)
    assert [(each.passed, len(each.trials)) for each in found.scenarios] == [(3, 4), (0, 1), (0, 1)]
    assert (found.pass_rate, found.unavailable, count_trials(suite, agent)) == (0.25, 1, 6)
    assert found.warnings[0].endswith("names no scenario: 1.")


async def test_with_no_scenarios_each_record_stands_for_itself():
    suite = suite_of("", rules={"small": "input < 95"})
    records = [record(str(n), {"input": n, "duration_ms": n}) for n in range(1, 101)]
    records[0] = records[0].model_copy(update={"outcome": "escalated"})
    found = await run_suite(suite, RecordedAgent(records), None)
    assert (found.failed_rules, found.latency) == ({"small": 6}, Latency(p50_ms=50, p95_ms=95))
    assert (await run_suite(suite, RecordedAgent([]), None)).verdict == "Inconclusive"
