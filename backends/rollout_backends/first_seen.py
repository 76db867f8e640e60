"""Where each recent task first showed in a stream, in 16 bytes a task.

A dict takes ten times that, which for a hundred canaries would fill the operator within hours.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from itertools import compress

_SHARDS = 16  # keeps an insertion short


class FirstSeen:
    def __init__(self, tasks: int) -> None:
        """It remembers about that many, and forgets the oldest first."""
        self._kept = tasks // _SHARDS + 1
        self._shards: dict[int, tuple[array[int], array[int]]] = defaultdict(
            lambda: (array("q"), array("q"))
        )

    def clear(self) -> None:
        self._shards.clear()

    def note(self, task_id: str, sequence: int) -> int:
        """Returns the first sequence that was noted for the task."""
        key = hash(task_id)
        keys, sequences = self._shards[key % _SHARDS]
        at = bisect_left(keys, key)
        if at < len(keys) and keys[at] == key:
            return sequences[at]
        keys.insert(at, key)
        sequences.insert(at, sequence)
        if len(keys) > 1.25 * self._kept:
            oldest = sorted(sequences)[-self._kept]
            is_kept = [each >= oldest for each in sequences]
            for column in (keys, sequences):
                column[:] = array("q", compress(column, is_kept))
        return sequence
