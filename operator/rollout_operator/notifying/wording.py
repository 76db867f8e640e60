"""A notification as plain text, for people."""

from collections.abc import Iterator

from rollout_api.notification_targets import Transition
from rollout_operator.notifying.notification import Notification

_HEADLINES: dict[Transition, str] = {
    "CheckStarted": "check started",
    "CheckPassed": "check passed",
    "ShadowStarted": "shadow started",
    "ShadowPassed": "shadow passed",
    "CanaryStarted": "canary started",
    "Promoted": "promoted",
    "RolledBack": "rolled back",
    "Held": "held",
    "Degraded": "degraded",
    "Released": "released",
    "Regressed": "regressed in production",
    "Recovered": "recovered",
}

# Chat services find mentions and links even in plain text, and share no way to escape them.
_LOOKALIKES = str.maketrans(
    {
        "@": "\N{FULLWIDTH COMMERCIAL AT}",
        "<": "\N{FULLWIDTH LESS-THAN SIGN}",
        ">": "\N{FULLWIDTH GREATER-THAN SIGN}",
        "[": "\N{FULLWIDTH LEFT SQUARE BRACKET}",
        "]": "\N{FULLWIDTH RIGHT SQUARE BRACKET}",
        "`": "'",
    }
)


def title(notification: Notification) -> str:
    unproven = ", unproven" if notification.unproven else ""
    headline = _HEADLINES[notification.transition]
    return f"{notification.namespace}/{notification.rollout}: {headline}{unproven}"


def body(notification: Notification) -> str:
    return "\n".join(map(_inert, _lines(notification)))


def _lines(notification: Notification) -> Iterator[str]:
    """What to do comes before the numbers, because some services cut a long message short."""
    yield notification.message
    if notification.revert is not None:
        changes = ", ".join(notification.revert) or "the last change to its template or ConfigMaps"
        yield f"What to revert: {changes}."
    if shadow := notification.shadow:
        yield f"Shadow, on {shadow.pairs} tasks:"
        yield from (f"- {check.summary}" for check in shadow.checks)
    if (canary := notification.canary) and canary.canary_tasks:
        yield f"Canary, on {canary.canary_tasks} tasks against {canary.stable_tasks} on stable:"
        yield from (f"- {check.summary}" for check in canary.checks)


def _inert(line: str) -> str:
    return "".join(c if c.isprintable() else " " for c in line).translate(_LOOKALIKES)
