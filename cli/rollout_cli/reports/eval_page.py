"""An evaluation as a page."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping

from agentrollout.contract import ResultRecord
from rollout_analyzers.wording import format_count, format_list
from rollout_api.verdict import CheckState
from rollout_cli.reports.eval_document import plain_record
from rollout_cli.reports.page import CheckRow, Conclusion, Entry, Figure, Listing, Page
from rollout_evals.evaluation import (
    Cost,
    CriterionResult,
    Evaluation,
    Quality,
    ScenarioResult,
    State,
    Verdict,
    percent,
)

_CONCLUSIONS: dict[Verdict, Conclusion] = {
    "Passed": "passed",
    "Failed": "failed",
    "Inconclusive": "inconclusive",
}
_STATES: dict[State, CheckState] = {"Failed": "Failed", "Undecided": "Open", "Passed": "Passed"}
_MOST_CAUSES = 4
_LONGEST_LINE = 400


def eval_page(
    evaluation: Evaluation, subtitle: str, advisory: Mapping[str, str], most_scenarios: int
) -> Page:
    """`advisory` says, by criterion, why a rollout would not let it decide."""
    # Worst first, so that what is cut off matters least.
    ranked = sorted(evaluation.scenarios, key=_rank)
    shown, rest = ranked[:most_scenarios], ranked[most_scenarios:]
    headings = ("Scenario", "State", "Trials", "First pass", "Why")
    notes = [*evaluation.warnings, *_advice(advisory)]
    if rest:
        counts = Counter(each.state.lower() for each in rest)
        states = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        notes.insert(0, f"Scenarios not shown: {states}. The JSON and JUnit reports have them all.")
    return Page(
        title=evaluation.suite,
        subtitle=subtitle,
        verdict=_CONCLUSIONS[evaluation.verdict],
        summary=evaluation.message.removesuffix("."),
        figures=tuple(_figures(evaluation)),
        checks=(*_rule_rows(evaluation), *map(_criterion_row, evaluation.criteria)),
        charts=(),
        notes=tuple(notes),
        document={},
        listings=(Listing("Scenarios", headings, tuple(map(_entry, shown))),),
    )


def _rank(scenario: ScenarioResult) -> tuple[int, bool]:
    return list(_STATES).index(scenario.state), all(len(t.runs) == 1 for t in scenario.trials)


def _figures(evaluation: Evaluation) -> Iterator[Figure]:
    yield _rate("Pass rate", evaluation.after_retries, "after retries")
    yield _rate("First pass", evaluation.first_pass, "with no retry")
    if latency := evaluation.latency:
        yield Figure("Latency", _time(latency.p50_ms), f"median; p95 {_time(latency.p95_ms)}")
    yield _cost("Generation cost", evaluation.generation_cost, "agent")
    if evaluation.criteria:
        yield _cost("Judge cost", evaluation.judge_cost, "judge")


def _rate(label: str, quality: Quality, when: str) -> Figure:
    trials = f"{quality.passed:,} of {format_count(quality.trials, 'trial')}"
    return Figure(label, percent(quality.pass_rate), f"{trials}, {when}")


def _time(milliseconds: float) -> str:
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:,.1f}s"
    return f"{milliseconds:.{1 if milliseconds < 10 else 0}f}ms"


def _cost(label: str, cost: Cost, priced_as: str) -> Figure:
    if cost.input_tokens is None and cost.output_tokens is None:
        return Figure(label, "unknown", "no tokens were reported")
    tokens = f"{cost.input_tokens or 0:,} tokens in, {cost.output_tokens or 0:,} out"
    if cost.unmeasured:
        tokens += f"; {cost.unmeasured:,} reported none"
    if cost.amount is None:
        return Figure(label, "unpriced", f"{tokens}; set prices.{priced_as}")
    amount = f"{cost.amount:,.2f}" if cost.amount >= 1 or not cost.amount else _small(cost.amount)
    return Figure(label, amount + ("+" if cost.unmeasured else ""), tokens)


def _small(amount: float) -> str:
    return f"{amount:.{4 if amount >= 0.001 else 6}f}"


def _rule_rows(evaluation: Evaluation) -> Iterator[CheckRow]:
    criteria = {criterion.name for criterion in evaluation.criteria}
    for name, count in evaluation.failed_rules.items():
        yield CheckRow(name, "Failed", f"{name}: broken in {format_count(count, 'trial')}")
    for name, count in evaluation.undecided_checks.items():
        if name not in criteria and name not in evaluation.failed_rules:
            yield CheckRow(name, "Open", f"{name}: undecided in {format_count(count, 'trial')}")


def _criterion_row(criterion: CriterionResult) -> CheckRow:
    name, scored = criterion.name, criterion.passed + criterion.failed
    parts = []
    if criterion.mean_score is not None:
        parts.append(
            f"{criterion.passed:,} of {scored:,} scored {criterion.threshold:g} or more; "
            f"mean {criterion.mean_score:.2f}"
        )
    if criterion.unscored:
        parts.append(f"{criterion.unscored:,} got no score")
    state: CheckState = "Passed" if scored else "NotReported"
    if criterion.failed or criterion.unscored:
        state = "Failed" if criterion.failed else "Open"
    evidence = "; ".join(parts) or "nothing reached the judge"
    return CheckRow(name, state, f"{name}: {evidence}", criterion.advisory)


def _entry(scenario: ScenarioResult) -> Entry:
    trials = scenario.trials
    unaided = sum(trial.first_pass_state == "Passed" for trial in trials)
    unpassed = [trial.last for trial in trials if trial.state != "Passed"]
    worst_first = sorted(trials, key=lambda trial: trial.state == "Passed")
    causes = list(dict.fromkeys(line for trial in worst_first for line in trial.explain()))
    lines = causes[:_MOST_CAUSES]
    if len(causes) > _MOST_CAUSES:
        lines.append(f"and {len(causes) - _MOST_CAUSES:,} more")
    if failed := next((run.record for run in unpassed if run.state == "Failed"), None):
        lines += _answer(failed)
    lines = [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..." for line in lines]
    numbers = f"{scenario.passed}/{len(trials)}", f"{unaided}/{len(trials)}"
    state = scenario.state
    return Entry(scenario.name, _STATES[state], state.lower(), numbers, tuple(lines))


def _answer(record: ResultRecord) -> Iterator[str]:
    if record.tools:
        yield f"It called: {', '.join(record.tools)}"
    if record.output is not None and record.outcome != "errored":
        output = plain_record(record).get("output", "something that is not JSON")
        yield f"It answered: {json.dumps(output, ensure_ascii=False)}"


def _advice(advisory: Mapping[str, str]) -> Iterator[str]:
    for cause in dict.fromkeys(advisory.values()):
        names = format_list([name for name, why in advisory.items() if why == cause])
        yield f"In a rollout, {names} would be advisory and stop nothing ({cause})."
