"""Tier 1: what code can decide about one result. The same in a suite, a shadow and a canary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agentrollout.contract import ResultRecord


@dataclass(frozen=True)
class Rule:
    name: str
    test: str | dict[str, Any]
    """A CEL expression that must be true, or a JSON Schema that the output must satisfy."""


@dataclass(frozen=True)
class Finding:
    rule: str
    state: Literal["Broken", "Undecided"]
    """`Undecided`: the record lacks a whole field that the rule reads, such as `calls`."""
    detail: str = ""
    """It may quote the record, so it is not for status, Events or logs."""


class RuleError(Exception):
    """A rule cannot be compiled. The message names the cause."""

    def __init__(self, rule: str, cause: str) -> None:
        super().__init__(cause)
        self.rule = rule


class RuleSet:
    rules: tuple[Rule, ...]
    fingerprint: str
    details: tuple[str, ...]
    """Those of `contract.DETAILS` that a rule reads."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        raise NotImplementedError

    def check(self, record: ResultRecord, expected: Any = None) -> tuple[Finding, ...]:
        """Empty if every rule holds."""
        raise NotImplementedError
