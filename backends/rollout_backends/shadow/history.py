"""The routers' copies of tasks. A shadow mirrors these, and never the user's stream."""

import secrets

from rollout_api.shadow import HISTORY_DAYS, Shadow
from rollout_backends.jetstream import NANOSECONDS, Document, JetStream
from rollout_backends.names import Names
from rollout_backends.origin import Origin

HISTORY_MAX_AGE = HISTORY_DAYS * 24 * 3600 * NANOSECONDS
# For the copies that come while no operator is there to stop the routers. It also bounds a
# collector's memory, which holds an entry for each copy in the mirror.
_BACKLOG_ROOM = 100_000


def history_bytes(shadow: Shadow) -> int:
    return shadow.history_megabytes * 1024 * 1024


def copy_limits(origin: Origin, shadow: Shadow) -> Document:
    return {
        "retention": "limits",
        "discard": "old",
        # With it, a mirror would answer the direct gets of its source.
        "allow_direct": False,
        "storage": "file",
        "num_replicas": origin.replicas,
        "max_msgs": shadow.replay + _BACKLOG_ROOM,
        "max_bytes": history_bytes(shadow),
    }


async def ensure_history(
    jetstream: JetStream, names: Names, origin: Origin, shadow: Shadow | None
) -> None:
    """Without a shadow, it is deleted."""
    if shadow is None:
        await delete_history(jetstream, names)
        return
    config = copy_limits(origin, shadow) | {
        "name": names.history_stream,
        "subjects": [names.history_subject()],
        "max_age": HISTORY_MAX_AGE,
    }
    if await jetstream.find(f"STREAM.INFO.{names.history_stream}") is None:
        # A history that is made again reuses sequences. This tells it from the one before.
        config["description"] = secrets.token_hex(8)
    await jetstream.ensure_stream(config)


async def delete_history(jetstream: JetStream, names: Names) -> None:
    await jetstream.delete_own(names.history_stream)
