"""Killing one pod of a workload, and waiting until the workload is whole again."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from rollout_backends.errors import BackendError
from rollout_cli.cluster.api_server import ApiServer, Document
from rollout_cli.drilling.patience import patiently
from rollout_cli.drilling.real.guards import is_ready
from rollout_evals.chaos.copies import NotRunError

POLL_SECONDS = 0.5


@contextlib.asynccontextmanager
async def without(
    api: ApiServer,
    victim: Document,
    listed: Callable[[], Awaitable[list[Document]]],
    grace_seconds: int,
    return_seconds: float,
) -> AsyncIterator[None]:
    """Entered once the pod is gone, and left once as many pods are ready as before."""
    namespace, name, uid = (victim["metadata"][key] for key in ("namespace", "name", "uid"))

    async def until(condition: Callable[[list[Document]], bool], complaint: str) -> None:
        deadline = time.monotonic() + return_seconds
        while not condition(await listed()):
            if time.monotonic() > deadline:
                message = f"Pod {namespace}/{name} was deleted, and {complaint}"
                raise NotRunError(f"{message} after {return_seconds:,.0f} s. Look at it now.")
            await asyncio.sleep(POLL_SECONDS)

    before = await listed()
    if not all(map(is_ready, before)):  # Another run may have taken one just now.
        raise NotRunError(f"No pod was deleted. One beside {name} is no longer ready.")
    # With the uid, a repeated request cannot take the pod's successor as well.
    options = {"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": uid}}
    path = f"/api/v1/namespaces/{namespace}/pods/{name}"
    await patiently(lambda: api.call("DELETE", path, options))
    await until(lambda pods: all(p["metadata"]["uid"] != uid for p in pods), "is still there")
    trouble = None
    try:
        yield
    except (NotRunError, BackendError) as error:
        trouble = error
    await until(lambda pods: sum(map(is_ready, pods)) >= len(before), "none is ready in its place")
    if trouble:
        raise NotRunError(f"Pod {namespace}/{name} was deleted, and replaced. {trouble}")
