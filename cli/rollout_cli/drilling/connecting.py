"""The runner's connection to NATS."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from nats.aio.client import Client
from nats.errors import Error as NatsError

from agentrollout.domains import DomainClient
from agentrollout.pulling import round_trip
from agentrollout.stopping import close, run_until
from rollout_api.connections import NatsConnection
from rollout_backends.errors import UnavailableError
from rollout_backends.jetstream import TIMEOUT_SECONDS, connect
from rollout_backends.nats_login import read_login


@contextlib.asynccontextmanager
async def connected(name: str, connection: NatsConnection) -> AsyncIterator[Client]:
    """It reconnects by itself, but the first connection must come soon."""
    client, given_up = DomainClient(), asyncio.Event()
    login = await asyncio.to_thread(read_login, connection)
    asyncio.get_running_loop().call_later(2 * TIMEOUT_SECONDS, given_up.set)
    try:
        with contextlib.suppress(NatsError, OSError):
            await run_until(given_up, connect(client, name, connection, login=login))
        if not client.is_connected:
            where = f"{connection.url.host}:{connection.url.port}"
            message = f"NATS at {where} cannot be reached, or refuses the login."
            raise UnavailableError("NatsUnreachable", message)
        yield client
    finally:
        await close(client)


@contextlib.asynccontextmanager
async def confirming(client: Client) -> AsyncIterator[None]:
    """NATS refuses a subscription or a plain message only afterwards, and to nobody's face."""
    before = client.last_error
    is_answered = False
    with contextlib.suppress(NatsError):
        yield
        is_answered = await round_trip(client)
    if not is_answered:
        raise UnavailableError("NatsUnreachable", "NATS cannot be reached.")
    if client.last_error is not before:
        raise UnavailableError("NatsError", f"NATS said: {client.last_error}.")
