"""A bound on an expression's time and memory, known before it runs.

The engine counts only iterations, and cannot be interrupted. Yet `a.replace('', a)` squares a
string in one step, and each `map` of a chain can double it. A unit is about a nanosecond or a byte.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rollout_analyzers.rules.cel.syntax import Node

BUDGET = 200_000_000
"""For all the rules on one result."""
ITERATIONS = 10_000
"""The engine's own limit, over all the loops of one evaluation."""
MAX_NESTED_LOOPS = 4
"""Each one triples the time that finding a bound takes."""
_STEP = 50
_VALUE = 20
_COMPARED_AT_ONCE = 16
_MOST_REPEATS = 1000
_COMPILING = 200
_COMPILING_A_REPEAT = 1500
_COMPILING_A_CLASS = 600_000  # such as \pL
_ARITHMETIC = 500  # On an int and a double, it is a call into Python.
_WIDEST_NUMBER = 200
_GATHERED = Node("name", "@result")
_PATTERN_PART = re.compile(
    r"\\Q.*?(?:\\E|$)|\\[pPx]\{\^?\w*\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^]\\])*+\]"
    r"|\{(?:\d*,)?(?P<count>\d{1,9}),?\}|.",
    re.DOTALL,
)


class Extent(NamedTuple):
    size: int = _VALUE
    items: int = 0
    """In the longest list or map within."""
    text: int = 0
    """The length of the longest string within."""

    def rounded_up(self) -> "Extent":
        """So that few extents differ, and a bound can be remembered."""
        return Extent(*(1 << (n - 1).bit_length() if n else 0 for n in self))


SMALL = Extent(size=1000, items=8, text=64)
"""What exceeds the budget on a result like this is refused."""


def extent_of(value: Any) -> Extent:
    size = items = text = 0
    waiting = [value]
    for each in waiting:
        if isinstance(each, str):
            size, text = size + len(each), max(text, len(each))
        elif isinstance(each, list | dict):
            items = max(items, len(each))
            waiting += each
            if isinstance(each, dict):
                waiting += each.values()
    return Extent(size + _VALUE * len(waiting), items, text)


class _Bound(NamedTuple):
    value: Extent
    work: int = _STEP
    once: int = _STEP
    """The work if no loop ran more than once."""


def most_work(tree: Node, variables: Mapping[str, Extent]) -> int:
    return _bound(tree, variables).work


def _bound(node: Node, names: Mapping[str, Extent]) -> _Bound:
    if node.kind == "constant":
        return _Bound(_string(len(node.text)))
    if node.kind == "name":
        return _Bound(names.get(node.text.removeprefix("."), Extent()))
    if node.kind == "loop":
        return _loop(node, names)
    parts = [_bound(part, names) for part in node.parts]
    values = [part.value for part in parts]
    if node.kind == "call":
        value, own = _call(node, values)
    elif node.kind == "field":
        value, own = values[0], 0
    else:
        _, items, text = _largest([*values, Extent(items=len(values))])
        value, own = Extent(_VALUE + sum(each.size for each in values), items, text), 0
    own += _STEP
    return _Bound(value, own + sum(p.work for p in parts), own + sum(p.once for p in parts))


def _loop(node: Node, names: Mapping[str, Extent]) -> _Bound:
    source = _bound(node.parts[0], names)
    size, items, text = source.value

    def step_on(item: Extent) -> _Bound:
        return _bound(node.parts[1], {**names, node.text: item})

    step, turns = step_on(source.value), min(items, ITERATIONS)
    work, made = turns * step.work, turns * step.value.size
    # Only a few of the items can be as long as the longest, and the rest count as empty.
    if text and (few := size // text + 1) < turns:
        work = few * step.work + turns * step_on(Extent(size, items)).work
        made = few * step.value.size + turns * step_on(Extent(items=items)).value.size
    value = Extent(_VALUE + made, max(turns, step.value.items), step.value.text)
    setting_up = items * _VALUE
    work = min(work, ITERATIONS * step.once)
    return _Bound(value, source.work + setting_up + work, source.once + setting_up + step.once)


def _call(node: Node, values: Sequence[Extent]) -> tuple[Extent, int]:
    """What it gives, and its own work."""
    first, last = (values[0], values[-1]) if values else (Extent(), Extent())
    reading = sum(each.text for each in values)
    searching = reading + first.text * values[1].text // _COMPARED_AT_ONCE if values[1:] else 0
    match node.text:
        case "_&&_" | "_||_" | "!_" | "-_":
            return Extent(), 0
        case "_-_" | "_*_" | "_/_" | "_%_":
            return Extent(), _ARITHMETIC
        case "_?_:_" | "dyn":
            return _largest(values), 0
        case "_[_]":
            return first, last.text
        case "_==_" | "_!=_" | "_<_" | "_<=_" | "_>_" | "_>=_" | "startsWith" | "endsWith":
            return Extent(), min(first.size, last.size)
        case "@in":
            return Extent(), min(last.size, last.items * (first.size + _STEP)) + first.text
        case "_+_" if node.parts[0] == _GATHERED:  # An append, in `map` and `filter`.
            return last, 0
        case "_+_":
            both = Extent(first.size + last.size, first.items + last.items, reading)
            return both, both.items * _VALUE + reading + _ARITHMETIC
        case "size":
            return Extent(), reading
        case "contains":
            return Extent(), searching
        case "indexOf" | "lastIndexOf":
            return Extent(), searching * _COMPARED_AT_ONCE
        case "matches":
            return Extent(), _matching(node.parts[-1], last, first.text)
        case "split":
            pieces = first.text + 1
            return Extent(pieces * (_VALUE + 1), pieces, first.text), searching + pieces * _STEP
        case "replace":
            length = first.text + (first.text + 1) * values[2].text
            return _string(length), searching + length + first.text * _VALUE
        case "join":
            between = last.text if values[1:] else 0
            length = min(first.size, first.items * first.text) + first.items * between
        case "format":
            length = first.text * _WIDEST_NUMBER + 2 * last.size
        case "quote" | "strings.quote":
            length = 2 * reading + 2
        case _:
            length = reading + _VALUE
    return _string(length), 4 * length


def _matching(pattern: Node, extent: Extent, length: int) -> int:
    """The pattern is compiled every time, and then takes its program's size for each character."""
    if pattern.kind != "constant":
        return extent.text * _MOST_REPEATS * (4 * length + _COMPILING_A_REPEAT + _COMPILING_A_CLASS)
    program = program_size(pattern.text)
    repeats = program - extent.text
    classes = len(re.findall(r"\\[pP]", pattern.text))
    compiling = extent.text * _COMPILING + repeats * _COMPILING_A_REPEAT
    compiling += (classes + repeats) * _COMPILING_A_CLASS if classes else 0
    return compiling + 4 * length * program


def program_size(pattern: str) -> int:
    """About how many instructions a regular expression has, with its counted repeats spelt out."""
    groups, last = [0], 0
    for part in _PATTERN_PART.finditer(pattern):
        if part["count"]:
            # A class is long to write, but each repeat of it is one choice.
            groups[-1] += len(part[0]) + last * min(int(part["count"]), _MOST_REPEATS)
        elif part[0] == "(":
            groups.append(1)
        elif part[0] == ")" and groups[1:]:
            last = groups.pop() + 1
            groups[-1] += last
        else:
            groups[-1] += len(part[0])
            last = 1
    return sum(groups)


def _string(length: int) -> Extent:
    return Extent(_VALUE + length, 0, length)


def _largest(values: Sequence[Extent]) -> Extent:
    return Extent(*(max(each) for each in zip(*values, strict=True)))
