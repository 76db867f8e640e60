"""What to change when a good version would take too long, and what each change gives up."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rollout_analyzers.forecasts.outlook import SLOW, Outlook
from rollout_analyzers.forecasts.phrasing import as_deadline, format_span, roughly
from rollout_analyzers.wording import format_list
from rollout_api.metrics import Definition
from rollout_api.shadow import MAX_REPLAY, Shadow
from rollout_api.spec import Canary
from rollout_cli.output import serialized
from rollout_cli.plans.document import Passage, Remedy
from rollout_cli.plans.inputs import Inputs
from rollout_cli.plans.passages import passage, shadowed

# With equal tracks, each task says the most.
_BEST_WEIGHT = 50
_REPLAY_CONFIDENCE = 0.97
_WIDENINGS = (1.5, 2)
_NARROWEST_FLOOR, _WIDEST_CEILING = 0.01, 100

Changes = dict[str, Any]


def remedies(inputs: Inputs, late: Passage, case: float) -> Iterator[Remedy]:
    """`late` does not fit. Each remedy is forecast for the same case: `TYPICAL` or `SLOW`."""
    is_sequential = inputs.outlook.canary.analysis.method == "Sequential"
    gains = [
        *((*_replay(inputs, case), *_wider_guards(inputs, case)) if is_sequential else ()),
        *_fewer_tasks(inputs, case),
        *_higher_weight(inputs, case),
    ]
    yield from (r for r in gains if r.seconds and r.seconds < 0.9 * (late.seconds or math.inf))
    yield from _longer_deadline(inputs, case)
    if is_sequential:
        yield from _promote_if_no_harm(inputs, late)


def _replay(inputs: Inputs, case: float) -> Iterator[Remedy]:
    outlook, old = inputs.outlook, inputs.shadow or Shadow()
    controlled = old.model_copy(update={"method": "Sequential", "max_tokens": None})
    before = shadowed(controlled, outlook)
    replay = roughly(min(before.pairs_to_decide(_REPLAY_CONFIDENCE), before.history, MAX_REPLAY))
    if replay < old.min_pairs or (old.has_control and replay <= old.replay and not old.max_tokens):
        return
    changes: Changes = {"replay": replay} | ({} if old.has_control else {"method": "Sequential"})
    tokens = before.tokens(replay)
    if old.max_tokens and tokens and tokens > old.max_tokens:
        changes["maxTokens"] = roughly(1.1 * tokens)
    shadow = Shadow.model_validate(old.to_wire() | changes)
    cost = f"Up to {roughly(tokens):,} tokens a rollout, for" if tokens else "The cost of"
    fill = format_span(replay / outlook.rate / old.sample_rate)
    gives_up = (
        f"{cost} {2 * replay:,} extra runs. The guards are ruled out in isolation, not in "
        f"production. The history must first have filled for {fill}."
    )
    isolation: Changes = {} if inputs.has_isolation else {"isolation": {}}
    change = f"Replay {replay:,} tasks in a shadow"
    yield _remedy(change, passage(outlook, shadow, case), gives_up, isolation | {"shadow": changes})


def _wider_guards(inputs: Inputs, case: float) -> Iterator[Remedy]:
    outlook = shadowed(inputs.shadow, inputs.outlook).canary() if inputs.shadow else inputs.outlook
    # The metrics that are often still open when the others let a good version through.
    chances = outlook.chances_to_pass(min(outlook.verdict().seconds, outlook.schedule.time_of(1e6)))
    slowest = [
        d
        for d in outlook.deciding
        if d.shape != "Share"
        and (1 - chances[d.name]) * (1 - outlook.may_be_cleared.get(d.name, 0)) > 1 - SLOW
    ]
    if not slowest:
        return
    for power in _WIDENINGS:
        guards = {d.name: _widened(d, power) for d in slowest}
        custom = outlook.canary.analysis.metrics.custom
        metrics: Changes = {m: {"guard": g} for m, g in guards.items() if m not in custom}
        if own := {m: {"guard": g} for m, g in guards.items() if m in custom}:
            metrics["custom"] = own
        changes = {"analysis": {"metrics": metrics}}
        result = passage(_with(inputs.outlook, changes), inputs.shadow, case)
        if result.fits:
            break
    sizes = format_list([f"{metric} at up to {guard:g}x" for metric, guard in guards.items()])
    gives_up = f"A version with {sizes} may be promoted."
    yield _remedy("Widen the slowest guards", result, gives_up, {"canary": changes})


def _widened(definition: Definition, power: float) -> float:
    wider = float(f"{definition.limits.guard**power:.3g}")
    return min(max(wider, _NARROWEST_FLOOR), _WIDEST_CEILING)


def _fewer_tasks(inputs: Inputs, case: float) -> Iterator[Remedy]:
    asked, usual = inputs.outlook.canary.min_tasks, Canary().min_tasks
    if asked > usual:
        changes = {"minTasks": usual}
        result = passage(_with(inputs.outlook, changes), inputs.shadow, case)
        gives_up = f"A fault so rare that it needs {asked:,} tasks to show may be promoted."
        yield _remedy("Lower minTasks", result, gives_up, {"canary": changes})


def _higher_weight(inputs: Inputs, case: float) -> Iterator[Remedy]:
    first = inputs.outlook.canary.weights[0]
    if first < _BEST_WEIGHT:
        changes = {"weights": [_BEST_WEIGHT]}
        result = passage(_with(inputs.outlook, changes), inputs.shadow, case)
        gives_up = f"A bad version gets {_BEST_WEIGHT}% of real tasks from the start, not {first}%."
        yield _remedy(f"Start at {_BEST_WEIGHT}%", result, gives_up, {"canary": changes})


def _longer_deadline(inputs: Inputs, case: float) -> Iterator[Remedy]:
    outlook, shadow = inputs.outlook, inputs.shadow
    slow = passage(outlook.without_deadline(), shadow, SLOW)
    changes: dict[str, Changes] = {}
    stages = [("canary", slow.canary_seconds, outlook.canary.max_duration)]
    stages += [("shadow", slow.shadow_seconds, shadow.max_duration)] if shadow else []
    for stage, seconds, limit in stages:
        if seconds is None or not (deadline := as_deadline(1.05 * seconds)):
            return
        if seconds > limit.total_seconds():
            changes[stage] = {"maxDuration": deadline}
    if changes:
        shadow = shadow and Shadow.model_validate(shadow.to_wire() | changes.get("shadow", {}))
        result = passage(_with(outlook, changes.get("canary", {})), shadow, case)
        gives_up = "Time. A new revision in the meantime supersedes this one, and starts again."
        yield _remedy("Wait for the evidence", result, gives_up, changes)


def _promote_if_no_harm(inputs: Inputs, late: Passage) -> Iterator[Remedy]:
    outlook = inputs.outlook
    deadline = outlook.canary.max_duration.total_seconds()
    is_in_time = (late.canary_seconds or math.inf) <= deadline
    if is_in_time or outlook.canary.on_inconclusive == "PromoteIfNoHarm":
        return
    changes = {"onInconclusive": "PromoteIfNoHarm"}
    forced = _with(outlook, changes)
    canary = max(deadline, forced.earliest_promotion)
    tasks = roughly(forced.schedule.canary_tasks(canary))
    gives_up = (
        "Proof. No guard need be ruled out, so a regression that has not shown in "
        f"{tasks:,} canary tasks is promoted, marked unproven."
    )
    result = Passage(seconds=round(canary + (late.shadow_seconds or 0)), fits=canary <= deadline)
    yield _remedy("Promote at maxDuration if no harm shows", result, gives_up, {"canary": changes})


def _with(outlook: Outlook, changes: Changes) -> Outlook:
    return replace(
        outlook, canary=Canary.model_validate(_merged(outlook.canary.to_wire(), changes))
    )


def _merged(base: Changes, changes: Changes) -> Changes:
    return base | {
        name: _merged(base[name], value) if isinstance(value, dict) else value
        for name, value in changes.items()
    }


def _remedy(change: str, result: Passage, gives_up: str, spec: Changes) -> Remedy:
    text = serialized({"spec": spec}, "yaml")
    return Remedy(
        change=change, seconds=result.seconds, fits=result.fits, gives_up=gives_up, yaml=text
    )
