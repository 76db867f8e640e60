"""Bursts, sticky keys, outages of both tracks and kinds of task, each against plain sums."""

from collections import Counter
from datetime import timedelta
from random import Random

import pytest

from agentrollout.contract import ResultRecord
from rollout_analyzers import sequential, staging
from rollout_api.evidence import pooled
from rollout_api.metrics import MetricLimits

LIMITS, SERVED = MetricLimits(), timedelta(hours=3)


def stage_of(reports):
    builder = staging.StageBuilder()
    for track, second, fields in reports:
        record = ResultRecord(**{"task_id": "t", "outcome": "completed"} | fields)
        builder.add(track, record, second)
    return builder.build()


def judge(stage, **options):
    return sequential.judge(staging.compacted([stage]), LIMITS, SERVED, **options)


def minutes(rates, stable=200, canary=50):
    """From stable's and the canary's error rate in each minute."""
    return stage_of(
        (track, 64 * minute, {"outcome": "errored" if number < rate * tasks else "completed"})
        for minute, pair in enumerate(rates)
        for track, tasks, rate in zip(("stable", "canary"), (stable, canary), pair, strict=True)
        for number in range(tasks)
    )


USUAL = (0.02, 0.02)


@pytest.mark.parametrize(
    "rates",
    [[(0.02, 0.4)] * 3, [*[USUAL] * 10, (0.02, 0.6)], [*[USUAL] * 10, *[(0.02, 0.3)] * 4]],
    ids=["at first", "later", "longer"],
)
def test_a_burst_does_not_roll_back(rates):
    stage = minutes(rates)
    assert judge(pooled([stage])).decision == "Rollback"
    assert judge(stage).decision == "Open"


@pytest.mark.parametrize(
    "rates",
    [
        [(0.02, 0.1)] * 8,
        [(0.02, 1)],
        [*[USUAL] * 10, *[(0.02, 1)] * 3],
        [*[USUAL] * 10, *[(0.02, 0.3)] * 30],
    ],
    ids=["steady", "outright", "outright, later", "steady, later"],
)
def test_errors_that_go_on_do(rates):
    assert judge(minutes(rates)).decision == "Rollback"


def test_longer_bursts_can_be_allowed_for():
    stage = minutes([(0.02, 0.1)] * 8)
    assert judge(stage, burst=timedelta(minutes=15)).decision == "Open"


def test_steady_tasks_count_in_full_after_a_while():
    stage = minutes([USUAL] * 60, stable=50)
    assert [c.safety_evidence for c in judge(stage).checks] == [
        c.safety_evidence for c in judge(pooled([stage])).checks
    ]


def test_an_outage_of_both_tracks_does_not_hide_a_regression():
    stage = minutes([*[(0.02, 0.04)] * 10, *[(0.8, 0.8)] * 5])
    assert judge(pooled([stage])).decision == "Promote"
    verdict = judge(stage)
    assert verdict.decision == "Open"
    assert "500 canary tasks (and 250 left out, in an outage of both tracks)" in verdict.summary


@pytest.mark.parametrize("on_stable", [0.2, 0.3, 0.6])
def test_a_canary_that_takes_an_outage_far_worse_is_rolled_back(on_stable):
    assert judge(minutes([*[USUAL] * 20, *[(on_stable, 1)] * 10])).decision == "Rollback"


def test_trouble_on_stable_alone_is_not_left_out():
    assert judge(minutes([*[USUAL] * 10, *[(0.8, 0.02)] * 5])).canary_tasks == 750


def tenants(random, count, slower=1):
    """Keys of unequal size, each with a duration of its own, and each on one track."""
    reports = []
    for key in range(count):
        track, usual = "canary" if key % 4 == 0 else "stable", random.lognormvariate(0, 0.7)
        usual *= slower if track == "canary" else 1
        fields = [
            {"key": str(key), "duration_ms": usual * random.lognormvariate(0, 0.6)}
            for _ in range(max(2, 400 // (key + 1)))
        ]
        reports += [(track, random.randrange(10**5), each) for each in fields]
    return reports


def with_routed_keys_only(reports):
    cells = {track: Counter() for track in ("stable", "canary")}
    for track, _, fields in reports:
        cells[track][staging.key_cell(fields["key"])] += 1
    keyless = stage_of((track, second, fields | {"key": None}) for track, second, fields in reports)
    return keyless + staging.routed_keys(**cells)


@pytest.mark.parametrize("evidence", [stage_of, with_routed_keys_only])
def test_a_slow_tenant_on_the_canary_does_not_roll_it_back(evidence):
    stages = [evidence(tenants(Random(seed), 40)) for seed in range(15)]
    assert sum(judge(pooled([stage])).decision == "Rollback" for stage in stages) >= 3
    assert not any(judge(stage).decision == "Rollback" for stage in stages)
    assert judge(evidence(tenants(Random(0), 40, slower=100))).decision == "Rollback"


def test_numbered_keys_do_not_pass_for_many():
    """Few keys of one size could fill the cells as evenly as many keys do."""
    cells = Counter(staging.key_cell(f"tenant-{number}") for number in range(32))
    assert len(cells) < 26


def mixed(random, tasks, slower=1, label=lambda track, kind: kind):
    for number in range(tasks):
        track, kind = "stable" if number % 4 else "canary", random.choices("abc", (6, 3, 1))[0]
        size = {"a": 1, "b": 6, "c": 40}[kind] * random.lognormvariate(0, 0.4)
        size *= slower if track == "canary" else 1
        yield track, 64 * number, {"kind": label(track, kind), "duration_ms": size}


def test_like_is_compared_with_like():
    stage = stage_of(mixed(Random(1), 400, slower=1.5))
    assert judge(pooled([stage])).decision == "Open"
    verdict = judge(stage)
    assert verdict.decision == "Rollback"
    assert "x on tasks of one kind, 100 canary tasks" in verdict.summary


@pytest.mark.parametrize("names", [{"b": "a"}, {"a": None}, {"a": "x", "b": "y", "c": "z"}])
def test_a_canary_that_names_kinds_differently_is_compared_on_all_tasks(names):
    def label(track, kind):
        return names.get(kind, kind) if track == "canary" else kind

    stage = stage_of(mixed(Random(1), 2000, label=label))
    assert judge(stage).checks[3] == judge(stage.model_copy(update={"by_kind": None})).checks[3]
    assert judge(stage).decision != "Rollback"


def test_a_kind_that_costs_nothing_adds_no_evidence():
    paid = list(mixed(Random(1), 400, slower=1.3))
    free = [(track, second, {"kind": "cached", "duration_ms": 0}) for track, second, _ in paid] * 9
    without, beside = (
        judge(stage_of(r).model_copy(update={"by_time": None})).checks[3]
        for r in (paid, paid + free)
    )
    assert beside.harm_evidence == pytest.approx(without.harm_evidence, rel=0.25)
