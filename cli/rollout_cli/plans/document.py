"""A plan, as `-o json` gives it. Times are in seconds, and absent where no verdict is in sight."""

from typing import Literal

from rollout_api.metrics import Shape
from rollout_api.model import Model


class Assumption(Model):
    metric: str
    shape: Shape
    value: float
    deviation: float | None = None
    kinds: int | None = None
    source: str


class Passage(Model):
    """A good version's way to promotion."""

    seconds: int | None = None
    """With the shadow's."""
    canary_seconds: int | None = None
    canary_tasks: int | None = None
    shadow_seconds: int | None = None
    shadow_pairs: int | None = None
    shadow_tokens: int | None = None
    fits: bool
    """No stage takes longer than its `maxDuration`."""


class Catch(Model):
    """A regression of one metric alone."""

    metric: str
    guard: float
    stage: Literal["shadow", "canary"] = "canary"
    seconds: int | None = None
    """Typically, until one that is on the guard is rolled back."""
    tasks: int | None = None
    """The tasks that it has had by then, or in a shadow the copies."""
    smallest: float | None = None
    """The least, from the guard on, that is rolled back by `maxDuration` 9 times in 10."""
    chance_to_pass: float | None = None
    """`Threshold`: that the metric passes the first judgement, though it is on the guard."""


class Remedy(Model):
    change: str
    seconds: int | None = None
    """Until a good version is promoted: typically, or the slow case if only that was too slow."""
    fits: bool
    gives_up: str
    yaml: str


class Plan(Model):
    tasks_per_day: float
    method: str
    weights: tuple[int, ...]
    max_duration: str
    on_inconclusive: str
    baseline: tuple[Assumption, ...]
    typical: Passage
    slow: Passage
    """9 in 10 good versions are no slower."""
    chance_of_false_alarm: float | None = None
    """`Threshold`: that an identical version has a metric past tolerance at the first judgement."""
    regressions: tuple[Catch, ...]
    remedies: tuple[Remedy, ...]
    notes: tuple[str, ...]
