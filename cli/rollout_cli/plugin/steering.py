"""The request that a verb stands for, given where the rollout stands."""

from rollout_api.candidate import Candidate
from rollout_api.status import Conclusion
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.errors import Exit, RefusedError
from rollout_cli.output import answer
from rollout_cli.plugin import requesting
from rollout_cli.plugin.standing import Standing
from rollout_cli.plugin.wanted import wanted_revision
from rollout_operator.planning.steps import rejection, stage_mark


def steer(
    rollouts: Rollouts, command: str, name: str, revision: str | None, seconds: float, form: str
) -> Exit:
    seen = Standing(rollouts.get(name))
    subject = _subject(rollouts, seen, command, revision)
    acknowledgement, _ = requesting.send(rollouts, seen, subject, seconds)
    said = (
        acknowledgement.message
        if acknowledgement.accepted
        else f"Refused. {acknowledgement.message}"
    )
    answer(
        form, acknowledgement.to_wire(), f"{seen.title}, revision {subject.split('/')[1]}: {said}"
    )
    return Exit.SUCCESS if acknowledgement.accepted else Exit.REJECTED


def _subject(rollouts: Rollouts, seen: Standing, command: str, revision: str | None) -> str:
    status, verb = seen.status, command.partition("-")[0]
    if verb == "restart":
        return requesting.about_stable(verb, status)
    if verb == "undo":
        return f"undo/{_former(seen, revision)}/{status.attempts}"
    attempt = _rejected(rollouts, seen) if verb == "retry" else _candidate(seen, verb)
    if revision is not None and revision != attempt.revision:
        raise RefusedError(
            f"Nothing was sent: it would {verb} revision {attempt.revision}, not {revision}."
        )
    subject = f"{verb}/{attempt.revision}/{attempt.attempt}"
    if verb != "promote":
        return subject
    stage = command.partition("-")[2] or (not status.promotion and stage_mark(status.candidate))
    return f"{subject}/{stage}" if stage else subject


def _candidate(seen: Standing, verb: str) -> Candidate:
    if not seen.status.candidate:
        raise RefusedError(
            f"Nothing to {verb}: {seen.title} is {seen.status.phase}, with no candidate."
        )
    return seen.status.candidate


def _rejected(rollouts: Rollouts, seen: Standing) -> Conclusion:
    # Not simply the latest rollback: the template may have returned to an earlier one's revision.
    rejected = rejection(seen.status, wanted_revision(rollouts, seen).id)
    if seen.status.candidate or not rejected:
        raise RefusedError("Nothing to retry: the template's revision is not rolled back.")
    return rejected


def _former(seen: Standing, revision: str | None) -> str:
    former = seen.status.former_stable
    if not former:
        raise RefusedError(f"Nothing to undo: {seen.title} has had no other stable revision.")
    if revision is not None and revision not in former:
        raise RefusedError(f"It cannot return to {revision}, only to {', '.join(former)}.")
    if revision:
        return revision
    if seen.status.candidate:
        raise RefusedError(
            "An attempt is under way. To keep stable, abort it. To go back further, give --to with "
            f"one of {', '.join(former)}."
        )
    # So that an undo which is run twice does not bring back what it has just removed.
    if rejection(seen.status, former[0]):
        raise RefusedError(
            f"The last stable revision, {former[0]}, was rolled back or undone. Give --to with one "
            f"of {', '.join(former)}."
        )
    return former[0]
