"""Tier 1: what code can decide about one result. The same in a suite, a shadow and a canary."""

import functools
import hashlib
import json
import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from agentrollout.contract import DETAILS, ResultRecord
from rollout_analyzers.cel.cost import (
    BUDGET,
    MAX_NESTED_LOOPS,
    SMALL,
    Extent,
    extent_of,
    most_work,
)
from rollout_analyzers.cel.source import with_null_as_absent, without_layout
from rollout_analyzers.cel.syntax import tree_of
from rollout_analyzers.cel.values import MAX_DEPTH, TooDeepError, field_of, plain
from rollout_analyzers.output_schema import OutputSchema, RulesError

if TYPE_CHECKING:
    from cel_expr_python import cel

MAX_RULES = 50
MAX_RULE_LENGTH = 2000
VARIABLES = (
    "input", "output", "outcome", "tools", "calls", "context", "metrics", "kind", "expected",
)  # fmt: skip
_LONGEST_DETAIL = 300
_OVER_BUDGET = "it could take too long on a result of this size"
_FALSE = "it is false"
_ALWAYS_OVER_BUDGET = "it could take too long, even on a small result"


@dataclass(frozen=True)
class Rule:
    name: str
    test: str | dict[str, Any]
    """A CEL expression that must be true, or a JSON Schema that the output must satisfy."""


@dataclass(frozen=True)
class Finding:
    rule: str
    state: Literal["Broken", "Undecided"]
    """`Undecided`: the record lacks a whole field that the rule reads, or is too large for it."""
    detail: str = ""
    """It may quote the record, so it is not for status, Events or logs."""

    @property
    def is_false(self) -> bool:
        """As against a result that does not have the shape which the rule or schema assumes."""
        return self.detail == _FALSE


class RuleError(Exception):
    """A rule cannot be compiled. The message names the cause."""

    def __init__(
        self,
        rule: str,
        cause: str,
        *,
        offset: int | None = None,
        is_syntax: bool = False,
        path: tuple[str | int, ...] = (),
    ) -> None:
        """`offset` is that of the fault in an expression, and `path` leads to it in a schema."""
        super().__init__(cause)
        self.rule, self.offset, self.is_syntax, self.path = rule, offset, is_syntax, path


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
        self._tests: dict[str, _Expression | _Schema] = {}
        for rule in rules:
            if rule.name in self._tests:
                raise RuleError(rule.name, "another rule has this name")
            self._tests[rule.name] = (
                _Expression(rule.name, rule.test)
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
                findings.append(Finding(name, "Undecided", _OVER_BUDGET))
            else:
                budget -= work
                if finding := test.check(values):
                    findings.append(finding)
        return tuple(findings)


def _meaning(test: str | dict[str, Any]) -> Any:
    return without_layout(test) if isinstance(test, str) else plain(test)


def _undecided(rule: str, lacking: frozenset[str]) -> Finding:
    return Finding(rule, "Undecided", f"the result has no {' and no '.join(sorted(lacking))}")


class _Schema:
    reads = frozenset({"output"})

    def __init__(self, name: str, schema: dict[str, Any]) -> None:
        self._name = name
        try:
            self._schema = OutputSchema(schema)
        except RulesError as error:
            raise RuleError(name, str(error), path=error.path) from None

    def most_work(self, values: dict[str, Any], extents: dict[str, Extent]) -> int:
        return self._schema.most_work(values["output"]) if "output" in values else 0

    def check(self, values: dict[str, Any]) -> Finding | None:
        if "output" not in values:
            return _undecided(self._name, self.reads)
        objection = self._schema.objection(values["output"])
        return Finding(self._name, "Broken", objection) if objection else None


class _Expression:
    def __init__(self, name: str, source: str) -> None:
        self._name = name
        if len(source) > MAX_RULE_LENGTH:
            raise RuleError(name, f"a rule may have at most {MAX_RULE_LENGTH:,} characters")
        if plain(source) != source:
            raise RuleError(name, "it holds a NUL or half a surrogate pair")
        try:
            _environment().compile(source)  # For the place of a fault in what the user wrote.
            self._program = _environment().compile(with_null_as_absent(source))
        except RuntimeError as error:
            raise _not_compiled(name, source, str(error)) from None
        gives = self._program.return_type().name().lower()
        if gives not in ("bool", "dyn"):
            raise RuleError(name, f"it must be true or false, but gives {gives}")
        self._tree = tree_of(self._program.serialize())
        if self._tree.nested_loops() > MAX_NESTED_LOOPS:
            raise RuleError(name, f"loops may be nested at most {MAX_NESTED_LOOPS} deep")
        self.reads = self._tree.reads() & frozenset(VARIABLES)
        self._most_work = functools.lru_cache(256)(self._bound)
        if self.most_work({}, dict.fromkeys(self.reads, SMALL)) > BUDGET:
            raise RuleError(name, _ALWAYS_OVER_BUDGET)

    def most_work(self, values: dict[str, Any], extents: dict[str, Extent]) -> int:
        return self._most_work(tuple(map(extents.get, self.reads)))

    def _bound(self, extents: tuple[Extent | None, ...]) -> int:
        given = zip(self.reads, extents, strict=True)
        return most_work(self._tree, {name: extent for name, extent in given if extent})

    def check(self, values: dict[str, Any]) -> Finding | None:
        try:
            result = self._program.eval(data=values)
        except RuntimeError as error:
            if "Iteration budget" in str(error):
                return Finding(self._name, "Undecided", _OVER_BUDGET)
            return Finding(self._name, "Broken", _without_status(str(error)))
        gives = result.type().name().lower()
        if gives == "bool":
            return None if result.value() else Finding(self._name, "Broken", _FALSE)
        # Only now: `a || b` is decided by `a`, whatever `b` lacks.
        if lacking := self.reads - values.keys():
            return _undecided(self._name, lacking)
        if gives == "error":
            return Finding(self._name, "Broken", _without_status(result.value()))
        return Finding(self._name, "Broken", f"it gives {gives}, not true or false")


@functools.cache
def _environment() -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    text, anything = cel.Type.STRING, cel.Type.DYN
    texts, fields = cel.Type.List(text), cel.Type.Map(text, anything)
    types = dict.fromkeys(VARIABLES, anything) | {
        "outcome": text,
        "kind": text,
        "tools": texts,
        "context": texts,
        "calls": cel.Type.List(fields),
        "metrics": fields,
    }
    return cel.NewEnv(variables=types, extensions=[ext_strings.ExtStrings(), _mixed_arithmetic()])


@functools.cache
def _mixed_arithmetic() -> "cel.CelExtension":
    """JSON does not tell 10 from 10.0, so `output.amount * 0.5` must work on both."""
    from cel_expr_python import cel

    whole, real = cel.Type.INT, cel.Type.DOUBLE
    either = cel.Type.DYN  # Or the checker would not let it be compared with an integer.
    mixed = [(whole, real), (real, whole)]
    functions = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
    declarations = [
        cel.FunctionDecl(
            f"_{sign}_",
            [
                cel.Overload(f"{function.__name__}_mixed_{at}", either, types, impl=function)
                for at, types in enumerate([*mixed, (real, real)] if sign == "%" else mixed)
            ],
        )
        for sign, function in (functions | {"%": math.fmod}).items()
    ]
    return cel.CelExtension("mixed_arithmetic", declarations)


def _without_status(message: str) -> str:
    return re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", message.partition("\n")[0])[:_LONGEST_DETAIL]


def _not_compiled(name: str, source: str, message: str) -> RuleError:
    offset = None
    cause = _without_status(message).replace(" (in container '')", "")
    if placed := re.fullmatch(r"ERROR: <input>:(\d+):(\d+): (.*)", cause):
        line, column, cause = placed.groups()
        cause += f", at column {column}" + ("" if line == "1" else f" of the rule's line {line}")
        before = source.split("\n")[: int(line) - 1]
        offset = sum(len(each) + 1 for each in before) + max(int(column) - 1, 0)
    if "undeclared reference" in cause:
        cause += f" (the variables are {', '.join(VARIABLES)})"
    return RuleError(name, cause, offset=offset, is_syntax="Syntax error" in cause)
