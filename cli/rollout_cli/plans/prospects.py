"""The whole plan."""

import math
from collections.abc import Iterator

from rollout_analyzers.forecasts.outlook import SLOW, TYPICAL
from rollout_analyzers.forecasts.phrasing import format_span
from rollout_analyzers.wording import format_list
from rollout_api.model import format_duration
from rollout_api.shadow import HISTORY_DAYS
from rollout_cli.plans.catches import catches
from rollout_cli.plans.document import Assumption, Plan
from rollout_cli.plans.inputs import Inputs
from rollout_cli.plans.passages import passage, shadowed
from rollout_cli.plans.remedies import remedies


def plan_for(inputs: Inputs) -> Plan:
    outlook, shadow, canary = inputs.outlook, inputs.shadow, inputs.outlook.canary
    typical, slow = passage(outlook, shadow), passage(outlook, shadow, SLOW)
    late, case = (slow, SLOW) if typical.fits else (typical, TYPICAL)
    false_alarm = None
    if canary.analysis.method == "Threshold":
        chances = outlook.chances_to_pass(outlook.earliest_promotion)
        false_alarm = round(1 - math.prod(chances.values()), 2)
    return Plan(
        tasks_per_day=round(86_400 * outlook.rate, 3),
        method=canary.analysis.method,
        weights=canary.weights,
        max_duration=format_duration(canary.max_duration),
        on_inconclusive=canary.on_inconclusive,
        baseline=tuple(_assumptions(inputs)),
        typical=typical,
        slow=slow,
        chance_of_false_alarm=false_alarm,
        regressions=() if outlook.harmed else catches(outlook, shadow),
        remedies=() if late.fits or outlook.harmed else tuple(remedies(inputs, late, case)),
        notes=(*_notes(inputs), *_shadow_notes(inputs), *inputs.notes),
    )


def _assumptions(inputs: Inputs) -> Iterator[Assumption]:
    for definition in inputs.outlook.deciding:
        measure = inputs.outlook.baseline[definition.name]
        deviation = measure.mean * math.sqrt(measure.spread)
        yield Assumption(
            metric=definition.name,
            shape=definition.shape,
            value=float(f"{measure.mean:.4g}"),
            deviation=float(f"{deviation:.3g}") if definition.shape == "Mean" else None,
            kinds=len(measure.kinds) or None,
            source=inputs.sources[definition.name],
        )


def _notes(inputs: Inputs) -> Iterator[str]:
    outlook = inputs.outlook
    judged = outlook.canary.analysis.metrics.definitions()
    if advisory := format_list([d.name for d in judged if d.limits.advisory]):
        yield f"Advisory, so left out: {advisory}."
    if absent := format_list([d.name for d in judged if d.name not in outlook.baseline]):
        yield f"Not in the results, so left out: {absent}."
    if never := format_list(
        [d.name for d in outlook.deciding if not outlook.baseline[d.name].mean]
    ):
        yield f"Zero on stable, so a regression has no multiple: {never}."
    if outlook.harmed:
        past = format_list(outlook.harmed)
        yield f"Stable's own {past} is past the tolerance, so a version like it is rolled back."
    if outlook.canary.promotion == "Manual":
        yield "promotion is Manual, so the wait for an approval comes on top."


def _shadow_notes(inputs: Inputs) -> Iterator[str]:
    if not (shadow := inputs.shadow):
        return
    if shadow.when:
        yield "This is for a change that shadow.when matches. Any other has the canary alone."
    if not shadow.has_control:
        yield "A Threshold shadow rules out no guard, and its own checks are not forecast."
    history = shadowed(shadow, inputs.outlook).history
    if shadow.replay > history:
        yield f"The history keeps {HISTORY_DAYS} days: only {history:,.0f} tasks to replay."
    elif shadow.replay:
        fill = format_span(shadow.replay / inputs.outlook.rate / shadow.sample_rate)
        yield f"The replay needs a history that has been filling for {fill}."
