"""Trying each rule on each scenario's streams, on several cores."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from zlib import crc32

from benchmarks.verdicts import peers
from benchmarks.verdicts.canaries import Outcome, simulate
from benchmarks.verdicts.scenarios import Scenario
from benchmarks.verdicts.streams import Stream
from rollout_api.spec import Analysis, Canary

HORIZON_TASKS = 40_000
LEAST_HORIZON = timedelta(hours=6)

_RUNS_AT_A_GO = 10


def brisk(rate: float) -> Canary:
    """The ramp in steps of ten minutes, half an hour's soak, and time enough for a verdict."""
    return Canary(
        step_duration=timedelta(minutes=10),
        min_duration=timedelta(minutes=30),
        max_duration=max(LEAST_HORIZON, timedelta(minutes=HORIZON_TASKS // rate)),
    )


def steady(rate: float) -> Canary:
    """Without the ramp, and with time for as many canary tasks as the ramp has."""
    ramped = brisk(rate)
    return ramped.model_copy(update={"weights": (10,), "max_duration": 5 * ramped.max_duration})


_PACES: dict[str, Callable[[float], Canary]] = {
    "brisk": brisk,
    "steady": steady,
    "default": lambda _: Canary(),
}


def _sequential(scenario: Scenario, stream: Stream) -> Outcome:
    canary = _PACES[scenario.pace](stream.rate)
    return simulate(stream, canary, every_task=scenario.every_task)


def _threshold(_: Scenario, stream: Stream) -> Outcome:
    canary = Canary(weights=(peers.WEIGHT,), analysis=Analysis(method="Threshold"))
    return simulate(stream, canary, horizon=brisk(stream.rate).max_duration)


OURS = "sequential"
RULES: dict[str, Callable[[Scenario, Stream], Outcome]] = {
    OURS: _sequential,
    "threshold": _threshold,
    "window": lambda _, stream: peers.window_check(stream),
    "mann-whitney": lambda _, stream: peers.mann_whitney(stream),
}
TITLES = {
    OURS: "Sequential",
    "threshold": "Threshold",
    "window": "Flagger or Argo style",
    "mann-whitney": "Kayenta style",
}


@dataclass(frozen=True)
class Trials:
    scenarios: Sequence[Scenario]
    rules: Sequence[str]
    outcomes: dict[tuple[str, float, str], list[Outcome]]
    """By the scenario's name, the rate and the rule."""

    @property
    def rates(self) -> list[float]:
        return sorted({rate for _, rate, _ in self.outcomes})

    def named(self, fleet: str, *versions: str) -> list[Scenario]:
        return [s for s in self.scenarios if s.fleet == fleet and s.version in versions]

    def of(
        self, scenarios: Sequence[Scenario], rate: float | None = None, rule: str = OURS
    ) -> list[Outcome]:
        """Without a rate, at all of them."""
        keys = ((s.name, own, rule) for s in scenarios for own in ([rate] if rate else s.rates))
        return [outcome for key in keys for outcome in self.outcomes.get(key, ())]


@dataclass(frozen=True)
class _Job:
    scenario: Scenario
    rate: float
    runs: range
    rules: Sequence[str]
    seed: int


def run(scenarios: Sequence[Scenario], rules: Sequence[str], seed: int, jobs: int = 1) -> Trials:
    """A run depends on its seed, scenario, rate and number, and on nothing else that is run."""
    work = [
        _Job(scenario, rate, range(scenario.runs)[first : first + _RUNS_AT_A_GO], rules, seed)
        for scenario in scenarios
        for rate in scenario.rates
        for first in range(0, scenario.runs, _RUNS_AT_A_GO)
    ]
    outcomes = defaultdict(list)
    for job, done in zip(work, _in_order(work, jobs), strict=True):
        for rule, outcome in done:
            outcomes[job.scenario.name, job.rate, rule].append(outcome)
    return Trials(scenarios, rules, dict(outcomes))


def _in_order(work: list[_Job], jobs: int) -> Iterator[list[tuple[str, Outcome]]]:
    if jobs == 1:
        yield from map(_do, work)
        return
    with ProcessPoolExecutor(jobs) as pool:
        yield from pool.map(_do, work)


def _do(job: _Job) -> list[tuple[str, Outcome]]:
    scenario, done = job.scenario, []
    for number in job.runs:
        seed = job.seed, crc32(f"{scenario.name} {job.rate:g}".encode()), number
        stream = Stream(scenario.workload, scenario.change, job.rate, seed)
        done += [(rule, RULES[rule](scenario, stream)) for rule in job.rules]
    return done
