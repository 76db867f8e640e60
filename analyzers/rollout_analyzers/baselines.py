"""A revision's numbers at promotion, which the production validators hold it to."""

import math
from collections.abc import Sequence

from rollout_analyzers.estimates import mean, spread
from rollout_api.evidence import Stage, Sums
from rollout_api.metrics import Definition, MetricLimits
from rollout_api.validators import Validator

_FEWEST = 30
_ENOUGH = 2000
# In standard errors: how much worse than it looked a baseline is taken to be, and how far apart
# two revisions' numbers may be for one to stand in for the other.
_CAUTION = 2
_UNLIKE = 3
# Stricter, because a regression that is taken into the baseline is never seen.
_CHANGED = 2


def matched(
    validators: Sequence[Validator], limits: MetricLimits
) -> list[tuple[Validator, Definition]]:
    """One for each metric that is judged now. A new metric's starts with nothing."""
    known = {(validator.metric, validator.shape): validator for validator in validators}
    return [
        (known.get((d.name, d.shape)) or Validator(metric=d.name, shape=d.shape), d)
        for d in limits.definitions()
    ]


def at_promotion(
    canary: Stage, predecessors: Sequence[Validator], limits: MetricLimits
) -> tuple[Validator, ...]:
    """The canary's own numbers. While few, the old stable's too, unless they are clearly others."""
    validators = []
    for old, definition in matched(predecessors, limits):
        own, beside = canary.canary.of(old.metric), canary.stable.of(old.metric)
        # The old baseline no longer describes a revision that has regressed.
        former = beside if old.regression else _filled(beside, old.baseline, definition)
        baseline = own + former if _may_borrow(own, former, definition) else own
        validators.append(
            Validator(metric=old.metric, shape=old.shape, baseline=baseline, former=former)
        )
    return tuple(validators)


def on_return(validators: Sequence[Validator]) -> tuple[Validator, ...]:
    """The former revision is held to its own numbers again."""
    return tuple(Validator(metric=v.metric, shape=v.shape, baseline=v.former) for v in validators)


def is_unknown(validator: Validator) -> bool:
    return validator.shape != "Share" and validator.baseline.count < _FEWEST


def topped_up(validator: Validator, look: Sums, definition: Definition) -> Validator:
    """A small baseline doubles whenever as many later observations agree with it."""
    baseline, pending = validator.baseline, validator.pending + look
    if baseline.count >= _ENOUGH or validator.regression or definition.shape == "Share":
        return validator
    if not is_unknown(validator) and pending.count < baseline.count:
        return validator.model_copy(update={"pending": pending})
    if is_unknown(validator) or _are_alike(baseline, pending, definition, _CHANGED):
        baseline += _at_most(pending, _ENOUGH - baseline.count)
    return validator.model_copy(update={"baseline": baseline, "pending": Sums()})


def cautious(baseline: Sums, definition: Definition) -> float:
    """The worst that it plausibly was. A lucky baseline would otherwise raise alarms for good."""
    if not baseline.count:
        return 0
    z = -_CAUTION if definition.limits.is_floor else _CAUTION
    value, count = baseline.total / baseline.count, baseline.count
    if definition.shape == "Mean":
        return value * math.exp(z * math.sqrt(dispersion(baseline) / count))
    # Wilson's bound, which is above zero when there were no events.
    value = min(value, 1)
    margin = z * math.sqrt(value * (1 - value) / count + (z / count / 2) ** 2)
    return max(0, (value + z * z / count / 2 + margin) / (1 + z * z / count))


def is_gauge(sums: Sums) -> bool:
    return bool(sums.total and not sums.squares)


def dispersion(sums: Sums) -> float:
    """A gauge does not tell its spread, so a wide one is assumed."""
    return 1 if is_gauge(sums) else spread(sums)


def _filled(sums: Sums, older: Sums, definition: Definition) -> Sums:
    is_usable = _may_borrow(sums, older, definition)
    return sums + _at_most(older, _ENOUGH - sums.count) if is_usable else sums


def _may_borrow(own: Sums, other: Sums, definition: Definition) -> bool:
    return own.count < _ENOUGH and _are_alike(own, other, definition, _UNLIKE)


def _are_alike(own: Sums, other: Sums, definition: Definition, errors: float) -> bool:
    if not own.count or not other.count:
        return True
    both = own + other
    value = both.total / both.count
    variance = dispersion(both) * value**2 if definition.shape == "Mean" else value * (1 - value)
    error = math.sqrt(max(variance, 0) * (1 / own.count + 1 / other.count))
    difference = abs((mean(own) or 0) - (mean(other) or 0))
    # Equal values must agree, whichever way the floats round.
    return difference <= errors * error + 1e-9 * value


def _at_most(sums: Sums, count: float) -> Sums:
    count = max(count, 0)
    if sums.count <= count:
        return sums
    part = count / sums.count
    return Sums(count=count, total=sums.total * part, squares=sums.squares * part)
