"""Taking tasks from the user's consumer, and answering for them."""

import math
from abc import ABC, abstractmethod

from nats.aio.msg import Msg

from agentrollout.pulling import Puller
from agentrollout.receiving import Receiver
from rollout_router.credit import Credit
from rollout_router.line import MAX_BATCH, Line

TAKE_SECONDS = 30.0
# The server drops a client that falls 64 MB behind, and rollouts that pull share one.
_ORDER_BYTES = 8 * 1024 * 1024


class Intake(ABC):
    """Whoever is given tasks here holds them, and must ack them or keep them alive."""

    _source: Puller | Receiver
    _signature = ""

    def __init__(self, line: Line, stable: Credit) -> None:
        self._line = line
        self._stable = stable
        self._named = self._named_by_route()
        self.largest_order = 0
        """The most tasks that could lately come at once."""

    @property
    def is_current(self) -> bool:
        return self._named == self._named_by_route()

    def _named_by_route(self) -> tuple[str | None, ...]:
        route = self._line.leased.route
        return route.stream, route.consumer, route.deliver_subject, route.deliver_group

    @abstractmethod
    async def may_take(self) -> bool:
        """If so, `take` is next. Otherwise `pause` is."""

    @abstractmethod
    async def take(self) -> list[Msg]: ...

    @abstractmethod
    async def pause(self) -> list[Msg]:
        """No more tasks come until the next `take`. Returns those that came first."""

    @abstractmethod
    async def answer_probe(self) -> None:
        """Once it is cancelled."""

    @abstractmethod
    async def close(self) -> None:
        """Once it is cancelled."""

    async def cancel(self) -> list[Msg]:
        """Like `pause`, but what is on order is withdrawn too."""
        return self._noted(await self._source.cancel())

    @abstractmethod
    def _noted(self, messages: list[Msg]) -> list[Msg]: ...

    def interrupt(self) -> None:
        self._source.interrupt()

    def note_stored(self, message: Msg) -> None:  # noqa: B027
        """The lanes have taken this task as a new one."""

    async def ack(self, message: Msg) -> None:
        await self._line.client.publish(message.reply, reply=self._signature)

    async def keep_alive(self, message: Msg) -> None:
        await self._line.client.publish(message.reply, Msg.Ack.Progress, self._signature)


class PullIntake(Intake):
    """Orders as many tasks as stable's lane has room for."""

    _source: Puller

    def __init__(self, line: Line, stable: Credit) -> None:
        super().__init__(line, stable)
        route = line.leased.route
        # The exchange interrupts it when the connection comes or goes.
        self._source = Puller(line.client, route.stream, route.consumer, math.inf)
        self._order = 0
        self._largest_task = 0

    async def may_take(self) -> bool:
        if self._source.has_order:
            self._order = 1
            return True
        route = self._line.leased.route
        fitting = max(1, _ORDER_BYTES // (self._largest_task + 1))
        wanted = min(route.max_batch or MAX_BATCH, MAX_BATCH, fitting)
        if self._stable.room(route.stable_pods) < wanted:
            await self._stable.refresh()
        self._order = min(self._stable.room(route.stable_pods), wanted)
        if self._order > 0:
            self.largest_order = max(self._order, self.largest_order // 2)
        return self._order > 0

    async def take(self) -> list[Msg]:
        expires = min(TAKE_SECONDS, self._line.leased.route.max_expires_seconds or TAKE_SECONDS)
        return self._noted(await self._source.take(self._order, expires))

    async def pause(self) -> list[Msg]:
        return []

    async def answer_probe(self) -> None:
        """The next pull is the answer."""

    async def close(self) -> None:
        """It has nothing but its order."""

    def _noted(self, messages: list[Msg]) -> list[Msg]:
        if messages:
            self._largest_task = max(self._largest_task // 2, *(len(m.data) for m in messages))
        return messages
