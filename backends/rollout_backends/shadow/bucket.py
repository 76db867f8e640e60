"""A rollout's entry in the checkpoints' KV bucket."""

from rollout_backends.buckets import Entry, Version
from rollout_backends.errors import UnavailableError
from rollout_backends.jetstream import JetStream
from rollout_backends.names import CHECKPOINTS_BUCKET, Names


class CheckpointEntry(Entry):
    def __init__(self, jetstream: JetStream, names: Names) -> None:
        super().__init__(jetstream, CHECKPOINTS_BUCKET, names.route_key)
        self._names = names

    async def replace(self, old: Version, value: bytes, replicas: int) -> Version:
        if new := await self.swap(old, value, replicas):
            return new
        message = f"Someone else changed the checkpoint of {self._names}. It is read again."
        raise UnavailableError("CheckpointChanged", message)
