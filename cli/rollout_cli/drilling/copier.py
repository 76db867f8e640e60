"""A drill's copies of the agent: each is a Job of one isolated pod."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from functools import partial

from rollout_cli.cluster.api_server import Document
from rollout_cli.drilling.jobs import Jobs, job_name
from rollout_cli.drilling.pods import POLL_SECONDS, Pods
from rollout_cli.drilling.proxied_pod import PROXY, with_proxy
from rollout_cli.drilling.proxy_log import ProxyLog
from rollout_cli.drilling.subjects import Subject
from rollout_evals.chaos.copies import Copy, NotRunError
from rollout_evals.chaos.proxy.protocol import Event, Fault, Service
from rollout_operator.edge.workloads import MAX_CAUSE_LENGTH, read_workload

# A kubelet may wait for its next round, a minute and a half, to pass an annotation on.
_ARMING_SECONDS = 120
_STUCK_SECONDS = 20
_STUCK = ("ImagePullBackOff", "ErrImage", "InvalidImageName", "CreateContainer")
_LEAVING_SECONDS = 60


class JobCopier:
    def __init__(
        self, subject: Subject, template: Document, image: str, jobs: Jobs, pods: Pods
    ) -> None:
        self._subject = subject
        self._template = template
        self._image = image
        self._jobs = jobs
        self._pods = pods

    @contextlib.asynccontextmanager
    async def copy(self, services: set[Service], seconds: float) -> AsyncIterator[Copy]:
        subject = self._subject
        job = job_name(subject.owner.names.rollout, f"drill-{secrets.token_hex(3)}")
        template = with_proxy(self._template, subject.setup.settings, services, self._image)
        starting = subject.spec.progress_deadline.total_seconds()
        try:
            await self._jobs.start(job, template, pods=1, longest=seconds)
            pod = await self._ready_pod(job, time.monotonic() + starting)
            yield _PodCopy(job, pod, subject.agent, self._jobs, self._pods)
        finally:
            await self._jobs.remove(job)
            await self.clear(job)

    async def clear(self, job: str | None = None) -> None:
        """Kills the Job's pods, or all, and waits: one that is left would take the next tasks."""
        deadline = time.monotonic() + _LEAVING_SECONDS
        while pods := await self._pods.listed(job):
            if time.monotonic() > deadline:
                raise NotRunError(f"Pod {pods[0]['metadata']['name']} does not go away.")
            for pod in pods:
                await self._pods.kill(pod["metadata"]["name"])
            await asyncio.sleep(POLL_SECONDS)

    async def _ready_pod(self, job: str, deadline: float) -> str:
        moved_at = time.monotonic()
        while True:
            pods = await self._pods.listed(job)
            seen = read_workload(None, pods, datetime.now(UTC)).pods
            if len(pods) == len(seen) == 1 and seen[0].ready:
                return str(pods[0]["metadata"]["name"])
            problem = (seen[0].crash_loop or seen[0].problem or "") if seen else ""
            if seen and not any(reason in problem for reason in _STUCK):
                moved_at = time.monotonic()
            if pods and _has_finished(pods[0], self._subject.agent):
                raise NotRunError("The copy exited as it started.")
            if pods and _exits(pods[0], PROXY):
                raise NotRunError(await self._proxy_failure(pods[0]))
            is_late = time.monotonic() > min(deadline, moved_at + _STUCK_SECONDS)
            if is_late or (seen and seen[0].crash_loop):
                cause = problem or await self._pods.why_none(job) or "its Job has no pod"
                raise NotRunError(f"The copy did not start: {cause[:MAX_CAUSE_LENGTH]}.")
            await asyncio.sleep(POLL_SECONDS)

    async def _proxy_failure(self, pod: Document) -> str:
        said = ""
        with contextlib.suppress(NotRunError):
            said = await self._pods.log(pod["metadata"]["name"], PROXY, 1)
        cause = said.strip()[:MAX_CAUSE_LENGTH] or f"Is {self._image} agentrollout's image?"
        return f"The fault proxy exited. {cause}"


class _PodCopy:
    def __init__(self, job: str, pod: str, agent: str, jobs: Jobs, pods: Pods) -> None:
        self._job, self._pod, self._agent = job, pod, agent
        self._jobs, self._pods = jobs, pods
        self._log = ProxyLog(partial(pods.log, pod, PROXY))
        self._fault = ""
        self._crashes = 0
        self._is_killed = False

    async def inject(self, fault: Fault | None) -> None:
        text = fault.model_dump_json(exclude_none=True) if fault else ""
        if text == self._fault:
            return
        deadline = time.monotonic() + _ARMING_SECONDS
        # The proxy also arms as it starts, which must not be taken for this.
        armings = await self._more_armings_than(0, deadline)
        await self._pods.set_fault(self._pod, text)
        self._fault = text
        await self._more_armings_than(armings, deadline)

    async def events(self) -> list[Event]:
        if not self._is_killed:
            await self._log.read()
        return list(self._log.events)

    async def crashes(self) -> int:
        if self._is_killed:
            return self._crashes
        pods = await self._pods.listed(self._job)
        pod = next((each for each in pods if each["metadata"]["name"] == self._pod), None)
        if not pod or "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] == "Failed":
            raise NotRunError("The copy was evicted or deleted, or had used up its time.")
        if _exits(pod, PROXY) and not _has_finished(pod, self._agent):
            raise NotRunError("The fault proxy exited.")
        self._crashes = _exits(pod, self._agent)
        return self._crashes

    async def kill(self) -> None:
        await self.events()
        self._is_killed = True
        # The pod first: with its Job it would be stopped gracefully.
        await self._pods.kill(self._pod)
        await self._jobs.remove(self._job)

    async def _more_armings_than(self, count: int, deadline: float) -> int:
        while (armings := sum(e.what == "Armed" for e in await self.events())) <= count:
            if time.monotonic() > deadline:
                message = f"The fault did not reach the proxy in {_ARMING_SECONDS}s."
                raise NotRunError(f"{message} {self._log.remark[:MAX_CAUSE_LENGTH]}".strip())
            await asyncio.sleep(POLL_SECONDS)
        return armings


def _exits(pod: Document, container: str) -> int:
    status = _status_of(pod, container)
    state = status.get("state", {})
    is_down = "running" not in state and bool("terminated" in state or status.get("lastState"))
    return int(status.get("restartCount", 0)) + is_down


def _has_finished(pod: Document, container: str) -> bool:
    """Then it is not started again, and the proxy is stopped too."""
    ended = _status_of(pod, container).get("state", {}).get("terminated", {})
    return bool(ended.get("exitCode") == 0)


def _status_of(pod: Document, container: str) -> Document:
    status = pod.get("status", {})
    listed = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return next((each for each in listed if each["name"] == container), {})
