"""Whether a track's queue group on core NATS has a member.

NATS's "no responders" is quicker, but is not sent while anyone at all matches the subject.
"""

import asyncio
import contextlib
import math
import time

from rollout_api.keys import Track
from rollout_backends.core import CoreLanes
from rollout_backends.errors import BackendError

LOOK_SECONDS = 0.25
_REST_SECONDS = 2.0


class Presence:
    def __init__(self, lanes: CoreLanes, track: Track, patience: float) -> None:
        self._lanes = lanes
        self._track: Track = track
        self._patience = patience
        self._due_at = -math.inf
        self.listens = False

    @property
    def is_stale(self) -> bool:
        return time.monotonic() >= self._due_at

    async def look(self) -> bool:
        """True if it cannot be told, because production must not depend on JetStream."""
        found = None
        with contextlib.suppress(BackendError, TimeoutError):
            async with asyncio.timeout(self._patience):
                found = await self._lanes.has_subscriber(self._track)
        self._due_at = time.monotonic() + (_REST_SECONDS if found is None else LOOK_SECONDS)
        self.listens = found is not False
        return self.listens
