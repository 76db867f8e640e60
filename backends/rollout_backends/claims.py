"""Which rollout has each source of tasks.

The record is in NATS, beside the source, so every operator and every connection to that account
reads the same one.
"""

import asyncio
import contextlib
import hashlib
import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import TypeAdapter, ValidationError

from rollout_api.model import DnsLabel, Stored
from rollout_api.spec import Tasks
from rollout_api.subjects import overlap
from rollout_backends.buckets import Entry
from rollout_backends.errors import UnavailableError
from rollout_backends.jetstream import JetStream, JetStreamError
from rollout_backends.names import CLAIMS_BUCKET, Names
from rollout_backends.routes import Route

RENEW_EVERY = timedelta(minutes=10)
_TRIES = 5


@dataclass(frozen=True)
class Source:
    """Sources of one group share tasks wherever their subjects overlap. The group's words make
    its key in the bucket: do not change them."""

    group: str
    subject: str = ">"

    @classmethod
    def of(cls, tasks: Tasks) -> Self:
        return cls._at(*tasks.address, is_core=tasks.core is not None)

    @classmethod
    def of_route(cls, route: Route | None) -> Self | None:
        if route is None:
            return None
        return cls._at(route.stream, route.consumer, is_core=route.delivery == "Core")

    @classmethod
    def of_deliver_group(cls, subject: str | None, group: str | None) -> Self | None:
        """A push consumer's, which is a queue like any other to NATS."""
        return cls._at(subject, group, is_core=True) if subject and group else None

    @classmethod
    def all_of_route(cls, route: Route | None) -> set[Self]:
        group = cls.of_deliver_group(route.deliver_subject, route.deliver_group) if route else None
        return {source for source in (cls.of_route(route), group) if source}

    @classmethod
    def _at(cls, where: str, name: str, *, is_core: bool) -> Self:
        # NATS makes one group of all the subscriptions that match and have one queue's name.
        return cls(f"Queue {name}", where) if is_core else cls(f"Consumer {name} on stream {where}")

    @property
    def key(self) -> str:
        return hashlib.sha256(self.group.encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return self.group if self.subject == ">" else f"{self.group} on subject {self.subject}"


class Claim(Stored):
    namespace: DnsLabel
    rollout: DnsLabel
    subject: str
    renewed_at: datetime
    is_tentative: bool = False
    """Taken by a newcomer that found no claim, which may be because NATS had lost one."""

    @property
    def holder(self) -> Names:
        return Names(self.namespace, self.rollout)


_CLAIMS = TypeAdapter(list[Claim])
# A fleet may share one queue's name, and would otherwise keep losing the compare-and-set.
_turns: weakref.WeakValueDictionary[tuple[JetStream, str], asyncio.Lock] = (
    weakref.WeakValueDictionary()
)


class Claims:
    """One rollout's dealings with one source."""

    def __init__(self, jetstream: JetStream, names: Names, source: Source) -> None:
        self._entry = Entry(jetstream, CLAIMS_BUCKET, source.key)
        self._turn = _turns.setdefault((jetstream, source.key), asyncio.Lock())
        self._names = names
        self._source = source

    async def take(
        self,
        replicas: int,
        has_ended: Callable[[Claim], Awaitable[bool]],
        last_known: Sequence[Claim] = (),
        *,
        was_serving: bool = False,
    ) -> Claim:
        """The claim that stands: our own, or a rival's. `last_known` is for a record that NATS
        has lost, which must not hand the source to whoever looks first."""
        async with self._turn:
            for _ in range(_TRIES):
                version, now = await self._entry.read(), datetime.now(UTC)
                claims = _parse(version.value) if version.sequence else list(last_known)
                own = next(filter(self._is_own, claims), None)
                if own and now - own.renewed_at < RENEW_EVERY:
                    return own
                is_tentative = not was_serving and (not own or own.is_tentative)
                for rival in filter(self._is_rival, list(claims)):
                    if not await has_ended(rival):
                        return rival
                    claims.remove(rival)
                    is_tentative = False
                new = Claim(
                    **vars(self._names),
                    subject=self._source.subject,
                    renewed_at=now,
                    is_tentative=is_tentative,
                )
                value = _CLAIMS.dump_json([*(c for c in claims if c is not own), new])
                try:
                    if await self._entry.swap(version, value, replicas):
                        return new
                except JetStreamError:
                    if not own:
                        raise
                    return own  # A full store takes nothing from whoever has it.
        raise _busy()

    async def give_up(self) -> None:
        """An empty list stays, which tells a claim that ended from one that was lost."""
        async with self._turn:
            for _ in range(_TRIES):
                version = await self._entry.read()
                claims = _parse(version.value)
                others = [claim for claim in claims if not self._is_own(claim)]
                if others == claims or await self._entry.swap(
                    version, _CLAIMS.dump_json(others), replicas=1
                ):
                    return
        raise _busy()

    def _is_own(self, claim: Claim) -> bool:
        return (claim.holder, claim.subject) == (self._names, self._source.subject)

    def _is_rival(self, claim: Claim) -> bool:
        return claim.holder != self._names and overlap(claim.subject, self._source.subject)


def _parse(value: bytes) -> list[Claim]:
    with contextlib.suppress(ValidationError):
        return _CLAIMS.validate_json(value)
    return []


def _busy() -> UnavailableError:
    return UnavailableError("NatsError", "The claims on this source keep changing.")
