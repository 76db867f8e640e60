"""Kopf watches the rollouts, and we their children. Both only wake the work queue."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Collection, Coroutine, Iterator, Sequence
from typing import Any

import kopf
from kubernetes.aio.client import ApiClient

from rollout_api import keys
from rollout_backends.names import Names
from rollout_operator.child_watches import keep_watching
from rollout_operator.edge.kube import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    PODS,
    TIMEOUT_SECONDS,
    WATCH_SECONDS,
    Kube,
    load_configuration,
)
from rollout_operator.reconciling import Reconciler
from rollout_operator.revisions import Document
from rollout_operator.work_queue import WorkQueue


@contextlib.asynccontextmanager
async def watching(
    reconciler: Reconciler, queue: WorkQueue, namespaces: Sequence[str]
) -> AsyncIterator[Collection[asyncio.Task[Any]]]:
    """Yields the tasks, none of which ends by itself unless the watching has failed.

    Not `kopf.operator`, which lingers at its end and then cancels tasks that are not its own.
    """
    configuration = await load_configuration()
    configuration.connection_pool_maxsize = 0  # No limit: each watch holds a connection.
    api = ApiClient(configuration)
    stopped = asyncio.Event()  # Unless it is set, Kopf kills the process a while after its end.
    of_kopf = await kopf.spawn_tasks(
        registry=_handlers(reconciler, queue),
        settings=_settings(),
        clusterwide=not namespaces,
        namespaces=namespaces,
        standalone=True,
        stop_flag=stopped,
    )
    scopes: Sequence[str | None] = namespaces or (None,)
    ours = [each for scope in scopes for each in _child_watches(api, reconciler, queue, scope)]
    tasks = [*of_kopf, *map(asyncio.create_task, ours)]
    try:
        yield tasks
    finally:
        stopped.set()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await api.close()  # type: ignore[no-untyped-call]


class _EndlessBackOffs:
    """Kopf's own run out, and then one namespace that it may not watch ends all its watches."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain((1, 1, 2, 3, 5), itertools.repeat(10))


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """Kopf would copy each rollout at each event, for a kind of handler that we do not have."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.queueing.idle_timeout = 0.5  # Until then, a task holds on to the whole rollout.
    settings.scanning.disabled = True  # It would need to list namespaces and CRDs.
    settings.networking.request_timeout = TIMEOUT_SECONDS
    settings.networking.connect_timeout = TIMEOUT_SECONDS
    settings.networking.error_backoffs = _EndlessBackOffs()
    settings.watching.chunk_size = 100
    settings.watching.connect_timeout = TIMEOUT_SECONDS
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_SECONDS + TIMEOUT_SECONDS
    return settings


def _handlers(reconciler: Reconciler, queue: WorkQueue) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        configuration = await load_configuration()
        header = (await configuration.auth_settings()).get("BearerToken", {}).get("value") or ""
        scheme, _space, token = header.partition(" ")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
        )

    @kopf.on.event(keys.GROUP, keys.VERSION, keys.PLURAL, registry=registry)
    async def rollout_changed(
        meta: kopf.Meta, status: kopf.Status, memo: kopf.Memo, type: str | None, **_: Any
    ) -> None:
        names = Names(meta["namespace"], meta["name"])
        reconciler.note_version(names, meta["resourceVersion"])
        # Not for status, which only we write.
        request = meta.annotations.get(keys.ANNOTATION_REQUEST)
        is_held = keys.FINALIZER in meta.get("finalizers", [])  # `kubectl replace` removes it
        inputs = (meta["generation"], meta.deletion_timestamp, request, is_held, type == "DELETED")
        if memo.get("inputs") != inputs:
            is_first_listing = type is None and "inputs" not in memo
            memo["inputs"] = inputs
            is_unheeded = status.get("observedGeneration") != meta["generation"] or (
                request and request != status.get("request", {}).get("request")
            )
            queue.wake(names, "routine" if is_first_listing and not is_unheeded else "edit")

    return registry


def _child_watches(
    api: ApiClient, reconciler: Reconciler, queue: WorkQueue, namespace: str | None
) -> list[Coroutine[Any, Any, None]]:
    def wake_owner(metadata: Document) -> None:
        with contextlib.suppress(KeyError, ValueError):
            labels = metadata["labels"]
            name = labels.get(keys.LABEL_ISOLATED) or labels[keys.LABEL_ROLLOUT]
            queue.wake(Names(metadata["namespace"], name))

    def wake_users(metadata: Document) -> None:
        if keys.LABEL_REVISION in metadata.get("labels", {}):
            wake_owner(metadata)
        for names in reconciler.users_of(metadata["namespace"], metadata["name"]):
            queue.wake(names, "edit")

    def wake_all() -> None:
        for names in queue.rollouts:
            if namespace in (None, names.namespace):
                queue.wake(names)

    kube = Kube(api, namespace)
    return [
        keep_watching(kube, DEPLOYMENTS, keys.LABEL_TRACK, wake_owner, wake_all),
        keep_watching(kube, PODS, keys.LABEL_TRACK, wake_owner, wake_all),
        keep_watching(kube, CONFIG_MAPS, "", wake_users, wake_all),
    ]
