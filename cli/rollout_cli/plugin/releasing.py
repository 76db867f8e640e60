"""`release`: handing agents back to plain Deployments, all at once."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal

from rollout_api import keys
from rollout_cli.cluster.api_server import ApiError, Document
from rollout_cli.cluster.rollouts import NotInstalledError, Rollouts, polling
from rollout_cli.errors import Exit, InputError
from rollout_cli.output import answer, remark
from rollout_cli.plugin import requesting
from rollout_cli.plugin.standing import Standing


@dataclass(frozen=True)
class Progress:
    state: Literal["Released", "Refused", "Unanswered", "Held", "Waiting"]
    message: str


class _Releaser:
    def __init__(self, rollouts: Rollouts) -> None:
        self._rollouts = rollouts
        self._user = requesting.caller(rollouts.api)
        self._sent: dict[str, str] = {}

    def advance(self, now: Standing) -> Progress:
        status, release = now.status, now.status.release
        if release and release.done and not _has_finalizer(now):
            return Progress("Released", f"It runs as Deployment {release.deployment}.")
        if release or now.is_being_deleted:
            return Progress("Held" if now.hold else "Waiting", now.message)
        subject, sent = requesting.about_stable("release", status), self._sent.get(now.title)
        if sent and status.request and status.request.request == sent:
            # A refusal for naming what has changed meanwhile is no reason to give up.
            if sent.startswith(f"{subject}/"):
                state: Literal["Waiting", "Refused"]
                state = "Waiting" if status.request.accepted else "Refused"
                return Progress(state, status.request.message)
            sent = None
        if not sent or now.request != sent:
            self._sent[now.title] = request = requesting.signed(subject, self._user)
            requesting.put(self._rollouts.beside(now.document), now, request)
        return Progress("Unanswered", "Waiting for the operator's answer.")

    def give_up(self, last: Standing) -> Progress:
        rollouts = self._rollouts.beside(last.document)
        now = requesting.withdraw(rollouts, last.name, self._sent[last.title])
        if now.status.release:
            return Progress("Waiting", now.message)
        message = f"No operator answered, so the request was withdrawn. {requesting.IS_IT_RUNNING}"
        return Progress("Unanswered", message)


def release(
    rollouts: Rollouts, name: str | None, everywhere: bool, seconds: float, form: str
) -> Exit:
    releaser = _Releaser(rollouts)

    def read() -> list[Document]:
        if name is not None:
            return [rollouts.get(name)]
        try:
            return rollouts.every(everywhere=everywhere)
        except NotInstalledError:
            return []
        except ApiError as error:
            # A deleted namespace takes its Role along, and must not fail an uninstall.
            if error.status == HTTPStatus.FORBIDDEN and not everywhere and _is_gone(rollouts):
                return []
            raise

    def advance() -> list[tuple[Standing, Progress]]:
        return [(now, _advance(releaser, rollouts, now)) for now in map(Standing, read())]

    told: dict[str, Progress] = {}
    latest: list[tuple[Standing, Progress]] = []
    for latest in polling(advance, seconds):
        for now, progress in latest:
            if progress.state in ("Held", "Waiting") and told.get(now.title) != progress:
                remark(f"{now.title}: {progress.message}")
            told[now.title] = progress
        if all(progress.state in ("Released", "Refused") for _, progress in latest):
            break
    ends = {
        now.title: releaser.give_up(now) if progress.state == "Unanswered" else progress
        for now, progress in latest
    }
    return _conclude(ends, form)


def _is_gone(rollouts: Rollouts) -> bool:
    try:
        return rollouts.api.find(f"/api/v1/namespaces/{rollouts.namespace}") is None
    except ApiError:
        return False


def _advance(releaser: _Releaser, rollouts: Rollouts, now: Standing) -> Progress:
    try:
        return releaser.advance(now)
    except InputError:
        if rollouts.api.find(rollouts.beside(now.document).path(now.name)):
            raise
        return Progress("Waiting", "It was just deleted.")


def _conclude(ends: dict[str, Progress], form: str) -> Exit:
    document = [{"rollout": title, **vars(end)} for title, end in ends.items()]
    lines = [
        f"{title} is {'' if end.state == 'Released' else 'not '}released. {end.message}"
        for title, end in ends.items()
    ]
    answer(form, document, *lines or ["There is no rollout to release."])
    left = {end.state for end in ends.values()} - {"Released"}
    if not left:
        return Exit.SUCCESS
    return Exit.REJECTED if "Refused" in left else Exit.HELD if "Held" in left else Exit.TIMED_OUT


def _has_finalizer(standing: Standing) -> bool:
    """With the operator gone, it would block the rollout's deletion for ever."""
    return keys.FINALIZER in standing.document["metadata"].get("finalizers", ())
