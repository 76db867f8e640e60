"""What size of regression this traffic can catch, and how soon."""

import math
from dataclasses import replace

from rollout_analyzers.forecasts import odds
from rollout_analyzers.forecasts.outlook import SLOW, Outlook
from rollout_api.metrics import Definition
from rollout_api.shadow import Shadow
from rollout_cli.plans.document import Catch
from rollout_cli.plans.passages import rough, shadowed, wait_for_comparison, whole

_LARGEST = 100
# A shadow leaves these to the canary.
_NOT_IN_A_SHADOW = ("escalationRate",)


def catches(outlook: Outlook, shadow: Shadow | None) -> tuple[Catch, ...]:
    """For each deciding metric whose limits are multiples, and that has something to multiply."""
    return tuple(
        _catch(outlook, shadow, definition)
        for definition in outlook.deciding
        if definition.shape != "Share" and _ceiling(outlook, definition) >= definition.limits.guard
    )


def _ceiling(outlook: Outlook, definition: Definition) -> float:
    mean = outlook.baseline[definition.name].mean
    if not mean:
        return 0
    return min(_LARGEST, 1 / mean) if definition.shape == "Rate" else _LARGEST


def _catch(outlook: Outlook, shadow: Shadow | None, definition: Definition) -> Catch:
    metric, guard = definition.name, definition.limits.guard
    on_guard = replace(outlook, ratios={metric: guard})
    if outlook.canary.analysis.method == "Threshold":
        chance = on_guard.chances_to_pass(outlook.earliest_promotion)[metric]
        return Catch(metric=metric, guard=guard, chance_to_pass=round(chance, 2))
    if not shadow or not shadow.has_control or metric in _NOT_IN_A_SHADOW:
        shadow = None
    copies = shadowed(shadow, outlook).most_pairs() if shadow else 0
    smallest = _smallest(outlook, shadow, copies, definition)
    seconds = 0.0
    if shadow:
        before = shadowed(shadow, on_guard)
        pairs = before.pairs_to_decide()
        seconds = before.seconds(min(pairs, copies)) + wait_for_comparison(shadow)
        if pairs <= copies:
            return Catch(
                metric=metric,
                guard=guard,
                stage="shadow",
                seconds=whole(seconds),
                tasks=rough(pairs),
                smallest=smallest,
            )
    arrival = on_guard.verdict()
    return Catch(
        metric=metric,
        guard=guard,
        seconds=whole(seconds + arrival.seconds),
        tasks=rough(arrival.canary_tasks),
        smallest=smallest,
    )


def _smallest(
    outlook: Outlook, shadow: Shadow | None, copies: float, definition: Definition
) -> float | None:
    """Never less than the guard, because a smaller regression may be promoted before it shows."""
    limits, deadline = definition.limits, outlook.canary.max_duration.total_seconds()
    power = -1 if limits.is_floor else 1

    def is_caught(size: float) -> bool:
        worse = replace(outlook, ratios={definition.name: size**power})
        if shadow and shadowed(shadow, worse).is_decided_by(copies, SLOW):
            return True
        return worse.is_decided_by(deadline, SLOW)

    if is_caught(limits.guard**power):
        return limits.guard
    largest = _LARGEST if limits.is_floor else _ceiling(outlook, definition)
    size = odds.least(is_caught, limits.guard**power, largest)
    return float(f"{size**power:.2g}") if math.isfinite(size) else None
