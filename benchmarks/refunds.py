"""Refund decisions that keep or break two rules, and a canary that makes them."""

import functools
import random
from datetime import timedelta
from typing import Any

from agentrollout.contract import ResultRecord
from rollout_analyzers import sequential
from rollout_analyzers.rules import Rule, RuleSet
from rollout_analyzers.staging import StageBuilder, compacted
from rollout_analyzers.violations.inspecting import Inspection, Inspector
from rollout_api.evidence import Stage
from rollout_api.metrics import MetricLimits

_MOST_TASKS = 4000

PAYS_NOTHING = "a rejection pays nothing"
IS_POLITE = "it says sorry"
RULES = {
    PAYS_NOTHING: "output.decision != 'reject' || !calls.exists(c, c.name == 'pay')",
    IS_POLITE: "output.text.contains('sorry')",
}


def inspector_of(rules: dict[str, str]) -> Inspector:
    inspector = Inspector.of(RuleSet([Rule(name, test) for name, test in rules.items()]))
    assert inspector
    return inspector


INSPECTOR = inspector_of(RULES)


def limits_of(inspector: Inspector = INSPECTOR, **metrics: Any) -> MetricLimits:
    return MetricLimits(**metrics).with_rules(inspector.rulebook)


def record(
    *, pays: bool = False, rude: bool = False, decision: str = "reject", **fields: Any
) -> ResultRecord:
    usual = {
        "task_id": "task",
        "outcome": "completed",
        "output": {"decision": decision, "text": "no" if rude else "sorry"},
        "calls": [{"name": "pay"}] if pays else [],
    }
    return ResultRecord.model_validate(usual | fields)


@functools.cache
def _inspected(pays: bool, rude: bool) -> tuple[ResultRecord, Inspection]:
    result = record(pays=pays, rude=rude)
    return result, INSPECTOR.inspect(result)


def run_canary(
    seed: int, stable: float, canary: float, *, rudeness: float = 0, share: float = 0.1
) -> tuple[str, int]:
    """The decision, and the canary's tasks by then. The rates are of paying on a rejection.

    The canary gets a task a minute, and is judged after every 25. Nothing else is wrong with it.
    """
    chance, limits = random.Random(seed), limits_of()
    stages: tuple[Stage, ...] = ()
    tasks, second = 0, 0.0
    while tasks < _MOST_TASKS:
        builder = StageBuilder(limits.custom_definitions())
        for _ in range(round(25 / share)):
            is_canary = chance.random() < share
            rate = canary if is_canary else stable
            result, found = _inspected(chance.random() < rate, chance.random() < rudeness)
            tasks, second = tasks + is_canary, second + 60 * share
            builder.add("canary" if is_canary else "stable", result, int(second) >> 8 << 8, found)
        stages = compacted([stages[0] + builder.build() if stages else builder.build()])
        decision = sequential.judge(stages, limits, timedelta(seconds=second)).decision
        if decision != "Open":
            return decision, tasks
    return "Open", tasks
