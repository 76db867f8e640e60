"""Taking tasks from the user's consumer, of either kind, and answering for them."""

import math
import time

from nats.aio.client import Client
from nats.aio.msg import Msg

from agentrollout.pulling import Puller, pull_subject
from agentrollout.receiving import Receiver
from rollout_backends.names import ROUTER_INBOX
from rollout_backends.probing import STAND_ASIDE_SECONDS
from rollout_backends.routes import Route

# Nobody listens there. A member of a deliver group can be told from another only by its acks.
_SIGNATURE = f"{ROUTER_INBOX}.signature"


class Intake:
    def __init__(self, client: Client, route: Route) -> None:
        self._client = client
        self._route = route
        self._signature = ""
        self.returns_at = 0.0
        """Until then it stays out of the deliver group."""
        # The switchboard interrupts it when the connection comes or goes.
        self.source: Puller | Receiver = Puller(client, route.stream, route.consumer, math.inf)
        if route.deliver_subject and route.deliver_group:
            self._signature = _SIGNATURE
            self.source = Receiver(
                client, route.stream, route.consumer, route.deliver_subject, route.deliver_group
            )

    @property
    def is_pushed(self) -> bool:
        return isinstance(self.source, Receiver)

    @property
    def has_order(self) -> bool:
        return isinstance(self.source, Puller) and self.source.has_order

    def serves(self, route: Route) -> bool:
        return _source_of(route) == _source_of(self._route)

    async def ack(self, message: Msg) -> None:
        await self._client.publish(message.reply, reply=self._signature)

    async def keep_alive(self, message: Msg) -> None:
        await self._client.publish(message.reply, Msg.Ack.Progress, self._signature)

    async def answer_probe(self) -> None:
        """Once the source is cancelled. A push consumer refuses the pull, which is only a sign."""
        if self.is_pushed:
            self.returns_at = time.monotonic() + STAND_ASIDE_SECONDS
            subject = pull_subject(self._route.stream, self._route.consumer)
            await self._client.publish(subject, b'{"batch": 1, "no_wait": true}', _SIGNATURE)


def _source_of(route: Route) -> tuple[str | None, ...]:
    return route.stream, route.consumer, route.deliver_subject, route.deliver_group
