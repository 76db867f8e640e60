"""What the phase functions take and give, and the ways that an attempt begins and ends."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from rollout_api.candidate import Candidate, ShadowRun
from rollout_api.keys import ANNOTATION_REQUEST
from rollout_api.spec import Spec
from rollout_api.state import Fault
from rollout_api.status import Conclusion, Result, Status

if TYPE_CHECKING:  # The plugin imports this module, and must not load the backends.
    from rollout_operator.planning.world import World

MAX_HISTORY = 20
MAX_FORMER_STABLE = 5
# These mark the approval of one stage, so that one which comes late cannot skip the next.
CHECK_ONLY = "check"
SHADOW_ONLY = "shadow"


@dataclass(frozen=True)
class Context:
    spec: Spec
    world: "World"
    now: datetime

    @property
    def is_paused(self) -> bool:
        # While the spec's revision is unknown, the candidate may be one that is no longer wanted.
        return self.spec.paused or self.world.wanted is None

    @property
    def could_work(self) -> bool:
        """Only such time counts against a track's pods."""
        return self.spec.replicas > 0 and self.world.origin is not None

    @property
    def scrape_lag(self) -> timedelta:
        """A sample can include tasks that finished this long before it."""
        return 2 * self.world.evidence_delay

    @property
    def report_lag(self) -> timedelta:
        """Time for a finished task's result to be published, scraped and seen."""
        return self.scrape_lag + self.world.evidence_delay + timedelta(seconds=2)

    @property
    def answer_time(self) -> timedelta:
        """Time for the slowest task to finish, and for its result to be seen."""
        return self.spec.tasks.timeout + self.report_lag

    def has_slot_for(self, candidate: Candidate) -> bool:
        """A repair does not queue."""
        return self.world.has_slot or (candidate.fixes_broken_stable and self.could_work)

    def is_overdue(self, since: datetime | None, extra: timedelta = timedelta(0)) -> bool:
        return since is not None and self.now - since > self.spec.progress_deadline + extra

    def command(self, verb: str, subject: Candidate | Conclusion) -> str:
        names, request = self.world.owner.names, f"{verb}/{subject.revision}/{subject.attempt}"
        if verb == "promote" and isinstance(subject, Candidate) and is_isolated(subject):
            request += f"/{stage_mark(subject)}"
        if request == self.world.request:
            request += "/again"  # The same value would not be answered twice.
        return (
            f"kubectl annotate --overwrite -n {names.namespace} aro {names.rollout} "
            f"{ANNOTATION_REQUEST}={request}"
        )


@dataclass(frozen=True)
class Note:
    """Where a rollout stands, for people."""

    reason: str
    summary: str
    """A few words, for a column of `kubectl get`."""
    message: str
    held: bool = False
    """It needs a person."""

    @classmethod
    def holding(cls, fault: Fault) -> "Note":
        return cls(fault.reason, f"Held: {fault.reason}", fault.message, held=True)

    @classmethod
    def paused(cls, what: str) -> "Note":
        return cls("Paused", "Paused", f"{what} once spec.paused is false.")

    @classmethod
    def waiting_for_stable(cls) -> "Note":
        return cls("WaitingForStable", "Waiting", "Stable has not yet pulled from its lane.")

    @classmethod
    def waiting_for_slot(cls) -> "Note":
        message = (
            "As many rollouts as the operator's --max-concurrent allows are under way. This one "
            "starts when one of them ends or is held."
        )
        return cls("WaitingForSlot", "Queued", message)

    @classmethod
    def awaiting_approval(cls, context: Context, candidate: Candidate, why: str) -> "Note":
        message = f"{why}. To promote it, run: {context.command('promote', candidate)}"
        return cls.holding(Fault(reason="AwaitingApproval", message=message))


@dataclass(frozen=True)
class Step:
    status: Status
    note: Note | None = None
    """None if the phase has ended, so that the next one has its say."""


def is_shadowing(candidate: Candidate | None) -> bool:
    return bool(candidate and candidate.shadow and not candidate.shadow.passed)


def is_checking(candidate: Candidate | None) -> bool:
    return bool(candidate and candidate.check and not candidate.check.passed)


def is_isolated(candidate: Candidate | None) -> bool:
    return is_checking(candidate) or is_shadowing(candidate)


def stage_mark(candidate: Candidate | None) -> str | None:
    """None for a canary."""
    if is_checking(candidate):
        return CHECK_ONLY
    return SHADOW_ONLY if is_shadowing(candidate) else None


def shadow_of(status: Status) -> tuple[Candidate, ShadowRun]:
    assert status.candidate
    assert status.candidate.shadow
    return status.candidate, status.candidate.shadow


def with_shadow_run(status: Status, **changes: object) -> Status:
    candidate, run = shadow_of(status)
    return status.but(candidate=candidate.but(shadow=run.but(**changes)))


class RequestRefusedError(Exception):
    pass


def begin_attempt(context: Context, status: Status, revision: str, *, skip: bool = False) -> Status:
    candidate = Candidate(
        revision=revision,
        attempt=status.attempts + 1,
        began_at=context.now,
        changes=context.world.changes if revision == context.world.wanted else (),
        skips_analysis=skip,
        fixes_broken_stable=not context.world.stable.is_working,
    )
    status = status.but(path=None, check=None, comparison=None, analysis=None)
    return status.but(candidate=candidate, attempts=candidate.attempt)


def decide_promotion(
    context: Context, status: Status, reason: str, message: str, *, unproven: bool
) -> Status:
    assert status.candidate
    promotion = _conclusion(context, status.candidate, "Promoted", reason, message)
    return status.but(
        promotion=promotion.but(unproven=unproven),
        candidate=status.candidate.but(troubled_since=None, accountable_since=None),
    )


def roll_back(context: Context, status: Status, reason: str, message: str) -> Status:
    assert status.candidate
    return close(status, _conclusion(context, status.candidate, "RolledBack", reason, message))


def supersede(context: Context, status: Status, reason: str, message: str) -> Status:
    if not status.candidate:
        return status
    return close(status, _conclusion(context, status.candidate, "Superseded", reason, message))


def close(status: Status, conclusion: Conclusion) -> Status:
    history = (conclusion, *status.history)[:MAX_HISTORY]
    return status.but(candidate=None, promotion=None, weight=0, history=history)


def rejection(status: Status, revision: str | None) -> Conclusion | None:
    """The rollback that keeps a revision from being tried again."""
    latest = next((entry for entry in status.history if entry.revision == revision), None)
    is_stable = status.stable and status.stable.revision == revision
    return latest if latest and latest.result == "RolledBack" and not is_stable else None


def _conclusion(
    context: Context, candidate: Candidate, result: Result, reason: str, message: str
) -> Conclusion:
    return Conclusion(
        revision=candidate.revision,
        attempt=candidate.attempt,
        result=result,
        reason=reason,
        message=message,
        changes=candidate.changes,
        at=context.now,
    )
