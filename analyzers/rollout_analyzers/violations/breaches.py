"""Which rules each track broke, and whether its results let the rules be decided at all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rollout_analyzers.omissions import variance_between
from rollout_api.evidence import RuleCounts, Sample, Stage, Sums

_MOST_NAMED = 3
# Under Prometheus, tasks and records are counted apart, and a scrape lags.
_LEAST_RECORDED = 0.9
_LAGGING_TASKS = 10
# A field is not missed until stable would have given it this often.
_TELLING = 5
# Half the rate of violations that a promotion rules out, so that none can hide among these.
_MOST_UNDECIDED = 0.005
_DEVIATIONS = 3
# An undecided task counts only if it breaks another rule, which inflates a rate by about this.
_MOST_SKEW = 0.1


@dataclass(frozen=True)
class Breaches:
    names: tuple[str, ...]
    stable: RuleCounts
    canary: RuleCounts
    canary_tasks: int

    @classmethod
    def of(cls, names: tuple[str, ...], stages: Sequence[Stage]) -> "Breaches":
        def total(samples: Sequence[Sample]) -> RuleCounts:
            return sum((sample.rules for sample in samples if sample.rules), RuleCounts())

        stable, canary = [s.stable for s in stages], [s.canary for s in stages]
        tasks = sum(sample.tasks for sample in canary if sample.rules)
        return cls(names, total(stable), total(canary), tasks)

    @property
    def has_new(self) -> bool:
        """The candidate broke a rule that stable never did."""
        return any(rule not in self.stable.broken for rule in self.canary.broken)

    @property
    def is_unexcused(self) -> bool:
        """The candidate broke a rule, and stable's results cannot show that it does so too."""
        is_skewed = self.stable.undecided > _MOST_SKEW * self.stable.completed
        return self.has_new or bool(self.canary.broken and self.unknown_of_stable and is_skewed)

    @property
    def has_unfair_pairs(self) -> bool:
        """Pairs that only the baseline leaves undecided may be just those where a rule matters."""
        excess = self.stable.undecided - self.canary.undecided
        return excess > _MOST_UNDECIDED * self.canary.completed

    @property
    def has_spotless(self) -> bool:
        """Stable never broke one of the rules."""
        return len(self.stable.broken) < len(self.names)

    @property
    def unknown_of_stable(self) -> str | None:
        """The fields for lack of which stable may break a rule unseen."""
        return " or ".join(_never_given(self.stable)) if self.stable.undecided else None

    @property
    def blind_spot(self) -> str | None:
        """Why the candidate may break a rule unseen."""
        canary = self.canary
        fewest = min(_LEAST_RECORDED * self.canary_tasks, self.canary_tasks - _LAGGING_TASKS)
        if canary.records < fewest or (self.canary_tasks and not canary.records):
            return (
                f"the rules need result records, and the candidate published {canary.records:,} "
                f"for {self.canary_tasks:,} tasks"
            )
        # Where it has not mattered yet, only a change is suspect.
        left_out = [name for name in _never_given(canary) if canary.undecided or self._is_due(name)]
        if left_out:
            return f"the rules read {' and '.join(left_out)}, which the candidate leaves out"
        if self._is_undecided_more_often() or 0 < canary.completed == canary.undecided:
            lack = f"lack {' or '.join(sorted(canary.lacking))}, which the rules read"
            return (
                f"{canary.undecided:,} of the candidate's {canary.completed:,} completed tasks "
                f"{lack if canary.lacking else 'are too large for the rules'}"
            )
        return None

    def _is_due(self, name: str) -> bool:
        given = self.stable.completed - self.stable.lacking.get(name, 0)
        return given * self.canary.completed > _TELLING * self.stable.completed

    def _is_undecided_more_often(self) -> bool:
        before, after = (
            Sums(count=side.completed, total=side.undecided) for side in (self.stable, self.canary)
        )
        if not before.count or not after.count:
            return False
        excess = after.total - after.count * before.total / before.count
        chance = _DEVIATIONS * math.sqrt(variance_between(before, after))
        return excess > max(chance, _MOST_UNDECIDED * after.count)

    def describe(self, canary: Sums, stable: Sums) -> str:
        """The rules that the candidate broke, the most surprising first. May be empty."""

        def excess(rule: str) -> float:
            after, before = self.canary.broken[rule], self.stable.broken.get(rule, 0)
            expected = canary.count * before / max(stable.count, 1)
            return (after - expected) / math.sqrt(after + expected)

        names = {str(at): name for at, name in enumerate(self.names)}
        worst = sorted(
            (rule for rule in names if rule in self.canary.broken), key=excess, reverse=True
        )
        tasks = f"{canary.count:,.0f} task{'' if canary.count == 1 else 's'}"
        parts = [
            f'"{names[rule]}" broken on {self.canary.broken[rule]:,} of {tasks}, '
            f"against {self.stable.broken.get(rule, 0):,} of {stable.count:,.0f}"
            for rule in worst[:_MOST_NAMED]
        ]
        if others := worst[_MOST_NAMED:]:
            parts.append(f"and {len(others)} more")
        return f": {', '.join(parts)}" if parts else ""


def _never_given(counts: RuleCounts) -> list[str]:
    return sorted(name for name, count in counts.lacking.items() if count == counts.completed)
