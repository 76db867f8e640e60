"""The option of the commands that read files of result records."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, cast

import typer

if TYPE_CHECKING:
    from rollout_cli.records.cells import DecimalMark


class Mark(StrEnum):
    POINT = "point"
    COMMA = "comma"


Decimal = Annotated[
    Mark | None,
    typer.Option(help="The decimal mark, where a file leaves it open.", case_sensitive=False),
]


def mark_of(decimal: Mark | None) -> "DecimalMark | None":
    return cast("DecimalMark | None", decimal)
