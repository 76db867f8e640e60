"""What a rule says of a result, and why a rule is refused."""

from dataclasses import dataclass
from typing import Literal

OVER_BUDGET = "it could take too long on a result of this size"
FALSE = "it is false"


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
        return self.detail == FALSE


def undecided(rule: str, lacking: frozenset[str]) -> Finding:
    return Finding(rule, "Undecided", f"the result has no {' and no '.join(sorted(lacking))}")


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
