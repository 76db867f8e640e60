"""A disposable copy of the agent, as a drill sees it."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from rollout_evals.chaos.proxy.protocol import Event, Fault, Service


class NotRunError(Exception):
    """The drill could not be carried out, which says nothing about the agent."""


class Copy(Protocol):
    async def inject(self, fault: Fault | None) -> None:
        """Returns once the proxy has said that it is in force."""
        ...

    async def events(self) -> list[Event]:
        """All that its proxy has printed."""
        ...

    async def crashes(self) -> int:
        """How often the agent has exited, or was killed for its memory."""
        ...

    async def kill(self) -> None:
        """With no time to hand anything back."""
        ...


class Copier(Protocol):
    def copy(self, services: set[Service], seconds: float) -> AbstractAsyncContextManager[Copy]:
        """A ready pod that reaches `services` through a proxy. After `seconds` it is removed,
        even if this process has died. Raises `NotRunError` if it cannot start."""
        ...
