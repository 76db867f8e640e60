"""The operator process: it waits for its CRD, stands by, and reconciles while it leads."""

import asyncio
import contextlib
import gc
import logging
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from http import HTTPStatus

from kubernetes.aio.client import ApiClient

from agentrollout.stopping import run_until
from rollout_api.connections import Connections
from rollout_backends.names import Names
from rollout_backends.running import Address, listening, stop_on_signals
from rollout_backends.stores.opening import Stores
from rollout_operator.edge.brokers import open_brokers
from rollout_operator.edge.kube import ROLLOUTS, Kube, KubeError, load_configuration
from rollout_operator.election import Election
from rollout_operator.metrics import RolloutMetrics
from rollout_operator.notifying import Notifier
from rollout_operator.reconciling import Reconciler
from rollout_operator.watching import watching
from rollout_operator.witnessing import Witness
from rollout_operator.work_queue import WorkQueue

_LAST_PASS_SECONDS = 2.0
_API_CONNECTIONS = 32  # Each has a TLS buffer of 256 KiB.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    lease: timedelta
    """Of a canary's share."""
    namespaces: tuple[str, ...]
    """Empty for all."""
    max_concurrent: int
    election_namespace: str | None
    listen: Address | None


def run(connections: Connections, settings: Settings) -> None:
    """Reconcile until SIGTERM or SIGINT."""
    # Without it, Kopf looks up its user's name, and crashes under a UID that has none.
    os.environ.setdefault("POD_ID", socket.gethostname())

    gc.freeze()  # Or each full collection would stop the event loop to visit every module.

    async def main() -> None:
        configuration = await load_configuration()
        configuration.connection_pool_maxsize = _API_CONNECTIONS
        # The Lease has its own, so that it never waits for a connection behind a fleet's passes.
        async with ApiClient(configuration) as api, ApiClient(configuration) as lease_api:
            await _Operator(api, lease_api, connections, settings).serve()

    asyncio.run(main())


class _Operator:
    def __init__(
        self, api: ApiClient, lease_api: ApiClient, connections: Connections, settings: Settings
    ) -> None:
        self._api = api
        self._connections = connections
        self._settings = settings
        self._stop = asyncio.Event()
        self._waiting: str | None = "Starting."
        self._queue: WorkQueue | None = None
        self._stores = Stores(connections)  # Slow to load, so before a standby is ready.
        self._notifier = Notifier(connections)
        self._metrics = RolloutMetrics()
        self._witnesses: list[Witness] = [self._metrics, self._notifier]
        self._election = None
        if settings.election_namespace:
            # A Lease in a pod's name is from its last run. But a host may run two operators.
            is_pod = "KUBERNETES_SERVICE_HOST" in os.environ
            host = socket.gethostname() + ("" if is_pod else f"-{os.getpid()}")
            identity = os.getenv("POD_NAME") or host
            self._election = Election(Kube(lease_api, settings.election_namespace), identity)

    def why_stuck(self) -> str | None:
        return self._queue.why_stuck() if self._queue else None

    def why_unready(self) -> str | None:
        return self._waiting or (self._election.complaint if self._election else None)

    async def serve(self) -> None:
        stop_on_signals(self._stop)
        async with (
            listening(self._settings.listen, self, self._metrics.exposition),
            contextlib.AsyncExitStack() as stack,
        ):
            stack.push_async_callback(self._notifier.close)
            if not await run_until(self._stop, self._wait_for_crd()):
                return
            if self._election:
                await self._election.run(self._lead, self._stop)
            else:
                await self._lead()

    async def _wait_for_crd(self) -> None:
        """Kopf would go on running without ever watching a kind that was missing at its start."""
        while cause := await _why_unlistable(self._api, self._settings.namespaces):
            waiting = f"Waiting until AgentRollouts can be listed. {cause}"
            if waiting != self._waiting:
                logger.warning("%s", waiting)
            self._waiting = waiting
            await asyncio.sleep(1)
        self._waiting = None

    async def _lead(self) -> None:
        """Nothing outlives one term as leader: another may have acted before the next."""
        settings, stores = self._settings, self._stores
        async with contextlib.AsyncExitStack() as stack:
            brokers = await stack.enter_async_context(open_brokers(self._connections))
            stack.push_async_callback(stores.close)
            reconciler = Reconciler(
                self._api,
                brokers,
                self._connections,
                stores,
                settings.lease,
                self._witnesses,
                settings.max_concurrent,
            )
            stack.push_async_callback(reconciler.close)
            if not await run_until(self._stop, self._start(reconciler)):
                return

            async def reconcile(
                names: Names, wake: Callable[[], None], is_woken: bool
            ) -> timedelta | None:
                # A process that was frozen wakes all its timers at once, the Lease's among them.
                if self._election and not self._election.is_leading:
                    wake()
                    return timedelta(seconds=1)
                return await reconciler.reconcile(names, wake, is_woken)

            queue = self._queue = WorkQueue(
                reconcile, reconciler.with_share.__contains__, reconciler.connection_of
            )
            stack.callback(self._forget, queue)
            stack.push_async_callback(queue.close)
            for names in reconciler.with_share:
                queue.wake(names)  # Their leases are running out.
            watches = await stack.enter_async_context(
                watching(reconciler, queue, settings.namespaces)
            )
            stack.push_async_callback(queue.close)  # First: the watches are slow to end.
            stop_on_signals(self._stop)  # Kopf has taken them.
            stopped = asyncio.create_task(self._stop.wait())
            stack.callback(stopped.cancel)
            ended, _ = await asyncio.wait([stopped, *watches], return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
            self._stop.set()
            await queue.finish_passes(_LAST_PASS_SECONDS)

    async def _start(self, reconciler: Reconciler) -> None:
        scopes = [[namespace] for namespace in self._settings.namespaces] or [[]]
        while scopes:
            try:
                await reconciler.start(scopes[-1])
            except KubeError as error:
                logger.warning("Cannot list AgentRollouts. %s", error)
                # A namespace that was deleted takes its Role along, and must not stop the rest.
                if not (scopes[-1] and error.status == HTTPStatus.FORBIDDEN):
                    await asyncio.sleep(1)
                    continue
            scopes.pop()

    def _forget(self, queue: WorkQueue) -> None:
        """A standby must not export what it last saw as leader."""
        for names in queue.rollouts:
            for witness in self._witnesses:
                witness.forget(names)


async def _why_unlistable(api: ApiClient, namespaces: Sequence[str]) -> str | None:
    """None once rollouts can be listed anywhere: one deleted namespace must not stop the rest."""
    cause = None
    for namespace in namespaces or ["default"]:
        try:
            await Kube(api, namespace).children(ROLLOUTS, "none", metadata_only=True)
            is_announced = await Kube(api, None).announces(ROLLOUTS)
        except KubeError as error:
            is_missing = error.status == HTTPStatus.NOT_FOUND
            cause = "Install manifests/crd.yaml." if is_missing else str(error)
        else:
            return None if is_announced else "The API server has yet to announce them."
    return cause
