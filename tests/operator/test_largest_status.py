"""Status with every field set, every list full and every number long, all at once."""

from datetime import UTC, datetime
from types import UnionType
from typing import Literal, Union, get_args, get_origin

from pydantic import BaseModel

from rollout_analyzers.rules import MAX_RULES, VARIABLES
from rollout_analyzers.staging import ROUTED, compacted
from rollout_api.breakdown import Breakdown
from rollout_api.evidence import RuleCounts, Sample, Stage, Sums
from rollout_api.metrics import MAX_CUSTOM_METRICS, RULE_VIOLATIONS, SHAPES, Metric
from rollout_api.sizes import stored_size
from rollout_api.state import MAX_MESSAGE_LENGTH
from rollout_api.status import Status
from rollout_operator.planning.measuring import MAX_STAGES
from rollout_operator.planning.steps import MAX_HISTORY

CUSTOM = [str(number).rjust(40, "m") for number in range(MAX_CUSTOM_METRICS)]
METRICS = [*SHAPES, *CUSTOM, RULE_VIOLATIONS]
MEANS = [metric for metric in METRICS if metric in CUSTOM or SHAPES.get(metric) == "Mean"]
BROKEN_DOWN = [metric for metric in METRICS if metric != Metric.CONTEXT_UTILIZATION]

# A new list must be given its bound here.
ITEMS = dict.fromkeys(["validators", "cleared", "failed_advisories", "queries"], len(METRICS))
ITEMS |= {"checks": len(METRICS) + 10, "history": MAX_HISTORY, "stages": 0, "changes": 16}
ITEMS |= {"hidden": 5, "former_stable": 5, "findings": 32, "conditions": 7}
ITEMS |= {"failures": 10, "advisory": 10, "record_details": 3}
LENGTHS = dict.fromkeys(["message", "warning", "queries"], MAX_MESSAGE_LENGTH)
LENGTHS |= {"summary": 400, "path": 2000, "basis": 400, "changes": 200, "hidden": 200}
LENGTHS |= {"request": 129, "failures": 300, "advisory": 300}
LONG = 1.2345678901234567e-05
SCALARS = {int: 10**9, float: LONG, bool: True, datetime: datetime.now(UTC)}


def largest(kind, name=""):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return largest(arguments[0], name)
    if origin is Literal:
        return max(arguments, key=len)
    if origin is tuple:
        return (largest(arguments[0], name),) * ITEMS[name]
    if kind is Stage:  # The warm-up, which is pooled.
        return Stage(stable=full_sample(), canary=full_sample())
    if issubclass(kind, BaseModel):
        return kind(**{n: largest(field.annotation, n) for n, field in kind.model_fields.items()})
    return "x" * LENGTHS.get(name, 40) if kind is str else SCALARS[kind]


def full_sample():
    sums = Sums(count=10**9, total=LONG, squares=LONG)
    parts = {"input": 10**9, "output": 10**9}
    counts = dict.fromkeys(("records", "completed", "undecided"), 10**9)
    broken = dict.fromkeys(map(str, range(MAX_RULES)), 10**9)
    rules = RuleCounts(**counts, broken=broken, lacking=dict.fromkeys(VARIABLES, 10**9))
    return Sample(tasks=10**9, sums=dict.fromkeys(METRICS, sums), token_parts=parts, rules=rules)


def full_breakdown(metrics, first=0):
    def cell(metric):
        return (10**7, LONG, LONG) * 2 if metric in MEANS else (10**7,) * 6

    return Breakdown(cells={m: dict.fromkeys(range(first, first + 48), cell(m)) for m in metrics})


def test_the_largest_status_is_within_its_limit():
    stage = Stage(
        stable=full_sample(),
        canary=full_sample(),
        by_time=full_breakdown(BROKEN_DOWN, first=2**30) + full_breakdown(BROKEN_DOWN, 2**30 + 16),
        by_key=full_breakdown([*BROKEN_DOWN, ROUTED]),
        by_kind=full_breakdown(MEANS) + full_breakdown(MEANS, first=16),
    )
    status = largest(Status)
    evidence = status.candidate.evidence.but(stages=compacted([stage] * MAX_STAGES))
    status = status.but(candidate=status.candidate.but(evidence=evidence))
    assert stored_size(status.to_wire()) <= 704 * 1024
