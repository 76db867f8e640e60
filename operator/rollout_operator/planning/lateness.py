"""Whether a forecast misses its deadline, and the warning that says what to change.

`doubt` is how many times higher the rate of tasks may well be.
"""

import math
from dataclasses import replace

from rollout_analyzers.forecasts.outlook import SLOW, Arrival, Outlook
from rollout_analyzers.forecasts.phrasing import as_deadline, format_rate, format_span, roughly
from rollout_analyzers.forecasts.shadowed import Shadowed
from rollout_analyzers.wording import format_count
from rollout_api.model import format_duration

_AT_THE_DEADLINE = {
    "Hold": "it will be held for a person",
    "Rollback": "it will be rolled back",
    "PromoteIfNoHarm": "it will be promoted unproven, if no harm shows",
}


def is_late(outlook: Outlook, arrival: Arrival, doubt: float, *, was_late: bool) -> bool:
    """A warning stands until the forecast fits twice over, so that it does not come and go."""
    served = outlook.at.seconds
    left = outlook.canary.max_duration.total_seconds() - served
    if left <= 0:
        return False  # `onInconclusive` has its own message.
    if outlook.harmed:
        return was_late  # It may yet turn out to be a good version with bad luck.
    if was_late:
        return arrival.seconds > max(served + left / 2, outlook.canary.min_duration.total_seconds())
    return arrival.seconds > served + left * doubt


def canary_warning(outlook: Outlook, arrival: Arrival, basis: str) -> str:
    canary = outlook.canary
    expected = "No verdict is in sight"
    if math.isfinite(arrival.seconds):
        tasks = outlook.schedule.canary_tasks(arrival.seconds)
        more = format_count(max(1, roughly(tasks)), "more canary task")
        expected = f"A verdict needs about {format_span(arrival.seconds)} ({more})"
    changes = ["raise canary.weights"]
    if enough := as_deadline(outlook.without_deadline().verdict(SLOW).seconds):
        changes.insert(0, f"set canary.maxDuration to {enough}")
    if canary.analysis.method == "Threshold" or arrival.seconds <= outlook.earliest_promotion:
        changes += ["lower canary.minTasks"]
    else:
        changes += ["widen a guard", "let a shadow with a longer replay rule out the guards"]
    return (
        f"{expected}, and maxDuration is {format_duration(canary.max_duration)}, when "
        f"{_AT_THE_DEADLINE[canary.on_inconclusive]}. That rests on {basis}. To change it, "
        f"{', '.join(changes[:-1])}, or {changes[-1]}. To weigh these, run: agentrollout plan "
        f"--rate {format_rate(outlook.rate)} -f MANIFEST"
    )


def shadow_warning(shadowed: Shadowed, doubt: float, basis: str) -> str | None:
    longest, seconds = shadowed.shadow.max_duration, shadowed.seconds_to_pass()
    if seconds <= longest.total_seconds() * doubt:
        return None
    expected, changes = "The shadow has no verdict in sight", "raise shadow.replay"
    if math.isfinite(seconds):
        expected = f"The shadow needs about {format_span(seconds)}"
    if _with_endless_tasks(shadowed).seconds_to_pass() > longest.total_seconds():
        changes = "raise shadow.concurrency"
    if enough := as_deadline(seconds * doubt):
        changes += f", or set shadow.maxDuration to {enough}"
    return (
        f"{expected}, and shadow.maxDuration is {format_duration(longest)}, when it will be held "
        f"for a person. That rests on {basis}. To change it, {changes}."
    )


def _with_endless_tasks(shadowed: Shadowed) -> Shadowed:
    return replace(shadowed, outlook=replace(shadowed.outlook, rate=math.inf))
