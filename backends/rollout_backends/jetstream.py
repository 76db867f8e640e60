"""JetStream's JSON API. nats-py's typed wrappers drop fields, and reset them on an update."""

import json
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError

from rollout_api.connections import NatsConnection
from rollout_backends.errors import RefusedError, UnavailableError

Document = dict[str, Any]

TIMEOUT_SECONDS = 5.0
NANOSECONDS = 1_000_000_000

_REPEAT_SECONDS = 30.0
_NOT_FOUND = (10014, 10037, 10059)  # consumer, message, stream

logger = logging.getLogger(__name__)


class JetStreamError(UnavailableError):
    """The server answered, with an error."""

    def __init__(self, subject: str, error: Document) -> None:
        super().__init__("NatsError", f"NATS refused {subject}: {error.get('description')}.")
        self.code: int | None = error.get("err_code")
        self.is_not_found = self.code in _NOT_FOUND


async def connect(
    client: Client,
    name: str,
    connection: NatsConnection,
    on_closed: Callable[[], Awaitable[None]] | None = None,
    login: Mapping[str, Any] = {},
) -> None:
    """Keep trying until connected, and reconnect after that.

    Only an error from the server, such as a revoked user, closes the client for good. A connection
    with a domain needs a `DomainClient`.
    """
    said, said_at = "", 0.0

    async def log(error: Exception) -> None:
        nonlocal said, said_at
        text = str(error) or type(error).__name__
        if text != said or time.monotonic() - said_at > _REPEAT_SECONDS:
            said, said_at = text, time.monotonic()
            logger.warning("NATS connection %s: %s", name, text)

    if connection.domain:
        login = {**login, "domain": connection.domain}
    await client.connect(
        str(connection.url),
        name="agentrollout",
        max_reconnect_attempts=-1,
        reconnect_time_wait=1,
        connect_timeout=int(TIMEOUT_SECONDS),
        # nats-py's default takes six minutes to notice a server that has stopped answering.
        ping_interval=10,
        flush_timeout=TIMEOUT_SECONDS,
        error_cb=log,
        closed_cb=on_closed,
        **login,
    )


class JetStream:
    def __init__(self, client: Client, *, reads_payloads: bool = True) -> None:
        self.client = client
        self._reads_payloads = reads_payloads

    async def request(
        self, subject: str, payload: bytes, headers: dict[str, str] | None = None
    ) -> Document:
        if not self.client.is_connected:
            raise UnavailableError("NatsUnreachable", "NATS cannot be reached.")
        try:
            answer = await self.client.request(subject, payload, TIMEOUT_SECONDS, headers=headers)
        except NoRespondersError:
            message = (
                f"Nothing answers {subject}. Check that JetStream is enabled, and the "
                "connection's domain."
            )
            raise UnavailableError("NatsUnreachable", message) from None
        except NatsError as error:
            message = f"No answer to {subject} ({error}). Check NATS and our user's permissions."
            raise UnavailableError("NatsUnreachable", message) from None
        document: Document = json.loads(answer.data)
        if "error" in document:
            raise JetStreamError(subject, document["error"])
        return document

    async def call(self, operation: str, body: Document | None = None) -> Document:
        payload = json.dumps(body).encode() if body else b""
        return await self.request(f"$JS.API.{operation}", payload)

    async def find(self, operation: str, body: Document | None = None) -> Document | None:
        """Like `call`, but a stream, consumer or message that does not exist is None."""
        try:
            return await self.call(operation, body)
        except JetStreamError as error:
            if error.is_not_found:
                return None
            raise

    async def find_own(self, stream: str) -> Document | None:
        """The info of one of our streams. Someone else's that has its name is None."""
        info = await self.find(f"STREAM.INFO.{stream}")
        return info if info and _is_ours(info["config"]) else None

    async def delete_own(self, stream: str) -> None:
        if await self.find_own(stream):
            await self.find(f"STREAM.DELETE.{stream}")

    async def create_reader(self, stream: str, after: int = 0, subject: str = "") -> Document:
        """A consumer that needs no acks, and goes away by itself."""
        config = {
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": after + 1,
            "filter_subject": subject,
            "ack_policy": "none",
            "headers_only": not self._reads_payloads,
            "inactive_threshold": 30 * NANOSECONDS,
            "mem_storage": True,
            "num_replicas": 1,
        }
        return await self.call(
            f"CONSUMER.CREATE.{stream}", {"stream_name": stream, "config": config}
        )

    async def create_durable(self, stream: str, config: Document) -> None:
        """Or update the one of that name."""
        await self.call(
            f"CONSUMER.DURABLE.CREATE.{stream}.{config['durable_name']}",
            {"stream_name": stream, "config": config},
        )

    async def ensure_bucket(self, bucket: str, replicas: int) -> None:
        """A KV bucket that rollouts share, so its replicas only ever rise."""
        existing = await self.find_own(f"KV_{bucket}")
        if existing and existing["config"]["num_replicas"] >= replicas:
            return
        await self.ensure_stream(
            {
                "name": f"KV_{bucket}",
                "subjects": [f"$KV.{bucket}.>"],
                "max_msgs_per_subject": 1,
                "discard": "new",
                "allow_rollup_hdrs": True,
                "deny_delete": True,
                "storage": "file",
                "num_replicas": replicas,
            }
        )

    async def replicate_bucket(self, bucket: str, replicas: int) -> None:
        """Like `ensure_bucket`, but one that does not exist is not made."""
        if await self.find_own(f"KV_{bucket}"):
            await self.ensure_bucket(bucket, replicas)

    async def ensure_stream(self, config: Document, *, may_create: bool = True) -> None:
        """Create it, or set these fields and leave the others as an administrator set them."""
        name = config["name"]
        existing = await self.find(f"STREAM.INFO.{name}")
        if existing is None and not may_create:
            raise UnavailableError("NatsError", f"Stream {name} was just deleted.")
        if existing is None:
            await self.call(f"STREAM.CREATE.{name}", config)
        elif not _is_ours(existing["config"]):
            message = f"Stream {name} is not agentrollout's. Remove it, or rename the rollout."
            raise RefusedError("NameTaken", message)
        elif (updated := existing["config"] | config) != existing["config"]:
            await self.call(f"STREAM.UPDATE.{name}", updated)


def _is_ours(config: Document) -> bool:
    """By what it takes in, because NATS 2.9 keeps no metadata. See `names`."""
    name, subjects = config["name"], config.get("subjects") or ()
    if name.startswith("KV_"):
        return f"$KV.{name.removeprefix('KV_')}.>" in subjects
    rollout = name.rpartition("_")[0]
    if mirror := config.get("mirror"):
        return bool(mirror["name"] == f"{rollout}_history")
    return any(subject.startswith(rollout.replace("_", ".") + ".") for subject in subjects)
