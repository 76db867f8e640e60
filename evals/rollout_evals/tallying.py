"""From trials to rates, costs and a verdict."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import groupby
from statistics import fmean

from rollout_evals.evaluation import (
    Cost,
    CriterionResult,
    Evaluation,
    Latency,
    Quality,
    Run,
    ScenarioResult,
    State,
    Trial,
    Verdict,
)
from rollout_evals.judging.self_judging import same_model_warning
from rollout_evals.suites.model import Criterion, Price
from rollout_evals.suites.suite import Suite


def tally(
    suite: Suite, trials: Sequence[Trial], advisory: frozenset[str], unmatched: int
) -> Evaluation:
    """`trials` are in order of scenario. `unmatched` counts records that fit none."""
    scenarios = tuple(
        ScenarioResult(name=name, trials=tuple(its))
        for name, its in groupby(trials, lambda trial: trial.scenario)
    )
    runs = [run for trial in trials for run in trial.runs]
    last = [trial.last for trial in trials]
    unaided = (trial.runs[0] for trial in trials if trial.runs[0].is_unaided)
    first_pass = _quality(([t.first_pass_state for t in s.trials] for s in scenarios), unaided)
    after_retries = _quality(([t.state for t in s.trials] for s in scenarios), last)
    failures = _commonest_first(name for run in last for name in run.failed)
    judged = {criterion.name for criterion in suite.criteria}
    return Evaluation(
        suite=suite.name,
        fingerprint=suite.fingerprint,
        verdict=_verdict(after_retries, suite.file.min_pass_rate),
        min_pass_rate=suite.file.min_pass_rate,
        first_pass=first_pass,
        after_retries=after_retries,
        latency=_latency(runs),
        generation_cost=_generation_cost(runs, suite.file.prices.agent),
        judge_cost=_judge_cost(runs, suite.file.prices.judge),
        failed_rules={name: count for name, count in failures.items() if name not in judged},
        failed_criteria={name: count for name, count in failures.items() if name in judged},
        undecided_checks=_commonest_first(
            name for run in last if run.state == "Undecided" for name in run.undecided
        ),
        unavailable=sum(run.record is None for run in last),
        criteria=tuple(_criterion(each, last, each.name in advisory) for each in suite.criteria),
        warnings=tuple(_warnings(suite, runs, unmatched)),
        scenarios=scenarios,
    )


def _verdict(quality: Quality, min_pass_rate: float) -> Verdict:
    if not quality.trials:
        return "Inconclusive"
    if quality.pass_rate >= min_pass_rate:
        return "Passed"
    return "Failed" if quality.best_pass_rate < min_pass_rate else "Inconclusive"


def _quality(states_by_scenario: Iterable[Sequence[State]], scored: Iterable[Run]) -> Quality:
    counts: Counter[State] = Counter()
    # Exact, because nine tenths summed in floats can fall short of a limit of 0.9.
    shares: dict[State, Fraction] = defaultdict(Fraction)
    weighed = Counter((state, len(states)) for states in states_by_scenario for state in states)
    for (state, repeats), count in weighed.items():
        counts[state] += count
        shares[state] += Fraction(count, repeats)
    scenarios = sum(shares.values()) or 1
    values = defaultdict(list)
    for run in scored:
        for score in run.scores:
            if score.value is not None:
                values[score.criterion].append(score.value)
    return Quality(
        passed=counts["Passed"],
        failed=counts["Failed"],
        undecided=counts["Undecided"],
        pass_rate=float(shares["Passed"] / scenarios),
        best_pass_rate=float((shares["Passed"] + shares["Undecided"]) / scenarios),
        mean_scores={name: fmean(its) for name, its in values.items()},
    )


def _commonest_first(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _criterion(criterion: Criterion, runs: Sequence[Run], advisory: bool) -> CriterionResult:
    scores = [score for run in runs for score in run.scores if score.criterion == criterion.name]
    values = [score.value for score in scores if score.value is not None]
    passes = Counter(score.passed for score in scores)
    return CriterionResult(
        name=criterion.name,
        threshold=criterion.threshold,
        advisory=advisory,
        passed=passes[True],
        failed=passes[False],
        unscored=passes[None],
        mean_score=fmean(values) if values else None,
    )


def _latency(runs: Sequence[Run]) -> Latency | None:
    durations = sorted(run.duration_ms for run in runs if run.duration_ms is not None)
    if not durations:
        return None
    p50, p95 = (durations[math.ceil(len(durations) * rank / 100) - 1] for rank in (50, 95))
    return Latency(p50_ms=p50, p95_ms=p95)


def _generation_cost(runs: Sequence[Run], price: Price | None) -> Cost:
    records = [run.record for run in runs if run.record]
    if all(record.tokens is None for record in records):
        return Cost(unmeasured=len(records))
    return _cost(
        sum(record.input_tokens or 0 for record in records),
        sum(record.output_tokens or 0 for record in records),
        sum(record.input_tokens is None or record.output_tokens is None for record in records),
        price,
    )


def _judge_cost(runs: Sequence[Run], price: Price | None) -> Cost:
    scores = [score for run in runs for score in run.scores if not score.cached]
    read, written = sum(s.input_tokens for s in scores), sum(s.output_tokens for s in scores)
    # No answer is free, so one without tokens came from an endpoint that does not report them.
    unmeasured = sum(s.value is not None and not s.input_tokens + s.output_tokens for s in scores)
    if unmeasured and not read + written:
        return Cost(unmeasured=unmeasured)
    return _cost(read, written, unmeasured, price)


def _cost(read: int, written: int, unmeasured: int, price: Price | None) -> Cost:
    amount = (read * price.input + written * price.output) / 1e6 if price else None
    return Cost(input_tokens=read, output_tokens=written, amount=amount, unmeasured=unmeasured)


def _warnings(suite: Suite, runs: Sequence[Run], unmatched: int) -> Iterator[str]:
    if judging := suite.file.judge:
        models = {run.record.model or suite.file.agent_model for run in runs if run.record}
        if warning := same_model_warning(judging.model, models):
            yield warning
    if unmatched:
        yield f"Records that were left out because their task_id names no scenario: {unmatched:,}."
