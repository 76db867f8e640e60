"""An evaluation for programs. The fields are spelled out, so that no model's change alters them."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from rollout_analyzers.rules import Finding
from rollout_cli.reports.junit import Case, CaseState
from rollout_evals.evaluation import Evaluation, Run, ScenarioResult, State

FORMAT_VERSION = 1

_BEYOND_ASCII = re.compile(r"[^\0-~]+")
_CASE_STATES: dict[State, CaseState] = {
    "Passed": "passed",
    "Failed": "failed",
    "Undecided": "error",
}


def eval_json(evaluation: Evaluation, advisory: Mapping[str, str]) -> str:
    # The standard library indents in Python, which takes longer than checking the results did.
    text = to_json(_document(evaluation, advisory), indent=2).decode()
    return _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text) + "\n"


def _document(evaluation: Evaluation, advisory: Mapping[str, str]) -> dict[str, Any]:
    rates = "passed failed undecided pass_rate best_pass_rate mean_scores"
    spending = "input_tokens output_tokens amount unmeasured"
    return {
        "version": FORMAT_VERSION,
        "verdict": evaluation.verdict.lower(),
        **_fields(evaluation, "suite fingerprint message pass_rate min_pass_rate"),
        "first_pass": _fields(evaluation.first_pass, rates),
        "after_retries": _fields(evaluation.after_retries, rates),
        "latency": evaluation.latency and _fields(evaluation.latency, "p50_ms p95_ms"),
        "generation_cost": _fields(evaluation.generation_cost, spending),
        "judge_cost": _fields(evaluation.judge_cost, spending),
        **_fields(evaluation, "failed_rules failed_criteria undecided_checks unavailable warnings"),
        "criteria": [
            _fields(criterion, "name threshold passed failed unscored mean_score")
            | {"advisory_in_rollout": advisory.get(criterion.name)}
            for criterion in evaluation.criteria
        ],
        "scenarios": [_scenario(scenario) for scenario in evaluation.scenarios],
    }


def _fields(model: BaseModel, names: str) -> dict[str, Any]:
    return {name: getattr(model, name) for name in names.split()}


def _scenario(scenario: ScenarioResult) -> dict[str, Any]:
    trials = [
        {"repeat": trial.repeat, "state": trial.state.lower(), "runs": list(map(_run, trial.runs))}
        for trial in scenario.trials
    ]
    return {"name": scenario.name, "state": scenario.state.lower(), "trials": trials}


def _run(run: Run) -> dict[str, Any]:
    return {
        "state": run.state.lower(),
        **_fields(run, "run_id duration_ms unavailable"),
        "findings": [_finding(each) for each in run.findings],
        "scores": [_fields(each, "criterion value threshold reason cached") for each in run.scores],
        "record": run.record and plain_record(run.record),
    }


def _finding(finding: Finding) -> dict[str, str]:
    detail = finding.detail.encode(errors="backslashreplace").decode()
    return {"rule": finding.rule, "state": finding.state.lower(), "detail": detail}


def plain_record(record: BaseModel) -> dict[str, Any]:
    """A field that cannot be JSON is left out, so that one odd output does not cost the report."""
    fields = {name: value for name, value in vars(record).items() if value is not None}
    with contextlib.suppress(ValueError):
        return _plain(fields)
    usable: dict[str, Any] = {}
    for name, value in fields.items():
        with contextlib.suppress(ValueError):
            usable |= _plain({name: value})
    return usable


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = from_json(to_json(fields, inf_nan_mode="null", fallback=repr))
    return plain


def eval_cases(evaluation: Evaluation) -> Iterator[Case]:
    """One a scenario, so that a CI system can follow it from run to run."""
    for scenario in evaluation.scenarios:
        trials = scenario.trials
        lines = [
            f"repeat {trial.repeat}: {line}" if len(trials) > 1 else line
            for trial in trials
            for line in trial.explain()
        ]
        seconds = sum(run.duration_ms or 0 for trial in trials for run in trial.runs) / 1000
        state = _CASE_STATES[scenario.state]
        yield Case(evaluation.suite, scenario.name, state, "\n".join(lines), seconds)
