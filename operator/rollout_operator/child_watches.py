"""Watching Deployments, pods and ConfigMaps: their metadata only, and keeping none of it.

Kopf would list each of them whole, every ConfigMap in the cluster included, and keep a task and a
record for each.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from http import HTTPStatus

from rollout_operator.edge.kube import Kube, KubeError, Resource
from rollout_operator.revisions import Document

_LONGEST_PAUSE_SECONDS = 10.0
_FIRST_PAUSE_SECONDS = 0.5

logger = logging.getLogger(__name__)


async def keep_watching(
    kube: Kube,
    resource: Resource,
    selector: str,
    on_change: Callable[[Document], None],
    on_gap: Callable[[], None],
) -> None:
    """Until cancelled. Whatever changed before a call of `on_gap` may have been missed."""
    version, pause = None, _FIRST_PAUSE_SECONDS
    while True:
        try:
            if version is None:
                version = await kube.latest_version(resource)
                on_gap()
            async with contextlib.aclosing(kube.changes(resource, version, selector)) as changes:
                async for metadata in changes:
                    version, pause = metadata["resourceVersion"], _FIRST_PAUSE_SECONDS
                    if metadata.get("name"):
                        on_change(metadata)
        except KubeError as error:
            # Too old a version, or too new for a store that was restored from a backup.
            if error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                version = None
            else:
                logger.warning("%s", error)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        await asyncio.sleep(pause)
