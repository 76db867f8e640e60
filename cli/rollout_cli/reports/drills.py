"""The drills' results, as a table, a document and JUnit XML."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rollout_api.drill_results import DrillResult
from rollout_cli.drilling.outcomes import Outcome, exit_code
from rollout_cli.errors import Exit
from rollout_cli.output import columns
from rollout_cli.reports.junit import Case, CaseState, as_junit
from rollout_evals.chaos.drills.catalogue import DRILLS

_WORDS = {"Passed": "passed", "Failed": "FAILED", "NotRun": "not run"}
_NUMBERS = {drill.name: str(drill.number) for drill in DRILLS}


def document(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    runs = [
        {"namespace": each.names.namespace, "rollout": each.names.rollout, "results": []}
        | (each.run.to_wire() if each.run else {})
        | {"problems": [message for _, message in each.problems]}
        for each in outcomes
    ]
    return {"passed": exit_code(outcomes) == Exit.SUCCESS, "runs": runs}


def lines(outcomes: Sequence[Outcome]) -> list[str]:
    return [line for each in outcomes if each.run for line in ("", *_table(each))][1:]


def as_xml(outcomes: Sequence[Outcome]) -> str:
    return as_junit("drills", (case for each in outcomes for case in _cases(each)))


def _table(outcome: Outcome) -> Iterator[str]:
    assert outcome.run
    results = outcome.run.results
    rows = [
        [_NUMBERS.get(r.drill, "-"), r.drill, _WORDS[r.state], f"{r.seconds:.0f}s", r.message]
        for r in results
    ]
    counts = Counter[str](result.state for result in results)
    yield f"{outcome.names}, revision {outcome.run.revision}"
    yield from columns([["#", "DRILL", "RESULT", "TIME", "DETAIL"], *rows])
    yield ", ".join(f"{counts[result]} {word.lower()}" for result, word in _WORDS.items()) + "."


def _cases(outcome: Outcome) -> Iterator[Case]:
    group = str(outcome.names)
    for result in outcome.run.results if outcome.run else ():
        measured = (f"{name}: {value:g}" for name, value in result.measurements.items())
        message = "\n".join([result.message, *measured])
        yield Case(group, result.drill, _state(result, outcome), message, result.seconds)
    if outcome.problems or not outcome.due:
        message = "\n".join(message for _, message in outcome.problems)
        yield Case(group, "the run", "error", message or "No drill has the settings that it needs.")


def _state(result: DrillResult, outcome: Outcome) -> CaseState:
    if result.state == "NotRun":
        return "error" if result.drill in outcome.due else "skipped"
    return "passed" if result.state == "Passed" else "failed"
