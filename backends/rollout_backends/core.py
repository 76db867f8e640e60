"""What stands in for a consumer and the lanes on core NATS, where nothing is stored or acked.

The routers count each task, and keep a marker while it is in a pod's hand, so the planner sees
lanes as ever. A push consumer that never has a message shows whether a track has a subscriber.
"""

import contextlib
import re

from nats.aio.client import Client
from nats.errors import Error as NatsError

from rollout_api.connections import NatsConnection
from rollout_api.keys import SHADOW_TRACKS, TRACKS, Track
from rollout_api.shadow import Shadow
from rollout_api.spec import RESERVED_SUBJECT, RESERVED_SUBJECT_HELP, Tasks
from rollout_backends.errors import RefusedError
from rollout_backends.jetstream import NANOSECONDS, TIMEOUT_SECONDS, Document
from rollout_backends.lanes import Lane, Lanes, results_stream
from rollout_backends.names import Names
from rollout_backends.origin import Origin


def core_origin(tasks: Tasks, connection: NatsConnection, namespace: str) -> Origin:
    assert tasks.core
    subject, queue = tasks.address
    if re.match(RESERVED_SUBJECT, subject):
        raise RefusedError("SourceNotAllowed", f"Subject {subject} {RESERVED_SUBJECT_HELP}.")
    if not connection.allows_subject(namespace, subject):
        raise RefusedError(
            "SourceNotAllowed",
            f"Subject {subject} matches subjects that namespace {namespace} may not use. Narrow "
            "it, or widen the connection's subjects in the operator's configuration.",
        )
    return Origin(
        stream=subject,
        consumer=queue,
        delivery="Core",
        replicas=tasks.core.store_replicas,
        # No agent says that it is still working, so a task is its own for the whole timeout.
        ack_wait=int((tasks.timeout.total_seconds() + 1) * NANOSECONDS),
        allowed_subjects=connection.subjects_of(namespace),
    )


async def router_answers(client: Client, names: Names) -> bool:
    """Sends an answer, as a stable pod would, to a requester that is us."""
    with contextlib.suppress(NatsError):
        answers = await client.subscribe(client.new_inbox())
        try:
            await client.publish(names.reply_subject("stable", "doctor", "0", answers.subject))
            await answers.next_msg(TIMEOUT_SECONDS / 2)
            return True
        finally:
            await answers.unsubscribe()
    return False


class CoreLanes(Lanes):
    async def read(self, track: Track) -> Lane | None:
        state = await self._markers(track)
        count = await self._jetstream.find_own(self._names.count_stream(track))
        if not state or not count:
            return None
        subscribers = int(bool(await self.has_subscriber(track)))
        deliveries = count["state"]["last_seq"]
        return Lane(in_hand=_count(state), waiting_pulls=subscribers, deliveries=deliveries)

    async def stored(self, track: Track | None = None) -> int:
        return _count(await self._markers(track or "*"))

    async def exist(self) -> bool:
        return await self._markers("*") is not None

    async def dead_letters(self) -> int:
        return 0

    async def has_subscriber(self, track: Track) -> bool | None:
        """None if it cannot be told."""
        info = await self._detector(track)
        return info.get("push_bound", False) if info else None

    async def ensure(
        self,
        origin: Origin,
        *,
        draining_canary: bool = False,
        shadow: Shadow | None = None,
        were_seen: bool = False,
    ) -> None:
        names = self._names
        await self._jetstream.ensure_stream(results_stream(names, origin, shadow))
        shared = {"storage": "file", "num_replicas": origin.replicas}
        for track in TRACKS:
            count = {"name": names.count_stream(track), "subjects": [names.subject("count", track)]}
            await self._jetstream.ensure_stream(shared | count | {"max_msgs": 1})
        held = {"name": names.held_stream, "subjects": [names.subject("held", "*")]}
        expiring = {"max_age": origin.ack_wait, "duplicate_window": NANOSECONDS}
        await self._jetstream.ensure_stream(shared | held | expiring)
        for track in (*TRACKS, *(SHADOW_TRACKS if shadow else ())):
            if await self._detector(track) is None:
                config = {
                    "durable_name": track,
                    "filter_subject": names.subject("held", "never"),
                    "ack_policy": "none",
                    "deliver_subject": names.deliver_subject(track),
                    "deliver_group": track,
                }
                await self._jetstream.create_durable(names.held_stream, config)

    async def forget_deliveries(self, track: Track) -> None:
        """The track's pods are gone, so nothing is in their hands."""
        await self._jetstream.find(
            f"STREAM.PURGE.{self._names.held_stream}",
            {"filter": self._names.subject("held", track)},
        )

    async def delete_if_empty(self, *, keep_results: bool = False) -> bool:
        """A marker is no task, so none is kept."""
        for stream in (self._names.held_stream, *map(self._names.count_stream, TRACKS)):
            await self._jetstream.delete_own(stream)
        await self._delete_records(keep_results=keep_results)
        return True

    async def _detector(self, track: Track) -> Document | None:
        return await self._jetstream.find(f"CONSUMER.INFO.{self._names.held_stream}.{track}")

    async def _markers(self, track: str) -> Document | None:
        info = await self._jetstream.find(
            f"STREAM.INFO.{self._names.held_stream}",
            {"subjects_filter": self._names.subject("held", track)},
        )
        return info["state"] if info else None


def _count(state: Document | None) -> int:
    return sum((state.get("subjects") or {}).values()) if state else 0
