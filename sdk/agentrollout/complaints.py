"""Logging a fault that lasts without filling the log."""

import math
import time

_REPEAT_SECONDS = 30.0


class Complaints:
    def __init__(self) -> None:
        self._made_at: dict[str, float] = {}

    def is_due(self, cause: str = "") -> bool:
        """True at most once in 30 seconds for each cause."""
        now = time.monotonic()
        if now - self._made_at.get(cause, -math.inf) < _REPEAT_SECONDS:
            return False
        self._made_at[cause] = now
        return True
