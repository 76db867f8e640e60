"""A rollout's part of the bucket for a judge's verdicts, and for the reasons that status omits."""

import contextlib
import hashlib

from rollout_backends.buckets import Entry
from rollout_backends.errors import BackendError
from rollout_backends.jetstream import JetStream
from rollout_backends.names import VERDICTS_BUCKET, Names

_MAX_BYTES = 256 * 1024


class Verdicts:
    """A cache that cannot be reached only costs tokens, so reading and writing never raise."""

    def __init__(self, jetstream: JetStream, names: Names, replicas: int = 1) -> None:
        self._jetstream = jetstream
        self._names = names
        self._replicas = replicas

    async def get(self, key: str) -> bytes | None:
        with contextlib.suppress(BackendError):
            return (await self._entry(self._cache_key(key)).read()).value or None
        return None

    async def put(self, key: str, value: bytes) -> None:
        await self._write(self._cache_key(key), value)

    async def keep_reasons(self, text: str) -> None:
        await self._write(self._names.reasons_key, text.encode(errors="replace"))

    async def delete(self, *, keep_reasons: bool) -> None:
        keys = f"{self._names.route_key}.{'cache.*' if keep_reasons else '>'}"
        await self._jetstream.find(
            f"STREAM.PURGE.KV_{VERDICTS_BUCKET}", {"filter": f"$KV.{VERDICTS_BUCKET}.{keys}"}
        )

    async def _write(self, key: str, value: bytes) -> None:
        limit = min(_MAX_BYTES, self._jetstream.client.max_payload // 2)
        with contextlib.suppress(BackendError):
            entry = self._entry(key)
            await entry.swap(await entry.read(), value[:limit], self._replicas)

    def _cache_key(self, key: str) -> str:
        return f"{self._names.route_key}.cache.{hashlib.sha256(key.encode()).hexdigest()}"

    def _entry(self, key: str) -> Entry:
        return Entry(self._jetstream, VERDICTS_BUCKET, key)
