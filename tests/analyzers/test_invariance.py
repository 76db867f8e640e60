"""The order of records, how they are batched, and the unit of measure change no verdict."""

import math
from datetime import timedelta
from itertools import pairwise
from random import Random

import pytest

from agentrollout.contract import ResultRecord
from rollout_analyzers import sequential, threshold
from rollout_analyzers.staging import StageBuilder, compacted
from rollout_api.evidence import Stage
from rollout_api.metrics import MetricLimits

LIMITS = MetricLimits.model_validate(
    {
        "custom": {
            "refunded": {"type": "Rate", "tolerance": 1.2, "guard": 2},
            "cost": {"type": "Mean", "tolerance": 1.1, "guard": 1.5},
        }
    }
)
SEEDS = range(24)


def reports(seed, unit=1):
    """A run with some of: a regression, kinds, keys, and an outage of both tracks."""
    random = Random(seed)
    errors, slower = random.choice([1, 1, 5]), random.choice([1, 1, 1.6])
    kinds, keys = random.choice([0, 3, 500]), random.choice([0, 0, 400])
    seconds, has_outage = random.choice([50, 4000, 10**6]), random.random() < 0.3
    found = []
    for number in range(random.choice([60, 600, 2500])):
        track, second = random.choice(["stable", "canary"]), random.randrange(seconds)
        rate = 0.02 * (errors if track == "canary" else 1)
        rate = 0.7 if has_outage and second < seconds / 5 else rate
        kind = random.randrange(kinds) if kinds else None
        size = random.lognormvariate((kind or 0) % 3, 0.5) * (slower if track == "canary" else 1)
        record = ResultRecord(
            task_id=str(number),
            outcome="errored" if random.random() < rate else "completed",
            duration_ms=unit * 1000 * size,
            input_tokens=unit * math.ceil(100 * random.lognormvariate(0, 0.7)),
            kind=None if kind is None else f"kind {kind}",
            key=f"key {random.randrange(keys)}" if keys else None,
            metrics={"refunded": random.random() < 0.1, "cost": unit * random.random()},
        )
        found.append((track, record, 1_800_000_000 + second))
    return found


def evidence(*batches):
    """As the operator keeps it: added to, made small and stored at each look."""
    stages = (Stage(),)
    for batch in batches:
        builder = StageBuilder(LIMITS.custom_definitions())
        for report in batch:
            builder.add(*report)
        (stage,) = compacted([stages[0] + builder.build()])
        stages = (Stage.model_validate(stage.to_wire()),)
    return stages


def conclusions(stages):
    findings = sequential.examine(stages, LIMITS, timedelta(hours=1))
    fixed = threshold.judge(stages, LIMITS)
    return (
        [f.state for f in findings] + [check.state for check in fixed.checks],
        [e for f in findings for e in (f.log_harm or 0, f.log_safety or 0)],
    )


def assert_same(first, second):
    assert conclusions(first)[0] == conclusions(second)[0]
    assert conclusions(first)[1] == pytest.approx(conclusions(second)[1], rel=1e-6, abs=1e-6)


def test_the_runs_reach_every_state():
    states = {state for seed in SEEDS for state in conclusions(evidence(reports(seed)))[0][:8]}
    assert states == {"Passed", "Failed", "Open", "NotReported"}


@pytest.mark.parametrize("seed", SEEDS)
def test_order_and_batching(seed):
    run, random = reports(seed), Random(seed)
    shuffled = random.sample(run, len(run))
    cuts = [0, *sorted(random.sample(range(len(run)), 6)), len(run)]
    batches = [shuffled[start:end] for start, end in pairwise(cuts)]
    assert_same(evidence(run), evidence(*batches))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_unit_of_measure(seed):
    assert_same(evidence(reports(seed)), evidence(reports(seed, unit=3600)))


def test_the_evidence_stays_small_however_many_seconds_keys_and_kinds():
    random, stages = Random(0), []
    for step in range(16):
        builder = StageBuilder(LIMITS.custom_definitions())
        for number in range(400):
            record = ResultRecord(
                task_id="t",
                outcome="completed",
                duration_ms=random.random(),
                input_tokens=random.randrange(10**6),
                kind=str(random.random()),
                key=str(random.random()),
                metrics={"refunded": True, "cost": random.random()},
            )
            builder.add(random.choice(["stable", "canary"]), record, 10**5 * step + 250 * number)
        stages = compacted([*stages, builder.build()])
    assert sum(len(stage.model_dump_json()) for stage in stages) < 100_000
