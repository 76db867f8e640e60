"""Whether stable has passed a guard since its promotion, or come back inside it.

The test starts again whenever the latest looks, taken together, are inside the guard. So weeks of
good service do not slow it down, as they would a mean over all time.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from rollout_analyzers import baselines
from rollout_analyzers.clustering import IN_A_BURST
from rollout_analyzers.estimates import Estimate, mean
from rollout_analyzers.evalues import log_harm
from rollout_analyzers.wording import format_count, format_multiple, format_value
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import Definition, Limits, MetricLimits
from rollout_api.validators import Regression, Validator

# The score to reach, and the most that one look adds. One burst can fall into two looks, and
# nothing concurrent shows it to be the provider's, so a regression takes three.
_TO_RAISE = (9.0, 3.0)
_TO_CLEAR = (3.0, 1.5)
# A streak with this score lives only on a burst that is over.
_SPENT = -3.0
# The baseline's doubt is already in its cautious value, which then counts as known.
_KNOWN = 1e7


def validate(
    validators: Sequence[Validator],
    look: Sample,
    limits: MetricLimits,
    *,
    bursts: float,
    now: datetime,
) -> tuple[Validator, ...]:
    """After one more look, which lasted `bursts` times as long as a burst may."""
    return tuple(
        baselines.topped_up(_after(validator, definition, sums, bursts, now), sums, definition)
        for validator, definition in baselines.matched(validators, limits)
        for sums in [look.of(definition.name)]
    )


def regressions(
    validators: Sequence[Validator], limits: MetricLimits, *, advisory: bool = False
) -> list[tuple[Validator, Definition]]:
    return [
        (validator, definition)
        for validator, definition in baselines.matched(validators, limits)
        if validator.regression and definition.limits.advisory == advisory
    ]


def would_gain_from_return(validator: Validator, definition: Definition, look: Sample) -> bool:
    """It is still past the guard, and worse than the former revision by more than the tolerance."""
    latest, former = look.of(definition.name), mean(validator.former)
    if not validator.regression or not latest.count or former is None:
        return False
    limits = definition.limits
    accepted = former if definition.shape == "Share" else former * limits.tolerance
    return _is_past(latest, _limit(validator, definition), limits) and _is_past(
        validator.regression.observed, accepted, limits
    )


def describe(validator: Validator, definition: Definition) -> str:
    assert validator.regression
    observed, guard = validator.regression.observed, format_multiple(definition.limits.guard)

    def measured(sums: Sums) -> str:
        value = format_value(definition.name, mean(sums) or 0, definition.shape)
        # A gauge's observations are scrapes.
        noun = "sample" if definition.shape == "Mean" and baselines.is_gauge(sums) else "task"
        return f"{value} on {format_count(round(sums.count), noun)}"

    if definition.shape == "Share":
        return f"{definition.name} {measured(observed)} (guard {guard})"
    return (
        f"{definition.name} {measured(observed)}, against a baseline of "
        f"{measured(validator.baseline)} (guard {guard}x)"
    )


def _after(
    validator: Validator, definition: Definition, look: Sums, bursts: float, now: datetime
) -> Validator:
    if not look.count or baselines.is_unknown(validator):
        return validator
    streak, is_regressed = validator.streak + look, validator.regression is not None
    restarted = validator.model_copy(update={"streak": Sums(), "worth": 0.0, "score": 0.0})
    if _is_past(streak, _limit(validator, definition), definition.limits) == is_regressed:
        return restarted

    per_burst = look.count / max(1, bursts)
    worth = validator.worth + look.count / (1 + IN_A_BURST * max(0, per_burst - 1))
    longer = validator.model_copy(update={"streak": streak, "worth": worth})
    needed, most = _TO_CLEAR if is_regressed else _TO_RAISE
    gain = _evidence(longer, definition) - _evidence(validator, definition)
    score = validator.score + min(most, gain)
    if score >= needed:
        regression = None if is_regressed else Regression(at=now, observed=streak)
        return restarted.model_copy(update={"regression": regression})
    return restarted if score < _SPENT else longer.model_copy(update={"score": score})


def _limit(validator: Validator, definition: Definition) -> float:
    if definition.shape == "Share":
        return definition.limits.guard
    return definition.limits.guard * baselines.cautious(validator.baseline, definition)


def _is_past(sums: Sums, limit: float, limits: Limits) -> bool:
    value = sums.total / sums.count
    return value < limit if limits.is_floor else value > limit


def _evidence(validator: Validator, definition: Definition) -> float:
    """That the streak is on the other side of the guard."""
    streak, limits = validator.streak, definition.limits
    if not streak.count:
        return 0
    if definition.shape == "Mean" and not validator.baseline.total and streak.squares:
        # No multiple of zero is a limit. So ask how often it is not zero: at least this often.
        streak = Sums(count=streak.count, total=streak.total**2 / streak.squares)
        definition = replace(definition, shape="Rate")
    known = Sums(count=_KNOWN, total=_KNOWN * baselines.cautious(validator.baseline, definition))
    stable, canary = (Sample(sums={definition.name: sums}) for sums in (known, streak))
    estimate = replace(
        Estimate.of(definition, [Stage(stable=stable, canary=canary)]),
        dispersion=max(map(baselines.dispersion, (streak, validator.baseline))),
        clustering=streak.count / validator.worth,
    )
    if validator.regression:
        towards = limits.tolerance
    elif definition.shape == "Share":
        towards = (1 + limits.guard) / 2
    else:
        towards = limits.guard * math.sqrt(limits.guard / limits.tolerance)
    return log_harm(estimate, Limits(tolerance=limits.guard, guard=towards))
