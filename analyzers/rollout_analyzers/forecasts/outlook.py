"""When a canary's verdict will come, from its start or from any later point."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property

from rollout_analyzers import sequential, threshold
from rollout_analyzers.findings import Finding
from rollout_analyzers.forecasts import odds
from rollout_analyzers.forecasts.baseline import Baseline
from rollout_analyzers.forecasts.projection import Luck, Tracks, project
from rollout_analyzers.forecasts.schedule import (
    Position,
    Schedule,
    schedule,
    settling_seconds,
    warm_up_seconds,
)
from rollout_api.evidence import Stage
from rollout_api.metrics import Definition
from rollout_api.shadow_verdict import ClearedGuard
from rollout_api.spec import Canary

TYPICAL = 0.5
SLOW = 0.9
HORIZON_TASKS = 2_000_000


@dataclass(frozen=True)
class Arrival:
    """Infinite where no verdict is in sight."""

    seconds: float
    """The time served by then, with the spec's minimums."""
    canary_tasks: float
    """How many more the evidence alone needs."""


@dataclass(frozen=True)
class Outlook:
    canary: Canary
    rate: float
    """Tasks a second."""
    baseline: Baseline
    timeout: float = math.inf
    ratios: Mapping[str, float] = field(default_factory=dict)
    """The canary over stable, where it is not 1."""
    clustering: Mapping[str, float] = field(default_factory=dict)
    past: Sequence[Stage] = ()
    at: Position = field(default_factory=Position)
    cleared: Sequence[ClearedGuard] = ()
    may_be_cleared: Mapping[str, float] = field(default_factory=dict)
    """By metric: the chance that a shadow which has yet to run rules out its guard."""
    concurrent: bool = True

    @cached_property
    def deciding(self) -> list[Definition]:
        definitions = self.canary.analysis.metrics.definitions()
        return [d for d in definitions if not d.limits.advisory and d.name in self.baseline]

    @cached_property
    def harmed(self) -> list[str]:
        """The metrics that are past their tolerance, so that the verdict will be a rollback."""

        def is_past(definition: Definition) -> bool:
            value, limits = self.ratios.get(definition.name, 1), definition.limits
            value *= self.baseline[definition.name].mean if definition.shape == "Share" else 1
            return value < limits.tolerance if limits.is_floor else value > limits.tolerance

        return [definition.name for definition in self.deciding if is_past(definition)]

    @cached_property
    def schedule(self) -> Schedule:
        def may_rise(so_far: Schedule, seconds: float) -> bool:
            if not self.harmed:
                return True
            return (
                sequential.worst_harm(self._examine(so_far, seconds, {})) < sequential.HARM_HINTED
            )

        warm_up = warm_up_seconds(self.baseline, self.rate, self.timeout)
        is_vouched_for = bool(self.cleared or self.may_be_cleared)
        return schedule(
            self.canary, self.rate, warm_up, self.at, may_rise, is_vouched_for=is_vouched_for
        )

    @property
    def earliest_promotion(self) -> float:
        """When `minDuration` and `minTasks` are met, which is also when `Threshold` judges."""
        owed = self.canary.min_tasks - sum(stage.canary.tasks for stage in self.past)
        enough = self.schedule.time_of(owed) if owed > 0 else self.at.seconds
        return max(enough, self.canary.min_duration.total_seconds())

    def without_deadline(self) -> "Outlook":
        """As if `maxDuration` were long enough, so that the weight never falls back."""
        return replace(self, canary=self.canary.model_copy(update={"on_inconclusive": "Rollback"}))

    def verdict(self, confidence: float = TYPICAL) -> Arrival:
        """The point by which this share of such canaries is decided."""
        if self.canary.analysis.method == "Threshold":
            due = self.earliest_promotion
            return Arrival(due, self.schedule.canary_tasks(due))

        def suffices(tasks: float) -> bool:
            return self.is_decided_by(self.schedule.time_of(tasks), confidence)

        in_time = self.schedule.canary_tasks(self.canary.max_duration.total_seconds())
        tasks = odds.least(suffices, 1, max(HORIZON_TASKS, in_time)) if self.deciding else math.inf
        seconds = self.schedule.time_of(tasks)
        if self.harmed:
            return Arrival(seconds, tasks)
        return Arrival(max(self._settled(seconds), self.earliest_promotion), tasks)

    def _settled(self, passed_at: float) -> float:
        """The weight stays where it is once the evidence is in, and the slow tasks are awaited."""
        since = (self.schedule.until(passed_at) or self.schedule.spans[:1])[-1].since
        settled = since + settling_seconds(self.baseline, self.timeout)
        return max(passed_at, min(settled, self.canary.max_duration.total_seconds()))

    def is_decided_by(self, seconds: float, confidence: float) -> bool:
        if self.harmed:

            def unfailed(luck: Luck) -> set[str]:
                findings = self._examine(self.schedule, seconds, luck)
                return {f.comparison.metric for f in findings if f.state != "Failed"}

            return not odds.all_hold(unfailed, self.harmed, 1 - confidence, -odds.LOOKING_OFTEN, {})
        metrics = [definition.name for definition in self.deciding]
        passing = self._passing(seconds)
        return odds.all_hold(passing, metrics, confidence, odds.LOOKING_OFTEN, self.may_be_cleared)

    def chances_to_pass(self, seconds: float) -> dict[str, float]:
        """Each deciding metric's, at one look at that time, by the spec's method."""
        return odds.chances(self._passing(seconds), [d.name for d in self.deciding])

    def _passing(self, seconds: float) -> odds.Holding:
        analysis, fine = self.canary.analysis, ("Passed", "NotReported")

        def passing(luck: Luck) -> set[str]:
            if analysis.method == "Threshold":
                verdict = threshold.judge(
                    self._stages(self.schedule, seconds, luck), analysis.metrics
                )
                return {check.metric for check in verdict.checks if check.state in fine}
            findings = self._examine(self.schedule, seconds, luck)
            return {f.comparison.metric for f in findings if f.state in fine}

        return passing

    def _examine(self, planned: Schedule, seconds: float, luck: Luck) -> list[Finding]:
        analysis, served = self.canary.analysis, timedelta(seconds=min(seconds, 1e12))
        stages = self._stages(planned, seconds, luck)
        return sequential.examine(
            stages, analysis.metrics, served, self.cleared, self.concurrent, analysis.burst
        )

    def _stages(self, planned: Schedule, seconds: float, luck: Luck) -> list[Stage]:
        analysis = self.canary.analysis
        tracks = Tracks(analysis.metrics.definitions(), self.baseline, self.ratios, self.clustering)
        burst = analysis.burst.total_seconds()
        return [*self.past, *project(tracks, planned.until(seconds), luck, burst)]
