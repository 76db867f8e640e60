"""All that a shadow's comparison remembers: bounded, free of limits, and with no agent output.

The baseline of a pair is the control's result where there is one, and otherwise production's.
"""

from pydantic import Field

from rollout_api.evidence import RuleCounts, Stage, Sums
from rollout_api.metrics import Shape
from rollout_api.model import Stored

Counts = tuple[int, ...]
"""A Table in little room: neither, gained, lost and both."""


class Table(Stored):
    """Pairs, by whether something holds for the baseline and for what is compared with it."""

    both: int = 0
    lost: int = 0
    """Only for the baseline."""
    gained: int = 0
    """Only for the other."""
    neither: int = 0

    @property
    def pairs(self) -> int:
        return self.both + self.lost + self.gained + self.neither

    @property
    def before(self) -> int:
        return self.both + self.lost

    @property
    def after(self) -> int:
        return self.both + self.gained


class Ratios(Stored):
    """One cost, on pairs where both sides report it."""

    baseline: Sums = Sums()
    shadow: Sums = Sums()
    bins: tuple[int, ...] = ()
    """A histogram of the logarithm of shadow over baseline."""


class Cost(Stored):
    completed: Ratios = Ratios()
    """Both sides completed the task."""
    alike: Ratios = Ratios()
    """Both sides had the same other outcome."""
    different: Ratios = Ratios()


class CustomSums(Stored):
    """A metric of the user's own, on pairs where both sides report it."""

    shape: Shape
    baseline: Sums = Sums()
    shadow: Sums = Sums()


class RuleTally(Stored):
    """Broken rules count only on pairs where both sides' results decide them."""

    fingerprint: str = ""
    baseline: RuleCounts = RuleCounts()
    shadow: RuleCounts = RuleCounts()


class Strata(Stored):
    """Pairs by metric, then by cell. For a mean, what holds for a side is that it is the larger."""

    level: int = 3
    """A block holds two to this power of positions."""
    blocks: dict[str, dict[int, Counts]] = Field(default_factory=dict)
    keys: dict[str, dict[int, Counts]] = Field(default_factory=dict)
    """Those with a sticky key, by a hash of it."""


class Disagreement(Stored):
    """One way of differing from production."""

    kind: str
    count: int = 0
    """Tasks on which the shadow differs in this way."""
    control_count: int = 0
    """The same for the control."""
    examples: tuple[str, ...] = ()
    """The ids of a few of the shadow's."""
    at_least: bool = False
    """There were too many kinds to follow, and the counts may have started late."""


class FollowedKind(Disagreement):
    weight: int | None = None
    """Its claim to a place among the frequent kinds. None keeps its place for good."""


class PairTally(Stored):
    outcomes: dict[str, dict[str, int]] = Field(default_factory=dict)
    """Pairs by the baseline's outcome, then by the shadow's."""
    controlled: int = 0
    """Pairs whose baseline is the control."""
    reported: dict[str, Table] = Field(default_factory=dict)
    """By measurement: which sides had it, on pairs that both answered."""
    borrowed: int = 0
    """Pairs on which production's measurement stands in for one that the control lacks."""
    validity: Table = Table()
    lone_validity: Table = Table()
    """Where one side completed with no word on validity, which counts as valid here."""
    shadow_changes: Table = Table()
    """New failures as `lost` and fixes as `gained`: against production, where it reported."""
    control_changes: Table = Table()
    duration: Cost = Cost()
    """In seconds."""
    tokens: Cost = Cost()
    alignment: Table = Table()
    """Aligned with production: the control, and the shadow. An absent control counts as aligned."""
    alignment_without_tools: Table = Table()
    """The same, for a production that reports no tool calls."""
    likeness: Table = Table()
    """Completed with no invalid output: production, and the control."""
    arms: Stage = Stage()
    """The control as `stable` and the shadow as `canary`, for the guards that carry over."""
    custom: dict[str, CustomSums] = Field(default_factory=dict)
    rules: RuleTally | None = None
    strata: Strata = Strata()
    kinds: tuple[FollowedKind, ...] = ()
    kinds_overflowed: bool = False

    @property
    def pairs(self) -> int:
        return sum(sum(row.values()) for row in self.outcomes.values())
