"""The annotation `agentrollout.dev/request`: VERB/REVISION/ATTEMPT, answered once."""

import re
from collections.abc import Callable

from rollout_api.candidate import Candidate
from rollout_api.status import Acknowledgement, Conclusion, Status
from rollout_operator.planning.checking import skip_check
from rollout_operator.planning.judging import is_proven
from rollout_operator.planning.operating import WHOLE_ROLLOUT_VERBS, carry_out_on_rollout
from rollout_operator.planning.paths import go_on_to_canary
from rollout_operator.planning.steps import (
    CHECK_ONLY,
    SHADOW_ONLY,
    Context,
    RequestRefusedError,
    begin_attempt,
    decide_promotion,
    is_checking,
    is_shadowing,
    rejection,
    roll_back,
    with_shadow_run,
)

MAX_LENGTH = 128

# Anything after a further slash only makes the value new, to ask the same thing again.
_REQUEST = re.compile(r"([a-z]+)/(\w+)/([0-9]+)(?:/([^/]*).*)?")


def answer_request(context: Context, status: Status) -> Status:
    if not context.world.request:
        return status.but(request=None)
    request = context.world.request[: MAX_LENGTH + 1]
    if status.request and status.request.request == request:
        return status
    try:
        answered, message = _carry_out(context, status, request)
    except RequestRefusedError as refusal:
        answer = Acknowledgement(request=request, accepted=False, message=str(refusal))
    else:
        answer = Acknowledgement(request=request, accepted=True, message=message)
        status = _with_record(status, answered, request)
    return status.but(request=answer)


def is_open_diagnosis(request: str | None, status: Status) -> bool:
    is_answered = status.request and status.request.request == request
    return bool(request and request.strip().lower().startswith("diagnose/") and not is_answered)


def _with_record(before: Status, after: Status, request: str) -> Status:
    """What a request decided says so."""
    known = {entry.attempt for entry in before.history}
    history = tuple(e if e.attempt in known else e.but(request=request) for e in after.history)
    if after.promotion and after.promotion != before.promotion:
        after = after.but(promotion=after.promotion.but(request=request))
    return after.but(history=history)


def _carry_out(context: Context, status: Status, request: str) -> tuple[Status, str]:
    parts = _REQUEST.fullmatch(request.strip().lower())
    if not parts or parts[1] not in _ALL_VERBS or len(request) > MAX_LENGTH:
        raise RequestRefusedError(
            f"A request is VERB/REVISION/ATTEMPT, where VERB is one of {', '.join(_ALL_VERBS)}, "
            f"in at most {MAX_LENGTH} characters."
        )
    if context.world.deleted_at:
        raise RequestRefusedError("The rollout is being deleted.")
    verb, revision, attempt, word = parts.groups()
    if verb in WHOLE_ROLLOUT_VERBS:
        return carry_out_on_rollout(context, status, verb, revision, int(attempt))
    subject: Candidate | Conclusion | None = status.candidate
    if status.release:
        raise RequestRefusedError("The rollout is being released.")
    if verb == "retry":
        subject = None if subject else rejection(status, context.world.wanted)
        if not subject:
            raise RequestRefusedError(
                "Nothing to retry: the template's revision is not rolled back."
            )
    elif not subject:
        raise RequestRefusedError(f"Nothing to {verb}: there is no candidate.")
    if (revision, int(attempt)) != (subject.revision, subject.attempt):
        raise RequestRefusedError(
            f"It names another revision or attempt. To {verb} the current one, run: "
            f"{context.command(verb, subject)}"
        )
    if (verb == "compare" or (verb, word) == ("promote", SHADOW_ONLY)) and (
        status.promotion or not is_shadowing(status.candidate)
    ):
        raise RequestRefusedError("It is for a shadow, and this attempt is not in one.")
    if (verb, word) == ("promote", CHECK_ONLY) and not is_checking(status.candidate):
        raise RequestRefusedError("It is for a check, and this attempt is not in one.")
    return _VERBS[verb](context, status)


def _promote(context: Context, status: Status) -> tuple[Status, str]:
    if status.promotion:
        return status, "It is being promoted already."
    if is_checking(status.candidate):
        why = f"It was approved by the request {context.world.request}."
        return skip_check(status, why), "Going on to the next stage, unchecked."
    if is_shadowing(status.candidate):
        why = f"it was approved by the request {context.world.request}"
        return go_on_to_canary(status, why), "Going on to the canary."
    proven = is_proven(context, status)
    message = "it passed, and was approved" if proven else "requested before it had passed"
    status = decide_promotion(context, status, "Requested", message, unproven=not proven)
    return status, "Promoting."


def _compare(context: Context, status: Status) -> tuple[Status, str]:
    return with_shadow_run(status, compare_requested=True), "Comparing."


def _abort(context: Context, status: Status) -> tuple[Status, str]:
    return roll_back(context, status, "Aborted", "aborted on request"), "Rolling back."


def _retry(context: Context, status: Status) -> tuple[Status, str]:
    assert context.world.wanted
    status = begin_attempt(context, status, context.world.wanted)
    return status, f"Starting attempt {status.attempts}, with no old evidence."


_VERBS: dict[str, Callable[[Context, Status], tuple[Status, str]]] = {
    "promote": _promote,
    "abort": _abort,
    "retry": _retry,
    "compare": _compare,
}
_ALL_VERBS = (*_VERBS, *WHOLE_ROLLOUT_VERBS)
