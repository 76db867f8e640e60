"""The events in a proxy's log, which is read from its end so that no line is fetched often."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from pydantic import ValidationError

from rollout_evals.chaos.copies import NotRunError
from rollout_evals.chaos.proxy.protocol import Event

_FEWEST_LINES = 64


class ProxyLog:
    def __init__(self, tail: Callable[[int], Awaitable[str]]) -> None:
        self._tail = tail
        self._reading = asyncio.Lock()
        self._last_line: str | None = None
        self.events: list[Event] = []
        self.remark = ""
        """The last line that is no event, such as why it cannot reach a server."""

    async def read(self) -> None:
        async with self._reading:
            for line in await self._new_lines():
                try:
                    self.events.append(Event.model_validate_json(line))
                    self._last_line = line
                except ValidationError:
                    self.remark = line

    async def _new_lines(self) -> list[str]:
        count = _FEWEST_LINES
        while True:
            *lines, _unfinished = (await self._tail(count)).split("\n")
            with contextlib.suppress(ValueError):
                return lines[len(lines) - lines[::-1].index(self._last_line or "{}") :]
            if len(lines) < count - 1:
                break
            count *= 8
        if self._last_line:
            raise NotRunError(
                "A part of the fault proxy's log is lost: it restarted, or was rotated."
            )
        return lines
