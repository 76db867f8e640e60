"""The requests that are about the whole rollout, rather than its candidate."""

import itertools
from collections.abc import Callable

from rollout_api.status import Conclusion, Diagnosis, Release, Status
from rollout_operator.planning.steps import (
    MAX_HISTORY,
    Context,
    RequestRefusedError,
    begin_attempt,
    decide_promotion,
    roll_back,
    supersede,
)

_MAX_CHANGES = 16
_UNDONE = "undone on request"


def carry_out_on_rollout(
    context: Context, status: Status, verb: str, revision: str, attempt: int
) -> tuple[Status, str]:
    stable = status.stable.revision if status.stable else "none"
    if verb == "diagnose":  # It changes nothing, so it cannot be out of date.
        return _diagnose(context, status)
    if status.release and verb != "release":
        raise RequestRefusedError("The rollout is being released.")
    if verb == "undo" and revision not in status.former_stable:
        choices = ", ".join(status.former_stable) or "none yet"
        raise RequestRefusedError(f"Undo names a former stable revision. They are: {choices}.")
    expected = revision if verb == "undo" else stable
    if (revision, attempt) != (expected, status.attempts):
        raise RequestRefusedError(
            f"The rollout has moved on. To {verb} it as it is now, request: "
            f"{verb}/{expected}/{status.attempts}"
        )
    return _undo(context, status, revision) if verb == "undo" else _VERBS[verb](context, status)


def _undo(context: Context, status: Status, revision: str) -> tuple[Status, str]:
    candidate = status.candidate
    if candidate and (candidate.is_undo or candidate.revision == revision):
        status = supersede(context, status, "Undone", f"an undo goes to {revision} at once")
    elif candidate:
        status = roll_back(context, status, "Undone", _UNDONE)
    status = return_to(context, status, revision, "Undone", _UNDONE)
    return status, f"Returning to revision {revision}, with no analysis."


def return_to(context: Context, status: Status, revision: str, reason: str, message: str) -> Status:
    """Stable is rejected for that reason, and a former stable revision takes its place."""
    status = _reject_stable(context, status, revision, reason, message)
    status = begin_attempt(context, status, revision)
    assert status.candidate
    status = status.but(candidate=status.candidate.but(is_undo=True, bound=True))
    return decide_promotion(context, status, "Undo", "it was stable before", unproven=True)


def _reject_stable(
    context: Context, status: Status, target: str, reason: str, message: str
) -> Status:
    """The spec may still name it, and it must not come back without a retry."""
    assert status.stable
    promotions = (c for c in status.history if c.result == "Promoted")
    undone = itertools.takewhile(lambda c: c.revision != target, promotions)
    changes = dict.fromkeys(change for promotion in undone for change in promotion.changes)
    entry = Conclusion(
        revision=status.stable.revision,
        attempt=status.attempts + 1,
        result="RolledBack",
        reason=reason,
        message=message,
        changes=tuple(changes)[:_MAX_CHANGES],
        at=context.now,
    )
    return status.but(attempts=entry.attempt, history=(entry, *status.history)[:MAX_HISTORY])


def _restart(context: Context, status: Status) -> tuple[Status, str]:
    if not status.stable:
        raise RequestRefusedError("Nothing to restart: there are no pods yet.")
    return status.but(restarted_at=context.now), "Restarting the pods, with none unavailable."


def _release(context: Context, status: Status) -> tuple[Status, str]:
    if status.candidate and status.candidate.is_undo:
        raise RequestRefusedError("An undo is under way. Release it once that has finished.")
    name = context.world.owner.released_name
    status = supersede(context, status, "Released", "the rollout is being released")
    release = status.release or Release(deployment=name, since=context.now)
    return status.but(release=release), f"Handing stable back, as Deployment {name}."


def _diagnose(context: Context, status: Status) -> tuple[Status, str]:
    findings = context.world.findings or ()
    diagnosis = Diagnosis(request=context.world.request or "", at=context.now, findings=findings)
    failed = sum(finding.state == "Failed" for finding in findings)
    return status.but(diagnosis=diagnosis), f"{failed} of {len(findings)} checks failed."


_VERBS: dict[str, Callable[[Context, Status], tuple[Status, str]]] = {
    "restart": _restart,
    "release": _release,
}
WHOLE_ROLLOUT_VERBS = ("undo", *_VERBS, "diagnose")
