"""A rule that is a CEL expression: compiling it, bounding its work, and running it."""

import functools
import math
import operator
import re
from typing import TYPE_CHECKING, Any

from rollout_analyzers.rules.cel.cost import BUDGET, MAX_NESTED_LOOPS, SMALL, Extent, most_work
from rollout_analyzers.rules.cel.source import with_null_as_absent
from rollout_analyzers.rules.cel.syntax import tree_of
from rollout_analyzers.rules.cel.values import plain
from rollout_analyzers.rules.findings import FALSE, OVER_BUDGET, Finding, RuleError, undecided

if TYPE_CHECKING:
    from cel_expr_python import cel

MAX_RULE_LENGTH = 2000
VARIABLES = (
    "input", "output", "outcome", "tools", "calls", "context", "metrics", "kind", "expected",
)  # fmt: skip
_LONGEST_DETAIL = 300
_ALWAYS_OVER_BUDGET = "it could take too long, even on a small result"


class Expression:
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
                return Finding(self._name, "Undecided", OVER_BUDGET)
            return Finding(self._name, "Broken", _without_status(str(error)))
        gives = result.type().name().lower()
        if gives == "bool":
            return None if result.value() else Finding(self._name, "Broken", FALSE)
        # Only now: `a || b` is decided by `a`, whatever `b` lacks.
        if lacking := self.reads - values.keys():
            return undecided(self._name, lacking)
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
