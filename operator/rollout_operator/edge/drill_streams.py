"""Removing the stream that a killed `chaos run` left, because a stream cannot expire by itself."""

import logging
from datetime import UTC, datetime, timedelta

from rollout_api import keys
from rollout_backends.errors import BackendError
from rollout_operator.edge.kube import PODS
from rollout_operator.edge.passes import Pass
from rollout_operator.planning.world import World

ABANDONED_AFTER = timedelta(minutes=10)
"""With no pod and no new message. A run that is alive has no pod only between two drills."""

logger = logging.getLogger(__name__)


async def sweep_drill_stream(this: Pass, world: World) -> None:
    now, swept_at = datetime.now(UTC), this.memory.drills_swept_at
    is_due = not swept_at or now - swept_at > ABANDONED_AFTER / 2
    if not (this.broker and world.queues and _may_have_one(this) and is_due):
        return
    this.memory.drills_swept_at, names = now, this.owner.names
    try:
        info = await this.broker.jetstream.find_own(names.stream_of("drill"))
        if not info:
            return
        used_at = max(map(datetime.fromisoformat, (info["created"], info["state"]["last_ts"])))
        pods = await this.kube.children(
            PODS, names.rollout, label=keys.LABEL_ISOLATED, metadata_only=True
        )
        tracks = {pod["metadata"]["labels"].get(keys.LABEL_TRACK) for pod in pods}
        if now - used_at > ABANDONED_AFTER and "drill" not in tracks:
            await delete_drill_stream(this)
    except BackendError as error:  # No reason to fail production's pass.
        logger.warning("%s: %s", names, error)


async def delete_drill_stream(this: Pass) -> None:
    if this.broker and _may_have_one(this):
        await this.broker.jetstream.delete_own(this.owner.names.stream_of("drill"))


def _may_have_one(this: Pass) -> bool:
    """A rollout that has no drills may lack the permission, so NATS is not asked."""
    return bool(this.spec.drills or this.memory.drills_swept_at)
