"""Jobs that Kubernetes removes soon after the runner dies, because it stops extending them."""

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from rollout_api import keys
from rollout_cli.cluster.api_server import ApiError, ApiServer, Document
from rollout_cli.drilling.patience import OUTAGE_SECONDS, patiently
from rollout_cli.errors import InputError
from rollout_evals.chaos.copies import NotRunError
from rollout_operator.children import Owner
from rollout_operator.revisions import digest

LEASE_SECONDS = OUTAGE_SECONDS
MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}

_LABEL_RUN = f"{keys.GROUP}/run"
_MAX_LABEL_LENGTH = 63
_RENEWAL_SECONDS = 5
_READING_SECONDS = 10  # An agent that exits with 0 ends its Job, and the drill must still see it.
_RESTARTS = 1000  # The Job must not end because its agent crashes.


def job_name(rollout: str, ending: str) -> str:
    """It becomes a label's value, and a rollout's name alone may fill that."""
    if len(name := f"{rollout}-{ending}") <= _MAX_LABEL_LENGTH:
        return name
    ending = f"-{digest(rollout)}-{ending}"
    return rollout[: _MAX_LABEL_LENGTH - len(ending)] + ending


class TakenError(InputError):
    """Another run has a Job of that name."""


@dataclass
class _Held:
    uid: str
    began: float
    longest: float
    on_lost: Callable[[], None]


class Jobs:
    def __init__(self, api: ApiServer, owner: Owner) -> None:
        self._api = api
        self._owner = owner
        self._path = f"/apis/batch/v1/namespaces/{owner.names.namespace}/jobs"
        self._run = secrets.token_hex(8)
        self._held: dict[str, _Held] = {}
        # One thread, so that a removal follows a creation whose caller was cancelled.
        self._writer = ThreadPoolExecutor(1)

    @contextlib.asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        """At its end, removes all that are left, the first one last."""
        renewals = asyncio.create_task(self._keep_renewing())
        try:
            yield
        finally:
            renewals.cancel()
            await patiently(self._remove_all, self._writer)
            self._writer.shutdown(wait=False)

    async def start(
        self,
        name: str,
        template: Document,
        pods: int,
        longest: float = math.inf,
        on_lost: Callable[[], None] = lambda: None,
    ) -> None:
        """It ends after `longest` seconds, whatever the runner does."""
        job = {
            "metadata": self._owner.metadata(
                name, {keys.LABEL_TRACK: "drill", _LABEL_RUN: self._run}
            ),
            "spec": {
                "parallelism": pods,
                "backoffLimit": _RESTARTS,
                "activeDeadlineSeconds": math.ceil(min(LEASE_SECONDS, longest)),
                "ttlSecondsAfterFinished": _READING_SECONDS if pods else 0,
                "template": template | {"spec": template["spec"] | {"restartPolicy": "OnFailure"}},
            },
        }

        def create() -> None:
            began, uid = time.monotonic(), self._create(name, job)["metadata"]["uid"]
            self._held[name] = _Held(uid, began, longest, on_lost)

        await patiently(create, self._writer)

    async def remove(self, name: str) -> None:
        """It insists, because a Job that is left replaces its pod, which takes the next tasks."""
        try:
            await patiently(partial(self._remove, name), self._writer)
        except NotRunError:
            self._held.pop(name, None)
            raise

    def _create(self, name: str, job: Document) -> Document:
        try:
            return self._api.call("POST", self._path, job)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
        # It may be from a try whose answer was lost. An empty patch reads it with no further right.
        found = self._api.call("PATCH", f"{self._path}/{name}", {}, headers=MERGE_PATCH)
        if found["metadata"].get("labels", {}).get(_LABEL_RUN) != self._run:
            raise TakenError(
                f"Another run has Job {name}. If that run was killed, it goes in {LEASE_SECONDS}s."
            )
        return found

    def _remove_all(self) -> None:
        for name in reversed([*self._held]):
            with contextlib.suppress(ApiError):  # Then its deadline does it.
                self._remove(name)

    def _remove(self, name: str) -> None:
        if held := self._held.get(name):
            options = {"propagationPolicy": "Background", "preconditions": {"uid": held.uid}}
            try:
                self._api.call("DELETE", f"{self._path}/{name}", options)
            except ApiError as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise
            self._held.pop(name, None)

    async def _keep_renewing(self) -> None:
        async def renew(name: str, held: _Held) -> None:
            is_alive = await asyncio.to_thread(self._renew, name, held)
            if not is_alive and self._held.pop(name, None) is not None:
                held.on_lost()

        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            # Side by side, so that calls which hang do not add up to a lease.
            await asyncio.gather(*(renew(*each) for each in self._held.copy().items()))

    def _renew(self, name: str, held: _Held) -> bool:
        seconds = min(time.monotonic() - held.began + LEASE_SECONDS, held.longest)
        # With the uid it fails if another run has that name by now.
        patch = {
            "metadata": {"uid": held.uid},
            "spec": {"activeDeadlineSeconds": math.ceil(seconds)},
        }
        try:
            self._api.call("PATCH", f"{self._path}/{name}", patch, headers=MERGE_PATCH)
        except ApiError as error:
            return error.may_pass or error.status == HTTPStatus.UNAUTHORIZED
        return True
