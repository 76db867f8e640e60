"""The smoke checks' findings, as a table, a document and JUnit XML."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rollout_cli.output import columns
from rollout_cli.reports.junit import Case, CaseState, as_junit
from rollout_evals.smoke.findings import CHECKS, Finding, Outcome, State


def all_pass(findings: Sequence[Finding], strict: bool) -> bool:
    return bool(findings) and all(finding.passes(strict=strict) for finding in findings)


def document(findings: Sequence[Finding], strict: bool) -> dict[str, Any]:
    agents = [
        finding.model_dump(mode="json") | {"passed": finding.passes(strict=strict)}
        for finding in findings
    ]
    return {"passed": all_pass(findings, strict), "agents": agents}


def lines(findings: Sequence[Finding], path: Path, strict: bool) -> list[str]:
    if not findings:
        return [_none_found(path)]
    rows = [["AGENT", "KIND", *(check.upper() for check in CHECKS)]]
    rows += [[each.agent, each.kind or "-", *_cells(each)] for each in findings]
    remarks = [
        f"{finding.agent}: {name}: {outcome.state}: {outcome.detail}"
        for finding in findings
        for name, outcome in _outcomes(finding)
        if outcome.state in (State.FAILED, State.NOT_EXERCISED)
    ]
    passed = sum(finding.passes(strict=strict) for finding in findings)
    summary = f"{passed} of {len(findings)} agents passed."
    tools = [outcome.state for finding in findings for outcome in finding.tools.values()]
    if unexercised := tools.count(State.NOT_EXERCISED):
        summary += f" Tools not exercised: {unexercised} of {len(tools)}."
    return [*columns(rows), "", *remarks, *([""] if remarks else []), summary]


def as_xml(findings: Sequence[Finding], path: Path, strict: bool) -> str:
    states: dict[State, CaseState] = {
        State.PASSED: "passed",
        State.FAILED: "failed",
        State.NOT_EXERCISED: "failed" if strict else "skipped",
        State.SKIPPED: "skipped",
    }
    cases = [
        Case(finding.agent, name, states[outcome.state], outcome.detail)
        for finding in findings
        for name, outcome in _outcomes(finding)
    ]
    return as_junit("smoke", cases or [Case("smoke", "finds agents", "failed", _none_found(path))])


def _none_found(path: Path) -> str:
    return f"No agents in {path.resolve()}. An agent is a package that has build_agent()."


def _cells(finding: Finding) -> Iterator[str]:
    states = [outcome.state for outcome in finding.tools.values()]
    for outcome in finding.checks.values():
        if outcome.state is State.NOT_EXERCISED:
            yield f"{states.count(State.PASSED)} of {len(states)} exercised"
        else:
            yield {State.FAILED: "FAILED", State.SKIPPED: "-"}.get(outcome.state, outcome.state)


def _outcomes(finding: Finding) -> Iterator[tuple[str, Outcome]]:
    """With each tool in place of the check that sums them up."""
    for check, outcome in finding.checks.items():
        if check == "fails-safe" and finding.tools:
            yield from ((f"{check} {name}", each) for name, each in finding.tools.items())
        else:
            yield check, outcome
