"""Whether each field of a suite is what its model wants, in words for the suite's author."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rollout_api.model import Model
from rollout_evals.suites.document import Document
from rollout_evals.suites.model import (
    Criterion,
    Judging,
    Message,
    Price,
    Prices,
    Scenario,
    SuiteFile,
)
from rollout_evals.suites.problems import Place, suggest

_MODELS: dict[Place, type[Model]] = {
    (): SuiteFile,
    ("judge",): Judging,
    ("judge", "criteria"): Criterion,
    ("scenarios",): Scenario,
    ("scenarios", "conversation"): Message,
    ("prices",): Prices,
    ("prices", "agent"): Price,
    ("prices", "judge"): Price,
}
_MAPPING = "must be a mapping, with lines such as `name: value`"
_WORDING = {
    "missing": "is missing",
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "tuple_type": "must be a list",
    "string_type": "must be text (put it in quotes if it holds `: ` or starts with [ or {)",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number such as 0.9",
}


def validate(document: Document) -> SuiteFile | None:
    try:
        return SuiteFile.model_validate(document.data, by_name=False)
    except ValidationError as error:
        for place, message in _explain(error.errors(include_url=False)):
            document.report(place, message)
        return None


def _explain(errors: list[ErrorDetails]) -> Iterator[tuple[Place, str]]:
    for error in errors:
        place = tuple(step for step in error["loc"] if step != "[key]")
        name = ".".join(step for step in place if isinstance(step, str)) or "the suite"
        if error["type"] == "extra_forbidden":
            parent = tuple(step for step in place[:-1] if isinstance(step, str))
            yield place, f"{name} is not a field: {_nearest_field(parent, str(place[-1]))}"
        elif error["input"] is None:
            yield place, f"{name} is empty"
        else:
            yield place, f"{name} {_WORDING.get(error['type']) or _reword(error['msg'])}"


@lru_cache(maxsize=256)
def _nearest_field(parent: Place, word: str) -> str:
    fields: dict[str, Any] = _MODELS[parent].model_fields
    return suggest(word, (field.alias for field in fields.values()))


def _reword(message: str) -> str:
    _, should, rest = message.partition(" should ")
    return f"must {rest}" if should else message.removeprefix("Value error, ")
