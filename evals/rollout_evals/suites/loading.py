"""Reading a suite from a folder or a ConfigMap. A bad one is refused, with every problem."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from rollout_analyzers.rules import Rule, RuleError, RuleSet
from rollout_evals.suites.coherence import check_parts, check_whole, mapping, parts
from rollout_evals.suites.compiling import RuleCompiler
from rollout_evals.suites.document import MAX_FILE_BYTES, Document
from rollout_evals.suites.fields import validate
from rollout_evals.suites.model import MAX_SCENARIOS
from rollout_evals.suites.problems import Place, Problem, SuiteError
from rollout_evals.suites.suite import SCHEMA_RULE, Suite

__all__ = ["Suite", "SuiteError", "load_suite", "load_suite_file", "read_beside"]

Read = Callable[[str], bytes]


def load_suite(name: str, read: Read) -> Suite:
    """`read` gives the suite and the files beside it by name, or raises `FileNotFoundError`."""
    try:
        document = Document(name, read(name), _holds_json)
    except OSError as error:
        raise SuiteError([Problem(name, None, f"it cannot be read: {_cause(error)}")]) from None
    _refuse_if_unfit(document)
    _expand_shorthand(document.data)
    schema = _read_schema(document, read)
    file = validate(document)
    check_parts(document)
    compiler = RuleCompiler(document)
    rules, own = compiler.suite_wide(schema), compiler.by_position()
    if file and not document.problems:
        check_whole(document, file)
    if not file or document.problems:
        raise SuiteError(document.problems)
    scenario_rules = {file.scenarios[position].name: its for position, its in own.items()}
    return Suite(file.name or PurePath(name).stem, file, rules, scenario_rules, name)


def load_suite_file(path: Path) -> Suite:
    try:
        return load_suite(path.name, read_beside(path))
    except SuiteError as error:
        problems = (replace(each, file=str(path.parent / each.file)) for each in error.problems)
        raise SuiteError(problems) from None


def read_beside(path: Path) -> Read:
    def read(name: str) -> bytes:
        with (path.parent / name).open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)

    return read


def _holds_json(place: Place) -> bool:
    if len(place) == 3:
        return place[0] == "scenarios" and place[2] in ("input", "expected")
    return place == (SCHEMA_RULE,)


def _cause(error: OSError) -> str:
    return error.strerror or "there is no such file"


def _refuse_if_unfit(document: Document) -> None:
    scenarios = mapping(document.data).get("scenarios")
    if not isinstance(document.data, dict):
        document.report((), "a suite is a mapping, with fields such as rules and scenarios")
    elif isinstance(scenarios, list) and len(scenarios) > MAX_SCENARIOS:
        document.report(("scenarios",), f"a suite may have at most {MAX_SCENARIOS:,} scenarios")
    else:
        return
    raise SuiteError(document.problems)


def _expand_shorthand(suite: dict[str, Any]) -> None:
    """A list or mapping that was left empty is absent, and a criterion may be just its name."""
    scenarios = (scenario for _, scenario in parts(suite.get("scenarios")))
    for part, optional in (
        (suite, ("rules", "scenarios", "prices")),
        *(
            (each, ("rules", "headers", "conversation", "context", "criteria"))
            for each in scenarios
        ),
    ):
        for field in optional:
            if part.get(field) is None:
                part.pop(field, None)
    judge = mapping(suite.get("judge"))
    if isinstance(criteria := judge.get("criteria"), list):
        judge["criteria"] = [{"name": each} if isinstance(each, str) else each for each in criteria]


def _read_schema(suite: Document, read: Read) -> Rule | None:
    schema = suite.data.get(SCHEMA_RULE)
    holder: Document = suite
    place: Place = (SCHEMA_RULE,)
    if isinstance(schema, str):
        del suite.data[SCHEMA_RULE]
        if (beside := _open_schema_file(suite, schema, read)) is None:
            return None
        holder, place, schema = beside, (), beside.data
    elif schema is None:
        return None
    suite.data[SCHEMA_RULE] = mapping(schema)
    rule = _compile_schema(holder, place, schema)
    if holder is not suite:
        suite.problems += holder.problems
    return rule


def _open_schema_file(suite: Document, name: str, read: Read) -> Document | None:
    # What a ConfigMap can hold, so that a suite that works in a folder works in the cluster.
    if not re.fullmatch(r"\w[-.\w]{0,252}", name, re.ASCII):
        advice = "a JSON Schema, or the name of a file beside the suite, with no folder or space"
        suite.report((SCHEMA_RULE,), f"{SCHEMA_RULE} must be {advice}")
        return None
    try:
        return Document(name, read(name), lambda _: True)
    except OSError as error:
        suite.report((SCHEMA_RULE,), f"{name} cannot be read: {_cause(error)}")
    except SuiteError as error:
        suite.problems += error.problems
    return None


def _compile_schema(holder: Document, place: Place, schema: Any) -> Rule | None:
    if not schema or not isinstance(schema, dict):
        holder.report(place, f"{SCHEMA_RULE} must be a JSON Schema, such as {{type: object}}")
        return None
    try:
        return RuleSet([Rule(SCHEMA_RULE, schema)]).rules[0]
    except RuleError as error:
        holder.report((*place, *error.path), str(error).removesuffix("."))
        return None
