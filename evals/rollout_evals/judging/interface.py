"""A judge, as a suite sees it."""

from typing import Any, Protocol

from rollout_api.model import Stored
from rollout_evals.suites.model import Criterion, Message


class Exhibit(Stored):
    """What is judged."""

    input: Any
    output: Any
    conversation: tuple[Message, ...] = ()
    context: tuple[str, ...] | None = None
    expected: Any = None


class Score(Stored):
    criterion: str
    value: float | None
    """None if the judge failed or could not be understood, which is neither a pass nor a fail."""
    threshold: float
    reason: str
    """The judge's own words, or why there is no score."""
    input_tokens: int = 0
    output_tokens: int = 0
    """Spent now: none for an answer from the cache."""
    cached: bool = False

    @property
    def passed(self) -> bool | None:
        return None if self.value is None else self.value >= self.threshold


class Judge(Protocol):
    async def score(self, criterion: Criterion, exhibit: Exhibit) -> Score:
        """Never raises for the endpoint's failures."""
        ...


class VerdictCache(Protocol):
    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, value: bytes) -> None: ...
