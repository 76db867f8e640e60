"""The limit on concurrent rollouts, so that one shared ConfigMap cannot put a fleet in canary."""

from rollout_api.status import Status
from rollout_backends.names import Names

_STANDING_STILL = ("Paused", "ScaledToZero", "WaitingForSlot")


class Slots:
    def __init__(self, limit: int) -> None:
        """Zero is no limit."""
        self._limit = limit
        self._taken: set[Names] = set()

    def has_room_for(self, names: Names) -> bool:
        return not self._limit or names in self._taken or len(self._taken) < self._limit

    def note(self, names: Names, status: Status) -> None:
        (self._taken.add if _takes_a_slot(status) else self._taken.discard)(names)

    def forget(self, names: Names) -> None:
        self._taken.discard(names)


def _takes_a_slot(status: Status) -> bool:
    """One that waits for a person takes none. When it goes on, the limit may be passed."""
    candidate = status.candidate
    stages = (candidate, candidate.check, candidate.shadow) if candidate else ()
    has_begun = any(stage and stage.launched for stage in stages)
    stands_still = any(c.reason in _STANDING_STILL for c in status.conditions)
    return has_begun and not status.raised("Held") and not stands_still
