"""What a shadow with a control will settle before the canary starts.

The two runs are taken as independent samples. Where the task decides the outcome, pairs do better.
"""

import math
from dataclasses import dataclass, replace

from rollout_analyzers import sequential
from rollout_analyzers.forecasts.outlook import TYPICAL, Outlook
from rollout_analyzers.forecasts.schedule import Position
from rollout_api.metrics import Metric
from rollout_api.shadow import Shadow
from rollout_api.spec import Canary

# A shadow does not pass until it has ruled these out. The other guards can be left to the canary.
_REQUIRED = (Metric.COMPLETION_RATE, Metric.TASK_DURATION, Metric.TOKEN_USAGE)
_SLOWLY = 1 / 3600


@dataclass(frozen=True)
class Shadowed:
    shadow: Shadow
    outlook: Outlook
    """Of the canary alone."""
    history: float = math.inf
    """The most tasks that there can be to replay."""

    def pairs(self, confidence: float = TYPICAL) -> float:
        """That a good version runs for. A replay ends early once every guard is ruled out."""
        if not self.shadow.has_control:
            return self.shadow.min_pairs
        replayed = min(self._replay, self.pairs_to_decide(confidence)) if self._replay else 0
        return max(self._fewest(confidence), replayed)

    def pairs_to_decide(self, confidence: float = TYPICAL) -> float:
        """To rule out every guard or, for a regression, to show it."""
        return self._arms.verdict(confidence).canary_tasks

    def is_decided_by(self, pairs: float, confidence: float) -> bool:
        arms = self._arms
        return math.isfinite(pairs) and arms.is_decided_by(arms.schedule.time_of(pairs), confidence)

    def most_pairs(self) -> float:
        return max(self._fewest(TYPICAL), self._replay)

    def seconds(self, pairs: float) -> float:
        """Until that many pairs have been run: the replay's at once, the rest as they come."""
        duration = self.outlook.baseline.get(Metric.TASK_DURATION)
        working = pairs * duration.mean / self.shadow.concurrency if duration else 0
        waiting = (pairs - self._replay) / (self.outlook.rate * self.shadow.sample_rate)
        return max(working, waiting)

    def seconds_to_pass(self) -> float:
        """Without the rest of a replay, which `maxDuration` only cuts short."""
        return self.seconds(self._fewest(TYPICAL))

    def tokens(self, pairs: float) -> float | None:
        each = self.outlook.baseline.get(Metric.TOKEN_USAGE)
        runs = 2 if self.shadow.has_control else 1
        return runs * pairs * each.mean * each.reported if each else None

    def canary(self) -> Outlook:
        """With the chance that each guard has been ruled out for it."""
        if not self.shadow.has_control or self.outlook.canary.analysis.method != "Sequential":
            return self.outlook
        if math.isinf(pairs := self.most_pairs()):
            return self.outlook
        arms = self._arms
        return replace(
            self.outlook, may_be_cleared=arms.chances_to_pass(arms.schedule.time_of(pairs))
        )

    @property
    def _replay(self) -> float:
        each = self.tokens(1)
        paid_for = self.shadow.max_tokens / each if self.shadow.max_tokens and each else math.inf
        return min(self.shadow.replay, self.history, paid_for)

    def _fewest(self, confidence: float) -> float:
        if not self.shadow.has_control:
            return self.shadow.min_pairs
        required = {m: measure for m, measure in self.outlook.baseline.items() if m in _REQUIRED}
        arms = replace(self._arms, baseline=required, ratios={})
        needed = arms.verdict(confidence).canary_tasks if arms.deciding else 0
        return max(self.shadow.min_pairs, needed)

    @property
    def _arms(self) -> Outlook:
        """The control and the shadow as a canary at half, with no clock to wait for."""
        analysis = self.outlook.canary.analysis.model_copy(update={"method": "Sequential"})
        return Outlook(
            Canary(weights=(50,), analysis=analysis),
            _SLOWLY,
            self.outlook.baseline,
            ratios=self.outlook.ratios,
            at=Position(sequential.WAIVER_AFTER.total_seconds()),
        )
