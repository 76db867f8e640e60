"""One metric on both tracks: what was observed, and how the canary compares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rollout_analyzers.omissions import omitted_by_canary
from rollout_analyzers.violations.breaches import Breaches
from rollout_api.evidence import Stage, Sums
from rollout_api.metrics import Definition

# A canary that is exactly on a limit is within it, whichever way the floats round.
_ROUNDING = 1e-9


class Pair(NamedTuple):
    canary: Sums
    stable: Sums


@dataclass(frozen=True)
class Estimate:
    definition: Definition
    canary: Sums
    stable: Sums
    canary_tasks: int
    stable_tasks: int
    pairs: tuple[Pair, ...]
    """The stages in which both tracks have observations.

    Tracks are compared only within a stage. Pooled across weights, a drift that hits both alike
    would look like the canary's fault.
    """
    omitted: str | None = None
    """What the canary leaves out, though it reports some of the metric."""
    dispersion: float = 0
    """Of a mean: the squared coefficient of variation, on the track that varies more."""
    clustering: float = 1
    """How many tasks count as one, as evidence of harm."""
    cautious_clustering: float = 1
    """The same, as evidence of safety."""
    breaches: Breaches | None = None
    """Only for `ruleViolations`."""

    @classmethod
    def of(cls, definition: Definition, stages: Sequence[Stage]) -> "Estimate":
        metric = definition.name
        pairs = [Pair(stage.canary.of(metric), stage.stable.of(metric)) for stage in stages]
        canary, stable = _total([p.canary for p in pairs]), _total([p.stable for p in pairs])
        breaches = Breaches.of(definition.rulebook.names, stages) if definition.rulebook else None
        return cls(
            definition,
            canary=canary,
            stable=stable,
            canary_tasks=sum(stage.canary.tasks for stage in stages),
            stable_tasks=sum(stage.stable.tasks for stage in stages),
            pairs=tuple(pair for pair in pairs if pair.canary.count and pair.stable.count),
            omitted=breaches.blind_spot if breaches else omitted_by_canary(definition, stages),
            breaches=breaches,
            dispersion=max(spread(canary), spread(stable)),
        )

    @property
    def metric(self) -> str:
        return self.definition.name

    @property
    def is_rate(self) -> bool:
        return self.definition.shape == "Rate"

    @property
    def is_absolute(self) -> bool:
        return self.definition.shape == "Share"

    @property
    def absence(self) -> Literal["NotReported", "MissingOnCanary"] | None:
        """Why the metric cannot be judged. A track with no tasks yet has left nothing out."""
        if self.breaches:  # Somebody wrote these rules, so they are never skipped.
            return "MissingOnCanary" if self.omitted else None
        if not self.canary.count and not self.stable.count:
            return "NotReported" if self.canary_tasks or self.stable_tasks else None
        if self.stable_tasks and not self.stable.count and not self.is_absolute:
            return "NotReported"
        if self.omitted or (self.canary_tasks and not self.canary.count):
            return "MissingOnCanary"
        return None

    @property
    def has_data(self) -> bool:
        return bool(self.canary.count if self.is_absolute else self.pairs)

    def has_pairs(self, canary: float, stable: float) -> bool:
        """Whether the compared stages hold at least this many observations of each track."""
        return (
            sum(pair.canary.count for pair in self.pairs) >= canary
            and sum(pair.stable.count for pair in self.pairs) >= stable
        )

    @property
    def ratio(self) -> float | None:
        """Canary over stable. None for an absolute metric, and when stable's side is zero."""
        return None if self.is_absolute else _quotient(*self._fraction())

    def is_within(self, limit: float) -> bool:
        """By cross-multiplying, so that zero against zero is within every limit."""
        above, below = self._fraction()
        if self.definition.limits.is_floor:
            return above >= limit * below * (1 - _ROUNDING)
        return above <= limit * below * (1 + _ROUNDING)

    def _fraction(self) -> tuple[float, float]:
        """What a limit applies to: the Mantel-Haenszel ratio, or the canary's own mean."""
        if self.is_absolute:
            return self.canary.total, self.canary.count
        return (
            sum(c.total * s.count / (c.count + s.count) for c, s in self.pairs),
            sum(s.total * c.count / (c.count + s.count) for c, s in self.pairs),
        )


def mean(sums: Sums) -> float | None:
    return _quotient(sums.total, sums.count)


def _quotient(above: float, below: float) -> float | None:
    return above / below if below and math.isfinite(above / below) else None


def smoothed_rate(sums: Sums) -> float:
    """Never 0 or 1, which one task could disprove."""
    return (min(sums.total, sums.count) + 0.5) / (sums.count + 1)


def variance(sums: Sums) -> float:
    if sums.count <= 1:
        return 0
    return max(0, sums.squares - sums.total**2 / sums.count) / (sums.count - 1)


def spread(sums: Sums) -> float:
    """The squared coefficient of variation."""
    square_of_mean = (mean(sums) or 0) ** 2
    return variance(sums) / square_of_mean if square_of_mean else 0


def _total(parts: Sequence[Sums]) -> Sums:
    return sum(parts[1:], parts[0]) if parts else Sums()
