"""One whole shadow, judged by the shipped analyzers on the spec's schedule."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np

from benchmarks.verdicts.shadow_pairs import Answers
from rollout_analyzers.shadow import Pairing, judge, timed_pairs
from rollout_api.metrics import MetricLimits
from rollout_api.shadow import Shadow
from rollout_api.shadow_verdict import ShadowVerdict
from rollout_operator.schedule import next_time

_UNTIMED_MS = 30_000


@dataclass(frozen=True)
class Ending:
    verdict: ShadowVerdict
    hours: float

    @property
    def goes_on(self) -> bool:
        return self.verdict.decision == "Pass"


def simulate_shadow(
    tasks: Iterator[Answers],
    shadow: Shadow,
    rate: float,
    chance: np.random.Generator,
    pod_concurrency: int | None = None,
) -> Ending:
    """`rate` is in tasks a minute. The order of the steps is the planner's."""
    slots = min(shadow.concurrency, shadow.replicas * (pod_concurrency or shadow.concurrency))
    start = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=chance.random())
    pairing, limits, now = Pairing(shadow), MetricLimits(), start
    worked = enumerate(_worked(tasks, shadow, rate, slots, chance))
    position, (ready, answers) = next(worked)
    while True:
        now = min(next_time(shadow.schedule, now), start + shadow.max_duration)
        ran, seconds = now - start, (now - start).total_seconds()
        while ready <= seconds:
            is_replayed = position < shadow.replay
            pairing.add(str(position), *answers, replayed=is_replayed, position=position)
            position, (ready, answers) = next(worked)
        tally = pairing.tally()
        verdict = judge(tally, shadow, limits)
        is_early = verdict.reason == "Slower" and timed_pairs(tally) < shadow.min_pairs
        if is_early and not shadow.has_control:
            verdict = verdict.model_copy(update={"decision": "Open"})
        gains = position < shadow.replay and shadow.has_control and not verdict.clears_all
        has_enough = verdict.pairs >= shadow.min_pairs and ran >= shadow.min_duration and not gains
        if (
            verdict.decision in ("Rollback", "Unlike")
            or (verdict.decision != "Open" and has_enough)
            or ran >= shadow.max_duration
        ):
            return Ending(verdict, seconds / 3600)


def _worked(
    tasks: Iterator[Answers], shadow: Shadow, rate: float, slots: int, chance: np.random.Generator
) -> Iterator[tuple[float, Answers]]:
    """Each task, after the second by which all have answered it. Each track takes them in order."""
    tracks = [[0.0] * slots for _ in range(1 + shadow.has_control)]
    arrives = 0.0
    for position, answers in zip(count(), tasks):
        production, *isolated = ((side.duration_ms or _UNTIMED_MS) / 1000 for side in answers)
        ready = 0.0
        if position >= shadow.replay:
            arrives += chance.exponential(60 / rate)
            ready = arrives + production
        for free_at, seconds in zip(tracks, isolated, strict=False):
            finishes = max(free_at[0], arrives) + seconds
            heapq.heapreplace(free_at, finishes)
            ready = max(ready, finishes)
        yield ready, answers
