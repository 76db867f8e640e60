"""A rollout's drill pods, through an API server that may be down for a moment."""

import contextlib
from http import HTTPStatus

from rollout_api import keys
from rollout_cli.cluster.api_server import ApiError, ApiServer, Document
from rollout_cli.drilling.jobs import MERGE_PATCH
from rollout_cli.drilling.patience import patiently
from rollout_evals.chaos.copies import NotRunError
from rollout_operator.children import Owner

POLL_SECONDS = 0.25
_JOB_LABEL = "batch.kubernetes.io/job-name"


class Pods:
    """Each method raises `NotRunError` if Kubernetes refuses, or stays down."""

    def __init__(self, api: ApiServer, owner: Owner) -> None:
        self._api = api
        self._namespace = f"/api/v1/namespaces/{owner.names.namespace}"
        self._labels = owner.track_labels("drill")

    async def listed(self, job: str | None = None) -> list[Document]:
        labels = self._labels | ({_JOB_LABEL: job} if job else {})
        query = {"labelSelector": ",".join(map("=".join, labels.items()))}
        found = await patiently(lambda: self._api.call("GET", self._path(), query=query))
        return found["items"] or []

    async def set_fault(self, pod: str, text: str) -> None:
        patch = {"metadata": {"annotations": {keys.ANNOTATION_FAULT: text}}}
        path = self._path(pod)
        await patiently(lambda: self._api.call("PATCH", path, patch, headers=MERGE_PATCH))

    async def log(self, pod: str, container: str, lines: int) -> str:
        query = {"container": container, "tailLines": str(lines)}
        return await patiently(lambda: self._api.text(f"{self._path(pod)}/log", query))

    async def kill(self, pod: str) -> None:
        def delete() -> None:
            try:
                self._api.call("DELETE", self._path(pod), {"gracePeriodSeconds": 0})
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise

        await patiently(delete)

    async def why_none(self, job: str) -> str:
        """Only an Event says that a quota or a policy refused the pod."""
        query = {"fieldSelector": f"involvedObject.name={job},reason=FailedCreate"}
        with contextlib.suppress(NotRunError):
            path = f"{self._namespace}/events"
            found = await patiently(lambda: self._api.call("GET", path, query=query))
            for event in reversed(found["items"] or []):
                return str(event["message"])
        return ""

    def _path(self, pod: str = "") -> str:
        return f"{self._namespace}/pods/{pod}".rstrip("/")
