"""Finding out who reads the user's consumer. Its own counts do not tell a router from an agent."""

import asyncio
import contextlib
import secrets
import time

from nats.errors import Error as NatsError

from agentrollout.pulling import pull_subject
from rollout_backends.jetstream import JetStream
from rollout_backends.names import ROUTER_INBOX, Names
from rollout_backends.routes import Route, Routes

STAND_ASIDE_SECONDS = 2.0
"""How long a probe keeps the routers out of a push consumer's deliver group."""

_ANSWER_SECONDS = 3.0
_LOOK_SECONDS = 0.05


async def router_pulls(jetstream: JetStream, names: Names, route: Route) -> bool:
    """Whether a router takes tasks from the consumer, of either kind."""
    if not await _probe(jetstream, names, route):
        return False
    return route.delivery != "Push" or await _group_comes_to_be(
        jetstream, route, STAND_ASIDE_SECONDS + _ANSWER_SECONDS, is_empty=False
    )


async def agent_subscribes(jetstream: JetStream, names: Names, route: Route) -> bool:
    """Whether anyone is left in a push consumer's deliver group while the routers stand aside."""
    await _probe(jetstream, names, route)
    return not await _group_comes_to_be(jetstream, route, STAND_ASIDE_SECONDS / 2, is_empty=True)


async def _group_comes_to_be(
    jetstream: JetStream, route: Route, seconds: float, *, is_empty: bool
) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        info = await jetstream.call(f"CONSUMER.INFO.{route.stream}.{route.consumer}")
        if info.get("push_bound", False) != is_empty:
            return True
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_LOOK_SECONDS)


async def _probe(jetstream: JetStream, names: Names, route: Route) -> bool:
    """Has the routers pull anew, and listens for that."""
    with contextlib.suppress(NatsError, TimeoutError):
        subject = pull_subject(route.stream, route.consumer)
        pulls = await jetstream.client.subscribe(subject)
        try:
            probed = route.model_copy(update={"probe": secrets.token_hex(4)})
            await Routes(jetstream).write(names, probed, replicas=1)
            async with asyncio.timeout(_ANSWER_SECONDS):
                while not (await pulls.next_msg(None)).reply.startswith(f"{ROUTER_INBOX}."):
                    pass
            return True
        finally:
            await pulls.unsubscribe()
    return False
