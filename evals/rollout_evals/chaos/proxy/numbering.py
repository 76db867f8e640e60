"""Stands a number in for what must not be logged."""

from collections.abc import Hashable


class Numbering:
    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}

    def of(self, secret: Hashable) -> int:
        """From 1, in the order first seen. Only a hash is kept."""
        return self._numbers.setdefault(hash(secret), len(self._numbers) + 1)
