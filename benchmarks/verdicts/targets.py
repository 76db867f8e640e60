"""The table of the canary's targets, each with what was measured."""

import math
from collections.abc import Callable, Iterator, Sequence

from benchmarks.reporting import table
from benchmarks.verdicts.canaries import Outcome
from benchmarks.verdicts.changes import REGRESSIONS
from benchmarks.verdicts.figures import Figure, mean, share
from benchmarks.verdicts.scenarios import (
    BASE,
    EVERY_INTERVAL,
    MIXED,
    MIXED_WITH_KINDS,
    STEADY,
    Scenario,
)
from benchmarks.verdicts.trials import Trials

Measure = Callable[[Sequence[Outcome]], Figure | None]

_MOST_TASKS = dict(zip(REGRESSIONS, (4, 110, 260, 620, 700, 720, 1150), strict=True))
_LEGEND = (
    "Shares are followed by their 95% interval and the runs; means by their standard error and "
    "the runs that rolled back. Tasks are all that the canary reported, warm-ups included. "
    '"Unresolved": past the target at some rate, by less than chance explains.'
)


def rolled_back(outcomes: Sequence[Outcome]) -> Figure | None:
    return share([outcome.decision == "Rollback" for outcome in outcomes])


def promoted(outcomes: Sequence[Outcome]) -> Figure | None:
    return share([outcome.decision == "Promote" for outcome in outcomes])


def tasks_to_rollback(outcomes: Sequence[Outcome]) -> Figure | None:
    return mean([outcome.tasks for outcome in outcomes if outcome.decision == "Rollback"])


def minutes_to_rollback(outcomes: Sequence[Outcome]) -> Figure | None:
    return mean([outcome.minutes for outcome in outcomes if outcome.decision == "Rollback"])


def targets(trials: Trials) -> str:
    header = ["Measure", "At most", *(f"{rate:g} a minute" for rate in trials.rates), "Result"]
    rows = (row for row in _rows(trials) if row[-1])
    return f"{table(header, rows)}\n\n{_LEGEND}"


def standing(figures: dict[float, Figure], most: float) -> str:
    """By rate."""
    past = {rate: figure for rate, figure in figures.items() if figure.value > most}
    missed = [rate for rate, figure in past.items() if figure.least > most]
    unresolved = [rate for rate in past if rate not in missed]
    parts = [
        f"{word} at {', '.join(f'{rate:g}' for rate in rates)}"
        for word, rates in (("**missed**", missed), ("unresolved", unresolved))
        if rates
    ]
    return "; ".join(parts) or ("met" if figures else "")


def _rows(trials: Trials) -> Iterator[list[str]]:
    def row(title: str, most: float, figures: dict[float, Figure | None], unit: str) -> list[str]:
        known = {rate: figure for rate, figure in figures.items() if figure}
        cells = [known[rate].text if rate in known else "" for rate in trials.rates]
        return [title, format(most, unit), *cells, standing(known, most)]

    def each_rate(measure: Measure, scenarios: Sequence[Scenario]) -> dict[float, Figure | None]:
        return {rate: measure(trials.of(scenarios, rate)) for rate in trials.rates}

    def worst(measure: Measure, scenarios: Sequence[Scenario]) -> dict[float, Figure | None]:
        return {rate: _worst(trials, measure, scenarios, rate) for rate in trials.rates}

    good = [s for s in trials.scenarios if s.truth == "good"]
    bad = [s for s in trials.scenarios if s.truth == "bad"]
    for scenario in (s for s in good if s.fleet == BASE):
        figures = each_rate(rolled_back, [scenario])
        yield row(f"{scenario.version.capitalize()} version rolled back", 0.01, figures, ".0%")
    others = [s for s in good if s.fleet != BASE and not s.is_clustered]
    yield row("... on the other fleets, together", 0.01, each_rate(rolled_back, others), ".0%")
    for scenario in (s for s in good if s.is_clustered):
        yield row(f"... with {scenario.fleet}", 0.03, each_rate(rolled_back, [scenario]), ".0%")
    for title, scenarios in (
        ("Regression promoted: the worst of the seven", [s for s in bad if s.fleet == BASE]),
        ("... the worst of all the others", [s for s in bad if s.fleet != BASE]),
    ):
        yield row(title, 0.05, worst(promoted, scenarios), ".0%")
    for version, most in _MOST_TASKS.items():
        for fleet in (BASE, EVERY_INTERVAL, STEADY):
            title = "with the ramp" if fleet == BASE else fleet
            figures = each_rate(tasks_to_rollback, trials.named(fleet, version))
            yield row(f"Mean tasks to rollback: {version}, {title}", most, figures, ",")
    minutes = minutes_to_rollback(trials.of(trials.named(STEADY, *REGRESSIONS), 500))
    yield row("Mean minutes to rollback at 10%, over the seven", 12, {500: minutes}, ",")
    for version in REGRESSIONS:
        named, unnamed = (
            each_rate(tasks_to_rollback, trials.named(fleet, version))
            for fleet in (MIXED_WITH_KINDS, MIXED)
        )
        ratios = {rate: _ratio(named[rate], unnamed[rate]) for rate in trials.rates}
        yield row(f"Tasks to rollback with `kind`, over those without: {version}", 0.5, ratios, "")


def _worst(
    trials: Trials, measure: Measure, scenarios: Sequence[Scenario], rate: float
) -> Figure | None:
    found = [(figure, s) for s in scenarios if (figure := measure(trials.of([s], rate)))]
    if not found:
        return None
    figure, scenario = max(found, key=lambda pair: pair[0].value)
    name = scenario.version if scenario.fleet == BASE else scenario.name
    return Figure(figure.value, figure.least, figure.text + f" {name}" * bool(figure.value))


def _ratio(over: Figure | None, under: Figure | None) -> Figure | None:
    if not over or not under:
        return None
    value = over.value / under.value
    doubt = math.hypot(*(1 - figure.least / figure.value for figure in (over, under)))
    return Figure(value, value * (1 - doubt), f"{value:.2f}: {over.text} over {under.text}")
