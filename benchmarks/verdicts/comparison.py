"""The rules side by side, and every scenario's own figures."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence

from benchmarks.reporting import table
from benchmarks.verdicts import peers
from benchmarks.verdicts.canaries import Outcome
from benchmarks.verdicts.changes import REGRESSIONS
from benchmarks.verdicts.figures import amount, percent
from benchmarks.verdicts.scenarios import BASE
from benchmarks.verdicts.trials import HORIZON_TASKS, LEAST_HORIZON, OURS, TITLES, Trials
from rollout_api.model import format_duration

_SIDE_BY_SIDE = (
    "Each cell: % of identical versions rolled back / % of the seven regressions promoted. "
    f"The other three rules serve {peers.WEIGHT}% for {peers.MINUTES} minutes, which Threshold "
    "may extend. The Flagger, Argo and Kayenta rules are reimplementations. The horizon is "
    f"{HORIZON_TASKS:,} tasks on both tracks, and at least {format_duration(LEAST_HORIZON)}."
)
_EVERY_SCENARIO = (
    "The other rules' cells: % rolled back / % promoted. Tasks and minutes are Sequential's: "
    "the mean to a rollback for a regression, and otherwise the median of all runs."
)


def side_by_side(trials: Trials) -> str:
    pair = trials.named(BASE, "identical"), trials.named(BASE, *REGRESSIONS)

    def row(title: str, rule: str, *measures: Callable[[Sequence[Outcome]], str]) -> list[str]:
        cells = (
            " / ".join(
                measure(outcomes) if (outcomes := trials.of(scenarios, rate, rule)) else "-"
                for scenarios, measure in zip(pair, measures, strict=True)
            )
            for rate in trials.rates
        )
        return [title, *cells]

    rows = []
    for rule in trials.rules:
        rows.append(row(TITLES[rule], rule, _rolled_back, _promoted))
        if rule == OURS:
            rows.append(
                row("... % still open at 2 h", rule, _open_at_two_hours, _open_at_two_hours)
            )
        if rule in (OURS, "threshold"):
            rows.append(row("... % still open at the horizon", rule, _open, _open))
        rows.append(row("... median minutes", rule, _median_minutes, _median_minutes))
    rows.append(row("Runs", trials.rules[0], _runs, _runs))
    header = ["Tasks a minute", *(f"{rate:g}" for rate in trials.rates)]
    return f"{table(header, rows)}\n\n{_SIDE_BY_SIDE}"


def every_scenario(trials: Trials) -> str:
    others = [rule for rule in trials.rules if rule != OURS]
    header = ["Scenario", "Rate", "Runs", "% rolled back", "% promoted", "% open at 2 h"]
    header += ["% open", "Tasks", "Minutes", "Most often on", *(TITLES[rule] for rule in others)]
    rows = []
    for scenario in trials.scenarios:
        for rate in scenario.rates:
            theirs = [trials.of([scenario], rate, rule) for rule in others]
            ours = trials.of([scenario], rate)
            own = _own_cells(ours, is_bad=scenario.truth == "bad") if ours else [""] * 7
            cells = (f"{_rolled_back(outcomes)} / {_promoted(outcomes)}" for outcomes in theirs)
            rows.append([scenario.name, f"{rate:g}", f"{scenario.runs:,}", *own, *cells])
    return f"{table(header, rows)}\n\n{_EVERY_SCENARIO}"


def _own_cells(outcomes: Sequence[Outcome], *, is_bad: bool) -> list[str]:
    shares = [share(outcomes) for share in (_rolled_back, _promoted, _open_at_two_hours, _open)]
    timed = [o for o in outcomes if o.decision == "Rollback"] if is_bad else outcomes
    typical = statistics.fmean if is_bad else statistics.median
    spent: list[list[float]] = [[o.tasks for o in timed], [o.minutes for o in timed]]
    causes = Counter(outcome.metric for outcome in outcomes if outcome.metric).most_common(1)
    cause = causes[0][0] if causes else ""
    return [*shares, *(amount(typical(values)) if values else "" for values in spent), cause]


def _share_that(test: Callable[[Outcome], bool]) -> Callable[[Sequence[Outcome]], str]:
    return lambda outcomes: percent(sum(map(test, outcomes)) / len(outcomes))


_rolled_back = _share_that(lambda outcome: outcome.decision == "Rollback")
_promoted = _share_that(lambda outcome: outcome.decision == "Promote")
_open = _share_that(lambda outcome: outcome.decision == "Open")
_open_at_two_hours = _share_that(lambda o: o.decision == "Open" or o.minutes > 120)


def _median_minutes(outcomes: Sequence[Outcome]) -> str:
    return amount(statistics.median(outcome.minutes for outcome in outcomes))


def _runs(outcomes: Sequence[Outcome]) -> str:
    return f"{len(outcomes):,}"
