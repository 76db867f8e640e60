"""Which passes over one rollout are news. No I/O, and no clock."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from rollout_api.candidate import Candidate
from rollout_api.notification_targets import Transition
from rollout_api.status import Conclusion, Status
from rollout_operator.notifying.notification import Notification
from rollout_operator.witnessing import Sighting

# A hold is news once it has lasted, and not again until it has been gone for a while.
SETTLING = timedelta(minutes=1)
QUIET = timedelta(hours=1)
# A new process takes an older hold as told, so that an upgrade does not repeat the fleet's.
OLD_HOLD = timedelta(minutes=10)

_TOLD_BY_EVENT: tuple[Transition, ...] = ("Released", "Regressed", "Recovered")


@dataclass(frozen=True)
class _News:
    transition: Transition
    reason: str
    message: str
    subject: Candidate | Conclusion | None = None


class Transitions:
    """Follows one rollout. What it remembers only keeps it from repeating itself."""

    def __init__(self, uid: str) -> None:
        self.uid = uid
        self._last: Status | None = None
        self._started: dict[Transition, int] = {}
        self._held_since: datetime | None = None
        self._told_holds: dict[tuple[int, Transition, str], datetime] = {}

    def see(self, sighting: Sighting, now: datetime) -> list[Notification]:
        news = (
            *_conclusions(sighting),
            *self._starts(sighting),
            *self._holds(sighting, now),
            *(
                _News(transition, event.reason, event.message)
                for event in sighting.events
                for transition in _TOLD_BY_EVENT
                if event.reason == transition
            ),
        )
        notifications = [self._describe(item, sighting, now) for item in news]
        self._last = sighting.status
        return notifications

    def _starts(self, sighting: Sighting) -> Iterator[_News]:
        status, candidate = sighting.status, sighting.status.candidate
        if not candidate or status.promotion:
            return
        for news, is_fresh in _stages_reached(sighting, candidate):
            if self._started.get(news.transition) != candidate.attempt:
                self._started[news.transition] = candidate.attempt
                if self._last or is_fresh:
                    yield news

    def _holds(self, sighting: Sighting, now: datetime) -> Iterator[_News]:
        status = sighting.status
        self._told_holds = {key: at for key, at in self._told_holds.items() if now - at < QUIET}
        held = status.raised("Held")
        if not held:
            self._held_since = None
            return
        transition: Transition = "Degraded" if status.phase == "Degraded" else "Held"
        key = (status.attempts, transition, held.reason)
        is_new = any(event.reason == held.reason for event in sighting.events)
        is_old = not self._last and not is_new and now - held.last_transition_time > OLD_HOLD
        self._held_since = self._held_since or now
        if is_old or key in self._told_holds:
            self._told_holds[key] = now
        elif now - self._held_since >= SETTLING:
            self._told_holds[key] = now
            yield _News(transition, held.reason, held.message, status.candidate)

    def _describe(self, news: _News, sighting: Sighting, now: datetime) -> Notification:
        status, names, subject = sighting.status, sighting.world.owner.names, news.subject
        attempt = subject.attempt if subject else None
        # The pass that ends an attempt may begin the next, which clears the verdicts.
        recent = (status, self._last or status)
        canary = (s.analysis for s in recent if s.analysis and s.analysis.attempt == attempt)
        shadow = (s.comparison for s in recent if s.comparison and s.comparison.attempt == attempt)
        conclusion = subject if isinstance(subject, Conclusion) else None
        revert = None
        if conclusion and conclusion.result == "RolledBack":
            # None where the template has moved on already.
            is_wanted = sighting.world.wanted in (conclusion.revision, None)
            revert = conclusion.changes if is_wanted else None
        return Notification(
            id=str(uuid.uuid4()),
            transition=news.transition,
            at=now,
            namespace=names.namespace,
            rollout=names.rollout,
            phase=status.phase,
            revision=subject.revision if subject else None,
            attempt=attempt,
            stable_revision=status.stable.revision if status.stable else None,
            reason=news.reason,
            message=news.message,
            unproven=bool(conclusion and conclusion.unproven),
            revert=revert,
            canary=next((report.verdict for report in canary), None),
            shadow=next((comparison.verdict for comparison in shadow), None),
        )


def _conclusions(sighting: Sighting) -> Iterator[_News]:
    for event in sighting.events:
        # The newest, because two attempts may end in the same words.
        entry = next((e for e in sighting.status.history if e.describe() == event.message), None)
        if entry and entry.result != "Superseded":
            yield _News(entry.result, entry.reason, event.message, entry)


def _stages_reached(sighting: Sighting, candidate: Candidate) -> Iterator[tuple[_News, bool]]:
    """Each with whether this pass reached it, as far as can be told with no memory."""
    status, run = sighting.status, candidate.shadow
    reasons = {event.reason for event in sighting.events}

    def news(transition: Transition, message: str) -> _News:
        return _News(transition, transition, message, candidate)

    if (check := candidate.check) and check.launched and (report := status.check):
        message = f"Revision {candidate.revision} runs the suite's scenarios, in isolation."
        yield news("CheckStarted", message), not check.passed and sighting.world.check.is_gone
        if report.verdict == "Passed":
            yield news("CheckPassed", report.message), "CheckPassed" in reasons
    if run and run.launched:
        message = f"Revision {candidate.revision} runs on copies of tasks. {status.path}"
        is_fresh = not (run.passed or run.ran_seconds) and sighting.world.shadow.is_gone
        yield news("ShadowStarted", message), is_fresh
    if run and run.passed:
        yield news("ShadowPassed", status.path or ""), "ShadowPassed" in reasons
    if status.weight or candidate.evidence.served_seconds:
        message = f"Revision {candidate.revision} gets {status.weight}% of tasks."
        is_fresh = "WeightChanged" in reasons and not candidate.evidence.served_seconds
        yield news("CanaryStarted", message), is_fresh
