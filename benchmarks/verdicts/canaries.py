"""One whole canary, judged by the shipped analyzers at the operator's pace.

    simulate(Stream(Workload(), Change(errors=2), rate=50, seed=1), Canary())

The planner itself is too slow to run a million times, so its order of steps is repeated here, and
a test holds the two together.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np

from benchmarks.verdicts.fleets import Fleet, Reading
from benchmarks.verdicts.streams import Stream
from rollout_analyzers import ramp, sequential, staging, threshold
from rollout_analyzers.findings import all_passed, any_failed, enforced, task_counts
from rollout_analyzers.forecasts.schedule import Position
from rollout_api.candidate import Counts, Evidence
from rollout_api.evidence import Stage, pooled
from rollout_api.metrics import Metric
from rollout_api.shadow_verdict import ClearedGuard
from rollout_api.spec import Canary
from rollout_operator.planning.coverage import MIN_COVERAGE, coverage, is_covered
from rollout_operator.planning.judging import THRESHOLD_EXTENSION
from rollout_operator.planning.outright import fails_outright

Decision = Literal["Promote", "Rollback", "Open"]

# Each look waits for this much more of the canary's results, and for at least one.
THINNING = 0.03


@dataclass(frozen=True)
class Outcome:
    decision: Decision
    tasks: int
    """That the canary had reported, those of the warm-ups included."""
    minutes: float
    counted: int = 0
    """Those of `tasks` that were evidence."""
    unproven: bool = False
    """`onInconclusive` decided."""
    metric: str | None = None
    """The first that failed, or that was still open."""


@dataclass(frozen=True)
class _Opinion:
    """What the planner uses of a Verdict."""

    decision: Decision = "Open"
    tasks: int = 0
    may_raise_weight: bool = True
    harm_suspected: bool = False
    failed: str | None = None
    open: str | None = None


def simulate(
    stream: Stream,
    canary: Canary,
    cleared: Sequence[ClearedGuard] = (),
    *,
    horizon: timedelta | None = None,
    every_task: bool = True,
    watch: Callable[[Sequence[Stage], Position], None] = lambda *_: None,
) -> Outcome:
    """Until a verdict or the horizon, which is `maxDuration` unless given.

    Without `every_task`, and under Prometheus, looks fall on multiples of `analysis.interval`.
    `watch` is shown every look that decides nothing.
    """
    end = (horizon or canary.max_duration).total_seconds()
    run = _Run(stream, canary, cleared, every_task and not stream.workload.scrapes)
    return run.until(end, watch)


class _Run:
    def __init__(
        self, stream: Stream, canary: Canary, cleared: Sequence[ClearedGuard], every_task: bool
    ) -> None:
        self.workload, self.canary, self.cleared = stream.workload, canary, cleared
        self.every_task = every_task
        self.interval = canary.analysis.interval.total_seconds()
        self.is_threshold = canary.analysis.method == "Threshold"
        self.scrape_lag = self.workload.scrapes.seconds if self.workload.scrapes else 0
        self.fleet = Fleet(stream, canary.weights[0])
        self.stages: tuple[Stage, ...] = ()
        self.routed = Counts()
        self.tasks = 0
        self.soak = canary.min_duration.total_seconds()
        self.deadline = canary.max_duration.total_seconds()
        self.uneven_since: float | None = None
        self.opinion = _Opinion()
        self._begin_step(0)

    def until(self, end: float, watch: Callable[[Sequence[Stage], Position], None]) -> Outcome:
        while self.fleet.now < end:
            self._look(self._next_look(end))
            if outcome := self._decide():
                return outcome
            new_tasks = self.opinion.tasks - self.step_began_tasks
            watch(self.stages, Position(self.fleet.now, self.step, self.step_began, new_tasks))
        return self._outcome("Open")

    # Measuring

    def _begin_step(self, step: int) -> None:
        self.step, self.step_began, self.step_began_tasks = step, self.fleet.now, self.opinion.tasks
        self.fleet.set_weight(self.canary.weights[step])
        self.counting, self.warm_up, self.warm_up_routed = False, Stage(), Counts()
        self.inherited = self.fleet.in_hand()
        self.idle_at = math.inf if self.inherited else self.fleet.now

    def _next_look(self, end: float) -> float:
        now = self.fleet.now
        step_ends = self.step_began + self.canary.step_duration.total_seconds()
        moments = [step_ends, self.soak, self.deadline, sequential.WAIVER_AFTER.total_seconds()]
        if not self.counting:
            moments.append((now // self.interval + 1) * self.interval)
        when = min([end, *(moment for moment in moments if moment > now)])
        is_soaking = self.is_threshold and now < self.soak and not self._may_step_up_in_time()
        if not is_soaking and (self.counting or not self.stages):
            when = self.fleet.when_canary_shows(math.ceil(THINNING * self.tasks) or 1, when)
        return when if self.every_task else math.ceil(when / self.interval) * self.interval

    def _look(self, end: float) -> None:
        is_warm = self.counting or self._is_warm()
        reading = self.fleet.read_until(end)
        is_broken_down = is_warm and not self.is_threshold
        stage = self._stage(reading) if is_broken_down else reading.results.totals()
        routed = reading.routed
        self.tasks += stage.canary.tasks
        if is_warm:
            self._count(stage, routed)
        else:
            self.warm_up = pooled([self.warm_up, stage])
            self.warm_up_routed = self.warm_up_routed.plus(routed.stable, routed.canary)
            if not self.fleet.in_hand():
                self.idle_at = min(self.idle_at, end)
            analysis = self.canary.analysis
            if not self.stages and fails_outright(analysis, self.warm_up, self.warm_up_routed):
                self._count(self.warm_up, self.warm_up_routed)
        if self.counting:
            self.opinion = self._by_threshold() if self.is_threshold else self._by_evidence()

    def _stage(self, reading: Reading) -> Stage:
        seconds, is_scraped = reading.results.shows, self.workload.scrapes is not None
        if is_scraped:
            seconds = np.ceil(seconds / self.interval) * self.interval
        by_time = self.stages[-1].by_time if self.stages else None
        level = by_time.level if by_time else 0
        stage = reading.results.stage(seconds, level, labelled=not is_scraped)
        return stage + reading.keys if reading.keys else stage

    def _is_warm(self) -> bool:
        finished_until = self.fleet.now - self.scrape_lag
        if self.idle_at <= finished_until:
            return True
        seconds = self.workload.timeout_seconds
        if self.warm_up.stable.tasks >= self.inherited:
            durations = pooled((*self.stages, self.warm_up)).stable.of(Metric.TASK_DURATION)
            seconds = min(seconds, ramp.slow_task_seconds(durations))
        return finished_until - self.step_began > seconds

    def _count(self, stage: Stage, routed: Counts) -> None:
        earlier = self.stages[:-1] if self.counting else self.stages
        self.stages = staging.compacted(
            [*earlier, self.stages[-1] + stage if self.counting else stage]
        )
        self.counting, self.routed = True, self.routed.plus(routed.stable, routed.canary)
        if self.scrape_lag:
            shares = coverage(self._evidence())
            is_uneven = min(shares) < MIN_COVERAGE * max(shares)
            self.uneven_since = (self.uneven_since or self.fleet.now) if is_uneven else None

    def _evidence(self) -> Evidence:
        return Evidence(stages=self.stages, routed=self.routed)

    # Judging

    def _by_evidence(self) -> _Opinion:
        analysis, served = self.canary.analysis, timedelta(seconds=self.fleet.now)
        findings = sequential.examine(
            self.stages, analysis.metrics, served, self.cleared, burst=analysis.burst
        )
        harm = sequential.worst_harm(findings)
        first = {f.state: f.comparison.metric for f in reversed(enforced(findings))}
        return _Opinion(
            "Rollback" if any_failed(findings) else "Promote" if all_passed(findings) else "Open",
            tasks=task_counts(findings)[0],
            may_raise_weight=harm < sequential.HARM_HINTED,
            harm_suspected=harm >= sequential.HARM_SUSPECTED,
            failed=first.get("Failed"),
            open=first.get("Open"),
        )

    def _by_threshold(self) -> _Opinion:
        verdict = threshold.judge(self.stages, self.canary.analysis.metrics)
        return _Opinion(
            verdict.decision,
            tasks=verdict.canary_tasks,
            may_raise_weight=verdict.may_raise_weight,
            harm_suspected=verdict.harm_suspected,
            failed=next((c.metric for c in verdict.checks if c.state == "Failed"), None),
        )

    def _decide(self) -> Outcome | None:
        opinion, now = self.opinion, self.fleet.now
        if opinion.decision == "Promote" and not self.is_threshold:
            durations = pooled(self.stages).canary.of(Metric.TASK_DURATION)
            settling = ramp.settling_seconds(durations, self.workload.timeout_seconds)
            least = self.canary.min_duration.total_seconds()
            self.soak = max(least, min(self.step_began + settling, self.deadline))
        has_tasks = opinion.tasks >= self.canary.min_tasks
        is_due = has_tasks and now >= self.soak
        if opinion.decision == "Rollback" and self._is_condemned(is_due):
            return self._outcome("Rollback")
        if opinion.decision == "Promote" and is_due and is_covered(self._evidence()):
            return self._outcome("Promote")
        if now >= self.deadline:
            return self._inconclusive(has_tasks)
        if self.is_threshold and is_due and opinion.decision == "Open" and opinion.failed:
            self.soak = min(now + THRESHOLD_EXTENSION.total_seconds(), self.deadline)
        if (
            self._may_step_up_in_time()
            and opinion.tasks - self.step_began_tasks
            >= ramp.tasks_to_step_up(self.step, is_vouched_for=bool(self.cleared))
            and (opinion.decision == "Open" or self.is_threshold or not has_tasks)
            and opinion.may_raise_weight
            and is_covered(self._evidence())
        ):
            self._begin_step(self.step + 1)
        return None

    def _is_condemned(self, is_due: bool) -> bool:
        patience = self.workload.timeout_seconds + self.scrape_lag
        if self.uneven_since and self.fleet.now - self.uneven_since <= patience:
            return fails_outright(self.canary.analysis, pooled(self.stages), self.routed)
        return is_due or not self.is_threshold

    def _may_step_up_in_time(self) -> bool:
        has_served = self.fleet.now >= self.step_began + self.canary.step_duration.total_seconds()
        return has_served and self.step + 1 < len(self.canary.weights)

    def _inconclusive(self, has_tasks: bool) -> Outcome | None:
        policy = self.canary.on_inconclusive
        if policy == "Rollback" or (policy == "PromoteIfNoHarm" and self.opinion.harm_suspected):
            return self._outcome("Rollback", unproven=True)
        if policy == "PromoteIfNoHarm" and has_tasks and is_covered(self._evidence()):
            return self._outcome("Promote", unproven=True)
        if self.step:
            self._begin_step(0)
        return None

    def _outcome(self, decision: Decision, *, unproven: bool = False) -> Outcome:
        counted = sum(stage.canary.tasks for stage in self.stages)
        metric = self.opinion.failed or self.opinion.open
        return Outcome(decision, self.tasks, self.fleet.now / 60, counted, unproven, metric)
