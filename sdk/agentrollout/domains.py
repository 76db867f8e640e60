"""Reaching JetStream in another domain, as from a leaf node.

`$JS.API` and `$KV` subjects do not cross a leaf node's link. Their domain's own forms do. The
client rewrites them, so that no other code has to know of domains.
"""

from collections.abc import Coroutine
from typing import Any

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

_API = "$JS.API."
_KV = "$KV."


class DomainClient(Client):
    _prefix = ""
    _domain: str | None = None

    async def connect(self, *args: Any, domain: str | None = None, **options: Any) -> None:
        self._domain = domain
        self._prefix = f"$JS.{domain}.API." if domain else ""
        await super().connect(*args, **options)

    # Not `async`: every ack comes this way, and a second coroutine would cost time.
    def publish(self, subject: str, *args: Any, **options: Any) -> Coroutine[Any, Any, None]:
        if self._prefix and subject.startswith((_API, _KV)):
            subject = self._prefix + subject.removeprefix(_API)
        return super().publish(subject, *args, **options)

    async def subscribe(self, subject: str, *args: Any, **options: Any) -> Subscription:
        # A server inside the domain takes the prefix off before it looks for subscribers.
        if subject.startswith(_API) and self._domain not in (None, self._server_info.get("domain")):
            # With a wildcard: the hub takes interest in a literal subject of its own API for a
            # permissions violation, and drops the leaf node's link for all of its clients.
            subject = f"*.{self._domain}.API.{subject.removeprefix(_API)}"
            if hear := options.get("cb"):

                async def without_prefix(message: Msg) -> None:
                    message.subject = _API + message.subject.removeprefix(self._prefix)
                    await hear(message)

                options["cb"] = without_prefix
        return await super().subscribe(subject, *args, **options)
