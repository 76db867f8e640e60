"""A bound on a JSON Schema's time. Each `$ref` can double it, and so can each level of nesting."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from rollout_analyzers.rules.cel.cost import program_size

MAX_SUBSCHEMAS = 2000
_HUGE = 10**12
_CHOICES_A_VISIT = 5
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
_ON_ITEMS = ("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems")
_ON_VALUES = ("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema")
_NOT_A_PATH = "in outputSchema, a $ref must be a path from the top, such as #/$defs/a."

_Schema = dict[str, Any]


class UnboundedError(Exception):
    """No bound can be found. The message names the cause."""


class _Subschema:
    """What it applies, by their ids."""

    def __init__(self, schema: _Schema, root: _Schema) -> None:
        in_place = [*_under(schema, _IN_PLACE), *_by_name(schema, _IN_PLACE_BY_NAME)]
        groups = (
            [*in_place, *_referred_to(schema, root)],
            [*_under(schema, _ON_ITEMS)],
            [*_under(schema, _ON_VALUES), *_by_name(schema, ("patternProperties",))],
            [*_by_name(schema, ("properties",))],
        )
        patterns = [schema.get("pattern", ""), *next(_under(schema, ("patternProperties",)), ())]
        choices = (
            len(enum) // _CHOICES_A_VISIT if isinstance(enum := schema.get("enum"), list) else 0
        )
        self.weight = 1 + choices + sum(2 * program_size(str(pattern)) for pattern in patterns)
        self.parts = [part for group in groups for part in group]
        self.in_place, self.on_items, self.on_values, self.on_one_value = (
            [id(part) for part in group] for group in groups
        )


class SchemaCost:
    def __init__(self, root: _Schema) -> None:
        found: dict[int, _Subschema] = {}
        waiting = [root]
        for schema in waiting:
            if id(schema) not in found:
                found[id(schema)] = _Subschema(schema, root)
                waiting += found[id(schema)].parts
        if len(waiting) > MAX_SUBSCHEMAS:
            raise UnboundedError(f"outputSchema has more than {MAX_SUBSCHEMAS:,} parts.")
        if any("$ref" in each for each in waiting) and any(_has_own_base(s, root) for s in waiting):
            raise UnboundedError(_NOT_A_PATH)
        sorter = TopologicalSorter({key: each.in_place for key, each in found.items()})
        try:
            self._subschemas = {key: found[key] for key in sorter.static_order()}
        except CycleError:
            raise UnboundedError("outputSchema has a $ref that leads back to itself.") from None
        self._root, self._by_depth = id(root), [0]
        self._deepest = dict.fromkeys(found, 0)

    def visits(self, depth: int) -> int:
        """The most subschemas, by weight, applied on the way to one value this deep."""
        while len(self._by_depth) <= depth + 1:
            self._go_deeper()
        return self._by_depth[depth + 1]

    def _go_deeper(self) -> None:
        below = self._deepest
        as_list: dict[int, int] = {}
        as_map: dict[int, int] = {}
        for key, each in self._subschemas.items():
            on_items = sum(below[part] for part in each.on_items)
            on_values = sum(below[part] for part in each.on_values)
            on_values += max((below[part] for part in each.on_one_value), default=0)
            for visits, inside in ((as_list, on_items), (as_map, on_values)):
                beside = sum(visits[part] for part in each.in_place)
                visits[key] = min(each.weight + inside + beside, _HUGE)
        self._deepest = {key: max(as_list[key], as_map[key]) for key in below}
        self._by_depth.append(self._deepest[self._root])


def depth_of(value: Any) -> int:
    depth, level = 0, [value]
    while level := [
        inner
        for each in level
        if isinstance(each, dict | list)
        for inner in (each.values() if isinstance(each, dict) else each)
    ]:
        depth += 1
    return depth


def _under(schema: _Schema, keywords: tuple[str, ...]) -> Iterator[_Schema]:
    for value in map(schema.get, keywords):
        parts = value if isinstance(value, list) else [value]
        yield from (part for part in parts if isinstance(part, dict))


def _by_name(schema: _Schema, keywords: tuple[str, ...]) -> Iterator[_Schema]:
    for named in _under(schema, keywords):
        yield from (part for part in named.values() if isinstance(part, dict))


def _referred_to(schema: _Schema, root: _Schema) -> Iterator[_Schema]:
    refusal = UnboundedError(_NOT_A_PATH)
    if "$dynamicRef" in schema or "$recursiveRef" in schema:
        raise refusal
    if not isinstance(reference := schema.get("$ref"), str):
        return
    start, *steps = unquote(reference).split("/")
    if start != "#":
        raise refusal
    target: Any = root
    for step in steps:
        name = step.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(name) if isinstance(target, list) else name]
        except (LookupError, TypeError, ValueError):
            raise refusal from None
        if isinstance(target, dict) and _has_own_base(target, root):
            raise refusal
    if isinstance(target, dict):
        yield target


def _has_own_base(schema: _Schema, root: _Schema) -> bool:
    """A path below it would start from there."""
    names = (schema.get("$id"), schema.get("id"))
    return schema is not root and any(isinstance(n, str) and not n.startswith("#") for n in names)
