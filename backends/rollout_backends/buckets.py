"""An entry in one of our KV buckets, written by compare-and-set."""

from dataclasses import dataclass

from rollout_backends.jetstream import JetStream, JetStreamError
from rollout_backends.names import CHECKPOINTS_BUCKET, CLAIMS_BUCKET, ROUTES_BUCKET
from rollout_backends.stored_messages import last_message

# A cluster gives the second while a rival's write is still being agreed on.
WRONG_LAST_SEQUENCE = (10071, 10164)


@dataclass(frozen=True)
class Version:
    value: bytes = b""
    sequence: int = 0


class Entry:
    def __init__(self, jetstream: JetStream, bucket: str, key: str) -> None:
        self._jetstream = jetstream
        self._bucket = bucket
        self._subject = f"$KV.{bucket}.{key}"

    async def read(self) -> Version:
        found = await last_message(self._jetstream, f"KV_{self._bucket}", self._subject)
        return Version(found.data(), found.sequence) if found else Version()

    async def swap(self, old: Version, value: bytes, replicas: int) -> Version | None:
        """None if someone else has changed it since `old`."""
        if value == old.value:
            return old
        if not old.sequence:
            await self._jetstream.ensure_bucket(self._bucket, replicas)
        expected = {"Nats-Expected-Last-Subject-Sequence": str(old.sequence)}
        try:
            answer = await self._jetstream.request(self._subject, value, expected)
        except JetStreamError as error:
            if error.code not in WRONG_LAST_SEQUENCE:
                raise
            return None
        return Version(value, answer["seq"])

    async def delete(self) -> None:
        if (await self.read()).sequence:
            await self._jetstream.find(f"STREAM.PURGE.KV_{self._bucket}", {"filter": self._subject})


async def replicate_buckets(jetstream: JetStream, replicas: int) -> None:
    """An entry that does not change is not written, so a rise in replicas must be carried over."""
    for bucket in (ROUTES_BUCKET, CLAIMS_BUCKET, CHECKPOINTS_BUCKET):
        await jetstream.replicate_bucket(bucket, replicas)
