"""The forecasts of `agentrollout plan` and of status, against what simulated canaries then do.

    python -m benchmarks.verdicts.forecasts [RUNS]

Each figure is actual over forecast, in time served: the median over the runs of its row, or for
the slow case the 90th percentile. So 1 is exact, and the target is from 1/1.5 to 1.5. A run that
ends the other way, or not at all, counts as taking for ever. Status is asked at fixed shares of
the time that `plan` forecast, in the runs still open then, and compared on the time that remains.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import product

import numpy as np

from benchmarks.reporting import table
from benchmarks.verdicts.canaries import simulate
from benchmarks.verdicts.shadow import Mapper
from benchmarks.verdicts.shadow_pairs import Synthetic
from benchmarks.verdicts.shadow_runs import simulate_shadow
from benchmarks.verdicts.streams import Stream
from benchmarks.verdicts.workloads import Change, Workload
from rollout_analyzers.forecasts.baseline import Baseline, Measure, typical
from rollout_analyzers.forecasts.outlook import SLOW, Outlook
from rollout_analyzers.forecasts.schedule import Position
from rollout_analyzers.forecasts.underway import resumed
from rollout_api.evidence import Stage, pooled
from rollout_api.metrics import Metric
from rollout_api.shadow import Shadow
from rollout_api.spec import Canary
from rollout_cli.plans.passages import passage

RATES = (0.5, 5, 50, 500)
WORKLOADS = {
    "92% completed, 2% errors": Workload(),
    "no errors": Workload(completed=0.97, errored=0, escalated=0.02, token_spread=0.6),
    "15% errors, 4-minute tasks": Workload(completed=0.75, errored=0.15, seconds=240),
    "60% completed, 0.5% errors": Workload(completed=0.6, errored=0.005, escalated=0.2),
    "heavy tails": Workload(errored=0.04, completed=0.9, duration_spread=1.1, token_spread=1.25),
}
REGRESSIONS = {
    "errors x3": (Change(errors=3), Metric.ERROR_RATE, 3),
    "completion -10%": (Change(completion=0.9), Metric.COMPLETION_RATE, 0.9),
    "duration +50%": (Change(duration=1.5), Metric.TASK_DURATION, 1.5),
    "tokens +70%": (Change(tokens=1.7), Metric.TOKEN_USAGE, 1.7),
}
GOOD = "identical"
POINTS = (0.1, 0.4, 0.7, 1.2)
# With the default of two hours, minDuration would be the whole answer at the busy rates.
CANARY = Canary(min_duration=timedelta(0))
SHADOWS = {
    "150 a day, replay 3,000": (150 / 1440, Shadow(replay=3000), Synthetic(0)),
    "The same, and the input decides 80%": (150 / 1440, Shadow(replay=3000), Synthetic(0.8)),
    "5 a minute, no replay": (5, Shadow(), Synthetic(0)),
}
TARGET = 1.5

_SHADOW_HEADER = ("Shadow, then canary", "Runs", "Plan, the shadow", "Plan, both")
_PATIENCE = 8
_FEWEST = 10


@dataclass(frozen=True)
class Trial:
    rate: float
    workload: str
    version: str
    seed: int


@dataclass(frozen=True)
class Ratios:
    trial: Trial
    typical: float
    slow: float
    status: dict[float, float]
    """By the point at which it was asked."""


def baseline_of(load: Workload) -> Baseline:
    return {
        Metric.COMPLETION_RATE: Measure(load.completed),
        Metric.ERROR_RATE: Measure(load.errored),
        Metric.ESCALATION_RATE: Measure(load.escalated),
        Metric.TASK_DURATION: Measure(load.seconds, math.expm1(load.duration_spread**2)),
        Metric.TOKEN_USAGE: Measure(load.tokens, math.expm1(load.token_spread**2)),
        Metric.CONTEXT_UTILIZATION: Measure(load.context),
    }


def run(trial: Trial) -> Ratios:
    load, change = WORKLOADS[trial.workload], Change()
    outlook = Outlook(CANARY, trial.rate / 60, baseline_of(load), load.timeout_seconds)
    if trial.version != GOOD:
        change, metric, ratio = REGRESSIONS[trial.version]
        outlook = replace(outlook, ratios={metric: ratio})
    planned = outlook.verdict().seconds
    said: dict[float, tuple[float, float]] = {}

    def ask_status(stages: Sequence[Stage], at: Position) -> None:
        due = [point for point in POINTS if point not in said and at.seconds >= point * planned]
        if due and pooled(stages).canary.tasks:
            # Status is told the rate, which it counts, and nothing else of the workload.
            blind = replace(outlook, baseline=typical(CANARY.analysis.metrics), ratios={})
            known = resumed(replace(blind, past=stages, at=at))
            forecast = known.verdict().seconds if known else math.inf
            said.update(dict.fromkeys(due, (at.seconds, forecast)))

    stream = Stream(load, change, trial.rate, trial.seed)
    horizon = timedelta(seconds=_PATIENCE * planned)
    outcome = simulate(stream, CANARY, horizon=horizon, watch=ask_status)
    ended = 60 * outcome.minutes if outcome.decision != "Open" else math.inf
    is_right = outcome.decision == ("Promote" if trial.version == GOOD else "Rollback")
    actual = ended if is_right else math.inf
    status = {
        point: (ended - asked) / (forecast - asked) if forecast < math.inf else 0
        for point, (asked, forecast) in said.items()
    }
    return Ratios(trial, actual / planned, actual / outlook.verdict(SLOW).seconds, status)


def trials(runs: int) -> list[Trial]:
    """`runs` of each regression in each cell, and as many identical versions as all of those."""
    versions = [*REGRESSIONS, *[GOOD] * len(REGRESSIONS)] * runs
    cells = [
        (rate, name, version)
        for rate, name, version in product(RATES, WORKLOADS, versions)
        if version != "errors x3" or WORKLOADS[name].errored
    ]
    return [Trial(*cell, seed) for seed, cell in enumerate(cells)]


def report(runs: int = 3, mapper: Mapper = map) -> str:
    """Markdown. `mapper` may be a process pool's `map`."""
    shadows = mapper(_after_a_shadow, [(*case, 4 * runs) for case in SHADOWS.items()])
    return f"{_ratio_table(list(mapper(run, trials(runs))))}\n\n{table(_SHADOW_HEADER, shadows)}"


def _after_a_shadow(job: tuple[str, tuple[float, Shadow, Synthetic], int]) -> list[str]:
    """An identical version, on default settings but for the shadow's."""
    name, (rate, shadow, pairs), runs = job
    outlook = Outlook(Canary(), rate / 60, baseline_of(pairs.workload))
    planned = passage(outlook, shadow)
    assert planned.seconds
    assert planned.shadow_seconds
    horizon = timedelta(seconds=_PATIENCE * planned.seconds)
    in_shadow, in_all = [], []
    for seed in range(runs):
        for_tasks, for_times = np.random.default_rng(seed).spawn(2)
        ending = simulate_shadow(pairs.draw(Change(), for_tasks), shadow, rate, for_times, None)
        stream = Stream(pairs.workload, Change(), rate, seed)
        outcome = simulate(stream, Canary(), ending.verdict.cleared, horizon=horizon)
        is_promoted = ending.goes_on and outcome.decision == "Promote"
        seconds = 3600 * ending.hours + 60 * outcome.minutes if is_promoted else math.inf
        in_shadow.append(3600 * ending.hours / planned.shadow_seconds)
        in_all.append(seconds / planned.seconds)
    return [name, str(runs), _figure(in_shadow, 0.5), _figure(in_all, 0.5)]


def _ratio_table(results: Sequence[Ratios]) -> str:
    good = [r for r in results if r.trial.version == GOOD]
    bad = [r for r in results if r.trial.version != GOOD]
    rows: dict[str, list[Ratios]] = {}
    for label, group in (("Identical", good), ("Regressions", bad)):
        rows |= {f"{label}, {n:g} a minute": [r for r in group if r.trial.rate == n] for n in RATES}
        rows |= {f"{label}, {w}": [r for r in group if r.trial.workload == w] for w in WORKLOADS}
    rows |= {v.capitalize(): [r for r in bad if r.trial.version == v] for v in REGRESSIONS}
    points = (f"Status at {point:.0%}" for point in POINTS)
    header = ["Actual over forecast", "Runs", "Plan, typical", "Plan, slow", *points]
    return table(header, ([name, *_cells(of)] for name, of in rows.items()))


def _cells(results: Sequence[Ratios]) -> list[str]:
    # Up to 1 in 20 regressions on a guard is promoted, so only a good version has a slow case.
    slow = [r.slow for r in results if r.trial.version == GOOD]
    return [
        str(len(results)),
        _figure([r.typical for r in results], 0.5),
        _figure(slow, SLOW),
        *(_figure([r.status[p] for r in results if p in r.status], 0.5) for p in POINTS),
    ]


def _figure(ratios: list[float], quantile: float) -> str:
    if len(ratios) < _FEWEST:
        return ""
    value = sorted(ratios)[round(quantile * (len(ratios) - 1))]
    return f"{value:.2f}" + ("" if 1 / TARGET <= value <= TARGET else " (missed)")


if __name__ == "__main__":
    print(report(*map(int, sys.argv[1:])))
