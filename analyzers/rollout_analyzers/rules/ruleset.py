"""Several rules, applied to one result within one budget."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentrollout.contract import DETAILS, ResultRecord
from rollout_analyzers.rules.cel.cost import BUDGET, Extent, extent_of
from rollout_analyzers.rules.cel.source import without_layout
from rollout_analyzers.rules.cel.values import MAX_DEPTH, TooDeepError, field_of, plain
from rollout_analyzers.rules.expressions import Expression
from rollout_analyzers.rules.findings import OVER_BUDGET, Finding, RuleError, undecided
from rollout_analyzers.rules.output_schema import OutputSchema, SchemaError

MAX_RULES = 50


@dataclass(frozen=True)
class Rule:
    name: str
    test: str | dict[str, Any]
    """A CEL expression that must be true, or a JSON Schema that the output must satisfy."""


class RuleSet:
    rules: tuple[Rule, ...]
    fingerprint: str
    reads: frozenset[str]
    """Those of `VARIABLES` that a rule reads."""
    details: tuple[str, ...]
    """Those of `contract.DETAILS` that a rule reads."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = tuple(rules)
        if len(rules) > MAX_RULES:
            raise RuleError(rules[MAX_RULES].name, f"there may be at most {MAX_RULES} rules")
        self._tests: dict[str, Expression | _Schema] = {}
        for rule in rules:
            if rule.name in self._tests:
                raise RuleError(rule.name, "another rule has this name")
            self._tests[rule.name] = (
                Expression(rule.name, rule.test)
                if isinstance(rule.test, str)
                else _Schema(rule.name, rule.test)
            )
        self.reads = frozenset().union(*(test.reads for test in self._tests.values()))
        self.details = tuple(name for name in DETAILS if name in self.reads)
        text = json.dumps({rule.name: _meaning(rule.test) for rule in rules}, sort_keys=True)
        self.fingerprint = hashlib.sha256(text.encode()).hexdigest()[:16]

    def check(self, record: ResultRecord, expected: Any = None) -> tuple[Finding, ...]:
        """Empty if every rule holds."""
        values, too_deep = {}, set()
        for name in self.reads:
            value = expected if name == "expected" else field_of(record, name)
            try:
                if value is not None:
                    values[name] = plain(value)
            except TooDeepError:
                too_deep.add(name)
        extents = {name: extent_of(value).rounded_up() for name, value in values.items()}
        findings, budget = [], BUDGET
        for name, test in self._tests.items():
            if deep := test.reads & too_deep:
                detail = f"{min(deep)} is nested more than {MAX_DEPTH} deep"
                findings.append(Finding(name, "Broken", detail))
            elif (work := test.most_work(values, extents)) > budget:
                findings.append(Finding(name, "Undecided", OVER_BUDGET))
            else:
                budget -= work
                if finding := test.check(values):
                    findings.append(finding)
        return tuple(findings)


def _meaning(test: str | dict[str, Any]) -> Any:
    return without_layout(test) if isinstance(test, str) else plain(test)


class _Schema:
    reads = frozenset({"output"})

    def __init__(self, name: str, schema: dict[str, Any]) -> None:
        self._name = name
        try:
            self._schema = OutputSchema(schema)
        except SchemaError as error:
            raise RuleError(name, str(error), path=error.path) from None

    def most_work(self, values: dict[str, Any], extents: dict[str, Extent]) -> int:
        return self._schema.most_work(values["output"]) if "output" in values else 0

    def check(self, values: dict[str, Any]) -> Finding | None:
        if "output" not in values:
            return undecided(self._name, self.reads)
        objection = self._schema.objection(values["output"])
        return Finding(self._name, "Broken", objection) if objection else None
