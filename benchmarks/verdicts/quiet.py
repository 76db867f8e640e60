"""A fleet of 150 tasks a day: a shadow with a replay of 3,000, and then the canary."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from benchmarks.reporting import table
from benchmarks.verdicts.canaries import simulate
from benchmarks.verdicts.changes import IDENTICAL, REGRESSIONS
from benchmarks.verdicts.figures import amount, share_text
from benchmarks.verdicts.shadow import Mapper
from benchmarks.verdicts.shadow_pairs import Synthetic
from benchmarks.verdicts.shadow_runs import simulate_shadow
from benchmarks.verdicts.streams import Stream
from benchmarks.verdicts.workloads import Change, Workload
from rollout_api.shadow import Shadow
from rollout_api.spec import Canary

_RATE = 150 / (24 * 60)
_SHADOW = Shadow(replay=3000)
# For the shadow's pods to start, and again for the canary's.
_STARTING_HOURS = 2 / 60
_GOOD_RUNS, _BAD_RUNS = 100, 40


@dataclass(frozen=True)
class QuietFleet:
    name: str
    pairs: Synthetic
    pod_concurrency: int | None = None
    """How many tasks a pod takes at once, if that is fewer than `shadow.concurrency`."""
    tries_regressions: bool = True


_SHORT, _LONG = Workload(), Workload(seconds=300, timeout_seconds=1800)
FLEETS = (
    QuietFleet("30 s tasks, independent runs", Synthetic(0, workload=_SHORT)),
    QuietFleet("30 s tasks, the input decides 80%", Synthetic(0.8, workload=_SHORT)),
    QuietFleet("five-minute tasks, independent runs", Synthetic(0, workload=_LONG)),
    QuietFleet("five-minute tasks, the input decides 80%", Synthetic(0.8, workload=_LONG)),
    QuietFleet("30 s tasks, independent, one at a time", Synthetic(0), 1, tries_regressions=False),
)
_HEADER = (
    "Fleet",
    "Identical: promoted within 24 h (at least 85%)",
    "every guard carried over",
    "median hours of shadow",
    "and of canary",
    "Regression promoted: the worst of the seven (at most 5%)",
    "Identical, under `Threshold`: promoted within 24 h",
)
_LEGEND = (
    f"Default settings but for `replay`. A pod takes `shadow.concurrency` ({_SHADOW.concurrency}) "
    "tasks at once unless the row says otherwise. A regression has until the canary's "
    "`maxDuration`. Shares are followed by their 95% interval and the runs."
)


@dataclass(frozen=True)
class Release:
    is_promoted: bool
    carries_all: bool
    shadow_hours: float
    canary_hours: float | None = None

    @property
    def is_promoted_in_a_day(self) -> bool:
        hours = self.shadow_hours + (self.canary_hours or 0) + 2 * _STARTING_HOURS
        return self.is_promoted and hours <= 24


def release(fleet: QuietFleet, change: Change, shadow: Shadow, seed: Sequence[int]) -> Release:
    for_tasks, for_times, for_canary = np.random.default_rng(seed).spawn(3)
    tasks = fleet.pairs.draw(change, for_tasks)
    ending = simulate_shadow(tasks, shadow, _RATE, for_times, fleet.pod_concurrency)
    if not ending.goes_on:
        return Release(False, False, ending.hours)
    stream = Stream(fleet.pairs.workload, change, _RATE, int(for_canary.integers(2**62)))
    canary = Canary.model_validate({"analysis": {"method": shadow.method}})
    outcome = simulate(stream, canary, ending.verdict.cleared)
    is_promoted = outcome.decision == "Promote"
    return Release(is_promoted, ending.verdict.clears_all, ending.hours, outcome.minutes / 60)


def report(runs: int | None = None, seed: int = 0, mapper: Mapper = map) -> str:
    rows = mapper(_measure, [(fleet, runs, seed) for fleet in FLEETS])
    return f"{table(_HEADER, rows)}\n\n{_LEGEND}"


def _measure(job: tuple[QuietFleet, int | None, int]) -> list[str]:
    fleet, runs, seed = job

    def tried(name: str, change: Change, usual: int, shadow: Shadow = _SHADOW) -> list[Release]:
        own = crc32(f"{fleet.name} {name}".encode())
        return [release(fleet, change, shadow, (seed, own, n)) for n in range(runs or usual)]

    good = tried("identical", IDENTICAL, _GOOD_RUNS)
    fixed = tried("identical", IDENTICAL, _BAD_RUNS, Shadow(replay=3000, method="Threshold"))
    worst = ""
    if fleet.tries_regressions:
        promoted = {
            name: [own.is_promoted for own in tried(name, change, _BAD_RUNS)]
            for name, change in REGRESSIONS.items()
        }
        name = max(promoted, key=lambda name: sum(promoted[name]))
        worst = share_text(promoted[name], most=0.05) + f" {name}" * any(promoted[name])
    canary_hours = [own.canary_hours for own in good if own.canary_hours is not None]
    return [
        fleet.name,
        share_text((own.is_promoted_in_a_day for own in good), least=0.85),
        share_text(own.carries_all for own in good),
        amount(statistics.median(own.shadow_hours for own in good)),
        amount(statistics.median(canary_hours)) if canary_hours else "",
        worst,
        share_text(own.is_promoted_in_a_day for own in fixed),
    ]
