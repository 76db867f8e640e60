"""Whether the claims can be reached, and were lost. One look serves a connection's whole fleet."""

import math
import time
import weakref
from dataclasses import dataclass

from rollout_backends.errors import UnavailableError
from rollout_backends.jetstream import JetStream
from rollout_backends.names import CLAIMS_BUCKET

LOOK_EVERY_SECONDS = 30.0
PAUSE_FACTOR = 24
"""Times as long as a failed look took, so that passes seldom wait for a timeout."""


@dataclass
class ClaimsBucket:
    losses: int = 0
    """Rises whenever entries may have gone."""
    is_reachable: bool = True
    _created: str = ""
    _entries: int = 0
    _looked_at: float = -math.inf
    _failed_after: float = 0

    async def refresh(self, jetstream: JetStream) -> None:
        pause = LOOK_EVERY_SECONDS if self.is_reachable else PAUSE_FACTOR * self._failed_after
        if time.monotonic() - self._looked_at < pause:
            return
        self._looked_at = time.monotonic()
        try:
            info = await jetstream.find(f"STREAM.INFO.KV_{CLAIMS_BUCKET}")
        except UnavailableError:
            self.is_reachable, self._failed_after = False, time.monotonic() - self._looked_at
            return
        created, entries = (info["created"], info["state"]["messages"]) if info else ("", 0)
        # We never delete an entry.
        if created != self._created or entries < max(self._entries, 1):
            self.losses += 1
        self._created, self._entries, self.is_reachable = created, entries, True


_buckets: weakref.WeakKeyDictionary[JetStream, ClaimsBucket] = weakref.WeakKeyDictionary()


async def claims_bucket(jetstream: JetStream) -> ClaimsBucket:
    bucket = _buckets.setdefault(jetstream, ClaimsBucket())
    await bucket.refresh(jetstream)
    return bucket
