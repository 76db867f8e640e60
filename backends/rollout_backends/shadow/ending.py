"""Removing what a shadow run leaves in NATS. The history stays, for the next run's replay."""

from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_backends.shadow.bucket import CheckpointEntry


async def end_run(jetstream: JetStream, names: Names) -> None:
    await jetstream.delete_own(names.mirror_stream)
    await CheckpointEntry(jetstream, names).delete()
