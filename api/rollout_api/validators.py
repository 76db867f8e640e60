"""Production validators: their settings, and what each remembers of one metric."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import ConfigDict

from rollout_api.evidence import Sums
from rollout_api.metrics import Shape
from rollout_api.model import Duration, Model, Stored, rule, rules


class Validators(Model):
    """Stable goes on being compared with its numbers at promotion, on the canary's guards."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "duration(self.interval) >= duration('1s') && "
                "duration(self.interval) <= duration('1h')",
                "must be from 1s to 1h",
                ".interval",
            ),
            rule(
                "self.onRegression != 'Rollback' || duration(self.rollbackWithin) >= "
                "duration(self.interval) + duration(self.interval) + duration(self.interval)",
                "must be at least three times interval, because a regression takes three looks",
                ".rollbackWithin",
            ),
        )
    )

    enabled: bool = True
    """Turning them off forgets the baseline."""
    interval: Duration = timedelta(minutes=5)
    """The time between two looks, while there are tasks. Each look writes status once."""
    on_regression: Literal["Alert", "Rollback"] = "Alert"
    """`Rollback` also returns to the former stable revision, though the cause may lie elsewhere."""
    rollback_within: Duration = timedelta(hours=2)
    """Later than this after the promotion, a regression only alerts."""


class Regression(Stored):
    """A metric was shown to be past its guard, and has not been shown to be back inside it."""

    at: datetime
    """When it was shown."""
    observed: Sums
    """The observations that showed it."""


class Validator(Stored):
    """One metric of stable."""

    metric: str
    """One of the six, or one of `custom`."""
    shape: Shape
    """A `Rate`, a `Mean`, or a `Share`, whose guard is absolute."""
    baseline: Sums = Sums()
    """Its numbers at promotion. While those are few, later ones that agree with them are added."""
    pending: Sums = Sums()
    """Later observations, until there are enough to tell whether they agree."""
    former: Sums = Sums()
    """The former stable revision's numbers, which a rollback can hope for."""
    streak: Sums = Sums()
    """The latest looks, while together they are past the guard; in a regression, inside it."""
    worth: float = 0
    """How many independent observations the streak is worth, allowing for bursts."""
    score: float = 0
    """The streak's evidence, as a logarithm. 9 shows a regression, and 3 a recovery."""
    regression: Regression | None = None
