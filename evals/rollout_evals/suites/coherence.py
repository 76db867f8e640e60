"""Whether a suite's parts fit together, and can check something.

This reads the plain data, so that these problems are reported along with those of single fields.
"""

from collections.abc import Iterator
from typing import Any

from rollout_evals.evaluation import OUTCOME_RULE
from rollout_evals.suites.document import Document
from rollout_evals.suites.model import (
    BUILT_IN_CRITERIA,
    FAITHFULNESS,
    MAX_CRITERIA,
    MAX_TRIALS,
    SuiteFile,
    as_name,
)
from rollout_evals.suites.problems import Place, suggest
from rollout_evals.suites.suite import SCHEMA_RULE

Part = dict[str, Any]


def mapping(value: Any) -> Part:
    return value if isinstance(value, dict) else {}


def parts(value: Any, *place: str) -> Iterator[tuple[Place, Part]]:
    for position, item in enumerate(value if isinstance(value, list) else ()):
        if isinstance(item, dict):
            yield (*place, position), item


def check_parts(document: Document) -> None:
    suite = document.data
    criteria = _check_criteria(document)
    taken = dict.fromkeys((OUTCOME_RULE, SCHEMA_RULE), "a built-in check")
    taken |= dict.fromkeys(criteria, "a criterion")
    _check_rule_names(document, (), suite, taken)
    taken |= dict.fromkeys(mapping(suite.get("rules")), "a suite-wide rule")
    scenarios = list(parts(suite.get("scenarios"), "scenarios"))
    _check_unique(document, scenarios, "scenario")
    for place, scenario in scenarios:
        _check_rule_names(document, place, scenario, taken)
        _check_scenario(document, place, scenario, criteria)


def check_whole(document: Document, file: SuiteFile) -> None:
    """What can be told only once every field is valid."""
    if file.min_pass_rate == 0:
        document.report(("minPassRate",), "minPassRate must be above 0, or the suite cannot fail")
    criteria = file.judge.criteria if file.judge else ()
    for position, criterion in enumerate(criteria):
        if criterion.threshold == 0:
            place = ("judge", "criteria", position, "threshold")
            document.report(place, f"{criterion.name} cannot fail with a threshold of 0")
    if len(file.scenarios) * file.repeats > MAX_TRIALS:
        document.report(("repeats",), f"scenarios times repeats may be at most {MAX_TRIALS:,}")
    if file.rules or file.output_schema or (criteria and not file.scenarios):
        return
    if not any(
        scenario.rules
        or "outcome" in scenario.model_fields_set
        or any(scenario.is_judged_on(criterion.name) for criterion in criteria)
        for scenario in file.scenarios
    ):
        advice = "give it rules, an outputSchema or a judge, or give a scenario an outcome"
        document.report((), f"the suite checks nothing: {advice}")


def _check_criteria(document: Document) -> list[str]:
    judge = document.data.get("judge")
    if not isinstance(judge, dict):
        return []
    if "criteria" not in judge:
        return list(BUILT_IN_CRITERIA)
    if isinstance(judge["criteria"], list) and not 0 < len(judge["criteria"]) <= MAX_CRITERIA:
        document.report(("judge", "criteria"), f"a judge takes 1 to {MAX_CRITERIA} criteria")
        return []
    criteria = list(parts(judge["criteria"], "judge", "criteria"))
    _check_unique(document, criteria, "criterion")
    named = [(place, each) for place, each in criteria if isinstance(each.get("name"), str)]
    for place, criterion in named:
        name, rubric = criterion["name"], criterion.get("rubric")
        if name in (OUTCOME_RULE, SCHEMA_RULE):
            document.report(place, f"{name} is already the name of a built-in check")
        elif name not in BUILT_IN_CRITERIA and not str(rubric or "").strip():
            built_in = " and ".join(BUILT_IN_CRITERIA)
            document.report(place, f"criterion {name} needs a rubric: only {built_in} have one")
    return [criterion["name"] for _, criterion in named]


def _check_unique(document: Document, named: list[tuple[Place, Part]], kind: str) -> None:
    first: dict[str, Place] = {}
    for place, part in named:
        name = part.get("name")
        if isinstance(name, str) and (other := first.setdefault(as_name(name), place)) != place:
            line = document.line((*other, "name"))
            document.report((*place, "name"), f"the {kind} on line {line} is also named {name}")


def _check_rule_names(document: Document, place: Place, part: Part, taken: dict[str, str]) -> None:
    for name in mapping(part.get("rules")).keys() & taken.keys():
        document.report((*place, "rules", name), f"{name} is already the name of {taken[name]}")


def _check_scenario(document: Document, place: Place, scenario: Part, criteria: list[str]) -> None:
    if "input" in scenario and scenario["input"] is None:
        document.report((*place, "input"), "input is empty")
    elif scenario.get("conversation") and not isinstance(scenario.get("input", ""), str):
        message = "with a conversation, input is what the user says next, so it must be text"
        document.report((*place, "input"), message)
    if scenario.get("outcome") == []:
        document.report((*place, "outcome"), "outcome is empty, so nothing could pass")
    chosen = _texts(scenario.get("criteria", criteria))
    for name in chosen:
        if name not in criteria:
            message = f"the judge has no criterion {name}: {suggest(name, criteria)}"
            document.report((*place, "criteria"), message)
    if FAITHFULNESS in chosen and "context" in scenario and _is_blank(scenario["context"]):
        advice = "give passages, or leave context out to use the agent's own"
        document.report((*place, "context"), f"{FAITHFULNESS} has nothing to check: {advice}")


def _texts(value: Any) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if type(item) is str]


def _is_blank(context: Any) -> bool:
    passages = context if isinstance(context, list) else [context]
    return not any(str(passage).strip() for passage in passages)
