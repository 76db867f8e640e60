"""The tree of a compiled expression, which the engine gives only as `cel.expr.CheckedExpr`."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Node:
    kind: Literal["constant", "name", "field", "call", "collection", "loop"]
    text: str = ""
    """A string's value, or the name of a variable, a function or a loop's variable."""
    parts: tuple["Node", ...] = ()
    """A call's target comes first. A loop has what it goes through, and then its step."""

    def reads(self) -> frozenset[str]:
        if self.kind == "name":
            return frozenset({self.text.removeprefix(".")})
        if self.kind == "loop":
            return self.parts[0].reads() | (self.parts[1].reads() - {self.text})
        return frozenset().union(*(part.reads() for part in self.parts))

    def nested_loops(self) -> int:
        depths = [part.nested_loops() for part in self.parts]
        return max(depths[0], depths[1] + 1) if self.kind == "loop" else max(depths, default=0)


def tree_of(serialized: bytes) -> Node:
    checked = _fields(_fields(serialized)[2][0])
    return _node(checked[4][0])


def _fields(message: bytes) -> dict[int, list[Any]]:
    """By the numbers of CEL's syntax.proto, for which the engine ships no Python classes."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields


def _node(expression: bytes) -> Node:
    kind, (body,) = max(_fields(expression).items())
    fields = _fields(body)
    match kind:
        case 3:
            return Node("constant", b"".join(fields[6] + fields[7]).decode(errors="replace"))
        case 4:
            return Node("name", fields[1][0].decode())
        case 5:
            return Node("field", parts=_nodes(fields[1]))
        case 6:
            return Node("call", fields[2][0].decode(), _nodes(fields[1] + fields[3]))
        case 7:
            return Node("collection", parts=_nodes(fields[1]))
        case 8:
            entries = [_fields(entry) for entry in fields[2]]
            return Node("collection", parts=_nodes([e for one in entries for e in one[3] + one[4]]))
        case _:
            return Node("loop", fields[1][0].decode(), _nodes(fields[2] + fields[6]))


def _nodes(expressions: list[bytes]) -> tuple[Node, ...]:
    return tuple(map(_node, expressions))
