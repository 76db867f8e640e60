"""The shadow's overrides, custom metrics and carried guards, and what must not sway its verdict."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from agentrollout.contract import ResultRecord
from rollout_analyzers import sequential
from rollout_analyzers.samples import SampleBuilder
from rollout_analyzers.shadow import Pairing, judge
from rollout_api.evidence import Stage
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.pair_tally import PairTally
from rollout_api.shadow import ShadowRules

RULES = ShadowRules()
USUAL = {"outcome": "completed", "duration_ms": 1000, "input_tokens": 500}
ERRORED = {"outcome": "errored"}
RATE = {"type": "Rate", "tolerance": 1.1, "guard": 2}
MEAN = {"type": "Mean", "tolerance": 1.1, "guard": 1.5}
FLOOR = {"tolerance": 0.95, "guard": 0.9}


def record(fields):
    return ResultRecord(task_id="t", **USUAL | fields)


def tallied(tasks, limits=None, start=None):
    """Each task: how production, the shadow and the control differ from USUAL."""
    pairing = Pairing(RULES, start, (limits or MetricLimits()).custom_definitions())
    for position, sides in enumerate(tasks, start.pairs if start else 0):
        pairing.add("t", *(pairing.answer(record(side)) for side in sides), position=position)
    return pairing.tally()


def judged(tasks, **limits):
    return judge(tallied(tasks, MetricLimits(**limits)), RULES, MetricLimits(**limits))


def cleared(verdict):
    return {guard.metric for guard in verdict.cleared}


def own(name, before, after, count=600):
    """Each side's values come round in turn."""
    return [
        [{"metrics": {name: side[n % len(side)]}} for side in (before, after, before)]
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("metric", "worse", "every"),
    [
        ("completion_rate", {"outcome": "failed"}, 5),
        ("error_rate", ERRORED, 40),
        ("task_duration", {"duration_ms": 2000}, 1),
        ("token_usage", {"input_tokens": 1000}, 1),
    ],
)
def test_an_advisory_or_disabled_metric_does_not_roll_back(metric, worse, every):
    tasks = [({}, {} if n % every else worse, {}) for n in range(1000)]
    assert judged(tasks).decision == "Rollback"
    advised, disabled = (judged(tasks, **{metric: {how: True}}) for how in ("advisory", "disabled"))
    assert advised.decision == disabled.decision in ("Pass", "Changed")
    assert [check.state for check in advised.checks if check.advisory] == ["Failed"]
    assert "; advisory: " in advised.summary
    assert len(disabled.checks) == len(advised.checks) - 1


@pytest.mark.parametrize("how", ["advisory", "disabled"])
def test_nor_does_it_hold_up_a_pass_by_being_left_out(how):
    tasks = [({}, {"input_tokens": None}, {})] * 400
    assert judged(tasks).reason == "MeasurementMissing"
    verdict = judged(tasks, token_usage={how: True})
    assert (verdict.decision, verdict.clears_all) == ("Pass", True)


@pytest.mark.parametrize("name", ["refunds", "success", "tools"])
@pytest.mark.parametrize(
    ("limits", "usual", "worse"),
    [
        (RATE, [True] + [False] * 8, [True, False, False]),
        (RATE | FLOOR, [True] * 8 + [False], [True, True, False]),
        (MEAN, [1, 2, 3], [2, 4, 6]),
        (MEAN | FLOOR, [4, 5, 6], [3, 4, 5]),
    ],
)
def test_a_custom_metric_rolls_back_by_name_or_carries_its_guard(name, limits, usual, worse):
    verdict = judged(own(name, usual, worse), custom={name: limits})
    assert (verdict.decision, verdict.reason) == ("Rollback", name.capitalize())
    assert verdict.summary.startswith(f"custom.{name} ")
    advised = judged(own(name, usual, worse), custom={name: limits | {"advisory": True}})
    assert (advised.decision, name in cleared(advised)) == ("Pass", False)
    same = judged(own(name, usual, usual), custom={name: limits})
    assert (same.decision, name in cleared(same), same.clears_all) == ("Pass", True, True)


@pytest.mark.parametrize("after", [[None], [True, None], [3]])
def test_a_custom_metric_that_the_candidate_leaves_out_blocks_a_pass(after):
    verdict = judged(own("refunds", [True], after), custom={"refunds": RATE})
    assert (verdict.reason, "refunds" in cleared(verdict)) == ("MeasurementMissing", False)


@pytest.mark.parametrize("before", [{}, {"cost": RATE}, {"cost": MEAN | {"disabled": True}}])
def test_a_custom_metric_that_is_added_or_retyped_in_mid_run_starts_afresh(before):
    tally = tallied(own("cost", [1], [1]), MetricLimits(custom=before))
    limits = MetricLimits(custom={"cost": MEAN})
    for unchanged in (tally, tallied([], limits, tally)):
        verdict = judge(unchanged, RULES, limits)
        assert (verdict.decision, "cost" in cleared(verdict)) == ("Open", False)
    later = tallied(own("cost", [1], [2], count=60), limits, tally)
    assert judge(later, RULES, limits).reason == "Cost"
    assert judge(later, RULES, MetricLimits()).decision == "Pass"


@pytest.mark.parametrize(("now", "carries"), [(MEAN, True), (RATE, False), (MEAN | FLOOR, False)])
def test_a_guard_does_not_carry_to_a_metric_that_now_means_something_else(now, carries):
    guards = judged(own("cost", [1], [1]), custom={"cost": MEAN}).cleared
    limits = MetricLimits(custom={"cost": now})
    sample = SampleBuilder(custom=limits.custom_definitions())
    sample.add(record({"metrics": {"cost": 1}}))
    stage = Stage(stable=sample.build(), canary=sample.build())
    assert sequential.examine([stage], limits, timedelta(0), guards)[-1].carried_over is carries


def with_errors(count, production, shadow, control):
    """Each side errors where its test of the position holds."""
    return [
        [ERRORED if errs(n) else {} for errs in (production, shadow, control)] for n in range(count)
    ]


def one_in(period, offset):
    return lambda n: n % period == offset


def test_errors_that_the_input_causes_clear_the_guard_sooner():
    assert Metric.ERROR_RATE in cleared(judged(with_errors(500, *[one_in(40, 0)] * 3)))
    apart = [one_in(40, offset) for offset in range(3)]
    assert Metric.ERROR_RATE not in cleared(judged(with_errors(500, *apart)))
    assert Metric.ERROR_RATE in cleared(judged(with_errors(1500, *apart)))


@pytest.mark.parametrize(
    "outage",
    [
        [lambda n: 300 <= n < 380] * 3,
        [lambda n: False, lambda n: 330 <= n < 400, lambda n: 300 <= n < 370],
        [lambda n: False, one_in(12, 5), one_in(12, 5)],
        [lambda n: False, one_in(12, 5), one_in(12, 7)],
    ],
    ids=["of all three", "at different tasks", "in many moments", "as a rate limit throughout"],
)
def test_an_outage_of_both_isolated_tracks_does_not_clear_the_error_guard(outage):
    doubled = one_in(50, 0), one_in(25, 1), one_in(50, 2)
    sides = (lambda n, a=a, b=b: a(n) or b(n) for a, b in zip(doubled, outage, strict=True))
    verdict = judged(with_errors(1000, *sides))
    assert Metric.TASK_DURATION in cleared(verdict)
    assert Metric.ERROR_RATE not in cleared(verdict)


def test_one_keys_bad_luck_is_not_many_failures():
    def tasks(key_of):
        worse = [{} if n % 40 else ERRORED for n in range(1000)]
        return [({}, side | {"key": key_of(n)}, {}) for n, side in enumerate(worse)]

    assert judged(tasks(str)).reason == "MoreErrors"
    assert judged(tasks(lambda n: str(n % 40))).decision != "Rollback"


LIMITS = MetricLimits(custom={"cost": MEAN, "refunds": RATE})


def random_tasks(seed):
    random, answer = Random(seed), Pairing(RULES, None, LIMITS.custom_definitions()).answer
    worse = random.choice([1, 1, 1.15, 1.6])

    def side(key, multiple):
        outcomes = ["completed", "errored", "escalated"]
        fields = {
            "outcome": random.choices(outcomes, [90, 4 * multiple, 6])[0],
            "duration_ms": 1000 * multiple * random.lognormvariate(0, 0.5),
            "input_tokens": random.randrange(100, 900),
            "tools": [random.choice("aaaaaaab")],
            "metrics": {"cost": multiple * random.random(), "refunds": random.random() < 0.2},
        }
        return answer(record(fields | {"key": key}))

    keys = (str(random.randrange(200)) for _ in range(random.randrange(100, 1200)))
    return [(n, [side(key, m) for m in (1, worse, 1)]) for n, key in enumerate(keys)]


def conclusion(tasks, batch=10**9):
    pairing = Pairing(RULES, None, LIMITS.custom_definitions())
    for done, (position, sides) in enumerate(tasks, 1):
        pairing.add(str(position), *sides, position=position)
        if done % batch == 0:
            stored = PairTally.model_validate_json(pairing.tally().model_dump_json())
            pairing = Pairing(RULES, stored, LIMITS.custom_definitions())
    verdict = judge(pairing.tally(), RULES, LIMITS)
    return verdict.decision, verdict.reason, [c.state for c in verdict.checks], verdict.cleared


def in_other_units(answer):
    return replace(
        answer,
        duration_ms=answer.duration_ms / 60,
        tokens=1000 * answer.tokens,
        input_tokens=1000 * answer.input_tokens,
        metrics=answer.metrics | {"cost": 100 * answer.metrics["cost"]},
    )


@pytest.mark.parametrize("seed", range(10))
def test_order_batching_and_units_do_not_change_a_verdict(seed):
    tasks = random_tasks(seed)
    expected = conclusion(tasks)
    assert conclusion(Random(seed).sample(tasks, len(tasks))) == expected
    assert conclusion(tasks, batch=97) == expected
    assert conclusion([(n, list(map(in_other_units, sides))) for n, sides in tasks]) == expected
