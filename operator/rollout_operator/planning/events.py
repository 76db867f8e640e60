"""Events, all from one place: the difference between two statuses."""

from collections.abc import Iterator
from dataclasses import dataclass

from rollout_api.status import Status
from rollout_operator.planning.checking import advice
from rollout_operator.planning.paths import NO_SHADOW
from rollout_operator.planning.releasing import describe_release
from rollout_operator.planning.steps import is_shadowing


@dataclass(frozen=True)
class Event:
    reason: str
    message: str
    is_warning: bool = False


def events_between(old: Status, new: Status) -> tuple[Event, ...]:
    return (*_requests(old, new), *_attempts(old, new), *_release(old, new), *_conditions(old, new))


def _requests(old: Status, new: Status) -> Iterator[Event]:
    if (answer := new.request) and answer != old.request:
        reason = "RequestAccepted" if answer.accepted else "RequestRefused"
        yield Event(reason, f"{answer.request}: {answer.message}", is_warning=not answer.accepted)


def _attempts(old: Status, new: Status) -> Iterator[Event]:
    if new.stable and not old.stable:
        yield Event("FirstRevision", f"Revision {new.stable.revision} is stable: it is the first.")
    concluded = {entry.attempt for entry in old.history}
    for entry in reversed(new.history):
        if entry.attempt not in concluded:
            yield Event(entry.result, entry.describe(), is_warning=entry.result == "RolledBack")
    if not new.candidate:
        return
    if new.attempts != old.attempts:
        yield Event(
            "NewCandidate", f"Attempt {new.attempts} tries revision {new.candidate.revision}."
        )
    if new.check and new.check.verdict == "Passed" and new.check != old.check:
        yield Event("CheckPassed", new.check.message + advice(new.check))
    if new.path and new.path != old.path and (new.path != NO_SHADOW or is_shadowing(old.candidate)):
        passed = new.candidate.shadow and new.candidate.shadow.passed
        yield Event("ShadowPassed" if passed else "PathChosen", new.path)
    if new.promotion and new.promotion != old.promotion:
        yield Event("Promoting", f"Promoting {new.promotion.revision}: {new.promotion.message}.")
    elif new.weight != old.weight:
        yield Event("WeightChanged", f"The canary gets {new.weight}% of tasks.")


def _release(old: Status, new: Status) -> Iterator[Event]:
    if new.release and new.release.done and not (old.release and old.release.done):
        yield Event("Released", describe_release(new))


def _regressions(old: Status, new: Status) -> Iterator[Event]:
    before, after = old.raised("Regressed"), new.raised("Regressed")
    if after and (not before or _regressed(new) - _regressed(old)):
        yield Event("Regressed", after.message, is_warning=True)
    was, now = old.validation, new.validation
    # A new baseline ends the condition too, and that is no recovery.
    if before and not after and was and now and was.since == now.since:
        yield Event("Recovered", f"Revision {now.revision} is past no guard now.")


def _regressed(status: Status) -> set[str]:
    validators = status.validation.validators if status.validation else ()
    return {validator.metric for validator in validators if validator.regression}


def _conditions(old: Status, new: Status) -> Iterator[Event]:
    yield from _regressions(old, new)
    yield from _foresight(old, new)
    for kind in ("Held", "DeadLetters", "Leftover", "LanesLost"):
        before, after = old.raised(kind), new.raised(kind)
        if after and after.reason not in ("MadeAgain", before and before.reason):
            yield Event(after.reason, after.message, is_warning=True)


def _foresight(old: Status, new: Status) -> Iterator[Event]:
    """What is told once in an attempt, however often it comes and goes."""
    if not (now := new.candidate):
        return
    was = old.candidate if old.attempts == new.attempts else None
    has_warned = was and was.forecast and was.forecast.warned
    if now.forecast and now.forecast.warning and not has_warned:
        yield Event("TooLittleTraffic", now.forecast.warning, is_warning=True)
    failed = set(now.failed_advisories) - set(was.failed_advisories if was else ())
    for check in new.analysis.verdict.checks if new.analysis else ():
        if check.metric in failed:
            message = f"{check.summary}. It is advisory, so the rollout goes on."
            yield Event("AdvisoryFailed", message, is_warning=True)
