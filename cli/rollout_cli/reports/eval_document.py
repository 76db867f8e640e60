"""An evaluation for programs. The fields are spelled out, so that no model's change alters them."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from rollout_cli.reports.junit import Case, CaseState
from rollout_evals.evaluation import Evaluation, Run, ScenarioResult, State

FORMAT_VERSION = 1

_CASE_STATES: dict[State, CaseState] = {
    "Passed": "passed",
    "Failed": "failed",
    "Undecided": "error",
}


def eval_document(evaluation: Evaluation, advisory: Mapping[str, str]) -> dict[str, Any]:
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
        "findings": [asdict(each) | {"state": each.state.lower()} for each in run.findings],
        "scores": [_fields(each, "criterion value threshold reason cached") for each in run.scores],
        "record": run.record and plain_record(run.record),
    }


def plain_record(record: BaseModel) -> dict[str, Any]:
    """A field that cannot be JSON is left out, so that one odd output does not cost the report."""
    fields = {}
    for name, value in record:
        if value is not None:
            try:
                fields[name] = from_json(to_json(value, inf_nan_mode="null", fallback=repr))
            except ValueError:
                continue
    return fields


def eval_cases(evaluation: Evaluation) -> Iterator[Case]:
    """One a scenario, so that a CI system can follow it from run to run."""
    for scenario in evaluation.scenarios:
        trials = scenario.trials
        lines = [
            f"repeat {trial.repeat}: {line}" if len(trials) > 1 else line
            for trial in trials
            if trial.state != "Passed"
            for line in trial.last.explain()
        ]
        seconds = sum(run.duration_ms or 0 for trial in trials for run in trial.runs) / 1000
        state = _CASE_STATES[scenario.state]
        yield Case(evaluation.suite, scenario.name, state, "\n".join(lines), seconds)
