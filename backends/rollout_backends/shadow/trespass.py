"""Seeing that someone other than a router takes production's tasks.

A pull is an ordinary NATS message, so whoever subscribes to its subject gets a copy, with the
inbox that the tasks are to go to. Joining a deliver group sends no message, so there it is the
acks that show, which routers sign with their inbox, and a client's look at the consumer.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from agentrollout.pulling import pull_subject
from rollout_api.keys import SHADOW_TRACKS, Track
from rollout_backends.errors import UnavailableError
from rollout_backends.names import ROUTER_INBOX, Names
from rollout_backends.origin import Origin

# Not a drill's copy, for which the operator would roll a candidate back.
_CANDIDATES: tuple[Track, ...] = (*SHADOW_TRACKS, "check")


@dataclass
class _Watch:
    subjects: tuple[str, ...]
    isolated_inboxes: tuple[str, ...]
    on_trespass: Callable[[], None]
    has_seen: bool = False
    subscriptions: list[Subscription] = field(default_factory=list)

    async def hear(self, message: Msg) -> None:
        is_routers = message.reply.startswith(f"{ROUTER_INBOX}.")
        if message.subject.startswith("$JS.ACK."):
            is_trespass = not is_routers
        elif message.subject == self.subjects[0]:
            is_trespass = bool(message.reply) and not is_routers
        else:
            is_trespass = message.reply.startswith(self.isolated_inboxes)
        if is_trespass and not self.has_seen:
            self.has_seen = True
            self.on_trespass()


class TrespassWatch:
    def __init__(self, client: Client, suspects: Sequence[Track] = _CANDIDATES) -> None:
        self._client = client
        self._suspects = suspects
        self._watches: dict[Names, _Watch] = {}

    async def watch(self, names: Names, origin: Origin, on_trespass: Callable[[], None]) -> bool:
        """Whether anyone has trespassed since the first call. The latest callback runs, once.

        A trespass is a pull from the user's consumer by anyone but a router, or a pull from a
        lane to an isolated track's inbox. With a push consumer it is an ack by anyone but a
        router, or a look at that consumer or a lane from an isolated track's inbox.
        """
        subjects = _subjects(names, origin)
        watch = self._watches.get(names)
        if watch and watch.subjects == subjects:
            watch.on_trespass = on_trespass
            return watch.has_seen
        await self.forget(names)
        inboxes = tuple(f"_INBOX.{names.stream_of(track)}." for track in self._suspects)
        watch = _Watch(subjects, inboxes, on_trespass)
        try:
            for subject in subjects:
                watch.subscriptions.append(await self._client.subscribe(subject, cb=watch.hear))
        except (NatsError, TimeoutError):
            await _stop(watch)
            raise UnavailableError("NatsUnreachable", "NATS cannot be reached.") from None
        self._watches[names] = watch
        return watch.has_seen

    async def forget(self, names: Names) -> None:
        if watch := self._watches.pop(names, None):
            await _stop(watch)


def _subjects(names: Names, origin: Origin) -> tuple[str, ...]:
    """The user's consumer's come first."""
    if origin.delivery == "Core":
        return ()  # A member of a queue group sends nothing that would show it.
    if origin.delivery != "Push":
        return pull_subject(origin.stream, origin.consumer), pull_subject(names.lanes_stream, "*")
    return (
        f"$JS.ACK.{origin.stream}.{origin.consumer}.>",
        f"$JS.API.CONSUMER.INFO.{origin.stream}.{origin.consumer}",
        f"$JS.API.CONSUMER.INFO.{names.lanes_stream}.*",
    )


async def _stop(watch: _Watch) -> None:
    for subscription in watch.subscriptions:
        with contextlib.suppress(NatsError):
            await subscription.unsubscribe()
