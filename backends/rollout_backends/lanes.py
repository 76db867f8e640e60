"""A rollout's streams and the consumers that its pods take tasks from."""

from dataclasses import dataclass

from agentrollout.contract import MAX_RECORD_BYTES
from rollout_api.keys import TRACKS, Track
from rollout_api.shadow import Shadow
from rollout_backends.jetstream import NANOSECONDS, Document, JetStream
from rollout_backends.names import Names
from rollout_backends.origin import Origin
from rollout_backends.shadow.ending import end_run
from rollout_backends.shadow.history import HISTORY_MAX_AGE, delete_history, history_bytes

CANARY_MAX_DELIVER = 5

# A task that a crashed router stored but did not ack is recognised if it returns within this
# time after the origin's ack wait.
_ROUTER_OUTAGE = 10 * 60 * NANOSECONDS
_RESULTS_MAX_AGE = 24 * 3600 * NANOSECONDS
_RESULTS_MAX_BYTES = 64 * 1024 * 1024
_FIXED_AT_CREATION = ("deliver_subject", "flow_control", "idle_heartbeat")


@dataclass(frozen=True)
class Lane:
    """A lane as its consumer sees it. Tasks that have used up their deliveries do not show."""

    queued: int = 0
    in_hand: int = 0
    waiting_pulls: int = 0
    """Of a push lane: 1 if anyone is in its deliver group."""
    deliveries: int = 0
    delivered_sequence: int = 0
    settled_sequence: int = 0
    """No task up to here is in anyone's hand."""
    limits_deliveries: bool = False
    is_pushed: bool = False

    @property
    def work(self) -> int:
        return self.queued + self.in_hand

    @property
    def started_sequence(self) -> int:
        """Pushed tasks queue in the pod, so only one of those in hand is sure to be started."""
        waiting = max(0, self.in_hand - 1) if self.is_pushed else 0
        return self.delivered_sequence - waiting


class Lanes:
    def __init__(self, jetstream: JetStream, names: Names) -> None:
        self._jetstream = jetstream
        self._names = names

    async def read(self, track: Track) -> Lane | None:
        info = await self._consumer(track)
        if info is None:
            return None
        delivered, in_hand = info["delivered"]["stream_seq"], info["num_ack_pending"]
        return Lane(
            queued=info["num_pending"],
            in_hand=in_hand,
            waiting_pulls=info["num_waiting"] + info.get("push_bound", False),
            deliveries=info["delivered"]["consumer_seq"],
            delivered_sequence=delivered,
            settled_sequence=info["ack_floor"]["stream_seq"] if in_hand else delivered,
            limits_deliveries=info["config"].get("max_deliver", -1) > 0,
            is_pushed=bool(info["config"].get("deliver_subject")),
        )

    async def stored(self, track: Track | None = None) -> int:
        """Every task in a lane or in both, including those that have used up their deliveries."""
        if track is None:
            return await self._count(self._names.lanes_stream)
        info = await self._jetstream.find(
            f"STREAM.INFO.{self._names.lanes_stream}",
            {"subjects_filter": self._names.lane_subject(track)},
        )
        return sum((info["state"].get("subjects") or {}).values()) if info else 0

    async def exist(self) -> bool:
        return await self._jetstream.find_own(self._names.lanes_stream) is not None

    async def dead_letters(self) -> int:
        return await self._count(self._names.dead_stream)

    async def ensure(
        self,
        origin: Origin,
        *,
        draining_canary: bool = False,
        shadow: Shadow | None = None,
        were_seen: bool = False,
    ) -> None:
        """Lanes that `were_seen` are not made again, so that the next look finds them lost."""
        for config in _streams(self._names, origin, shadow):
            may_create = not were_seen or config["name"] != self._names.lanes_stream
            await self._jetstream.ensure_stream(config, may_create=may_create)
        for track in TRACKS:
            wanted = _consumer(self._names, origin, track, draining_canary)
            existing = await self._consumer(track)
            config = existing["config"] if existing else {}
            changed = {n for n in wanted if (config.get(n) or None) != (wanted[n] or None)}
            if existing and changed.intersection(_FIXED_AT_CREATION):
                await self.forget_deliveries(track)  # The stream keeps the tasks.
            if changed:
                await self._jetstream.create_durable(self._names.lanes_stream, wanted)

    async def forget_deliveries(self, track: Track) -> None:
        """Once `ensure` has run again, what dead pods held is free, with no ack wait."""
        await self._jetstream.find(f"CONSUMER.DELETE.{self._names.lanes_stream}.{track}")

    async def delete_if_empty(self, *, keep_results: bool = False) -> bool:
        """Delete the streams, unless the lanes hold a task. Dead letters are kept too."""
        lanes, dead = self._names.lanes_stream, self._names.dead_stream
        # Even if the lanes are kept: a later rollout would rescue all that was done in between.
        await self._jetstream.delete_own(self._names.bookmark_stream)
        if await self.stored():
            return False
        if info := await self._jetstream.find_own(lanes):
            # Refuse every publish first: a router could store a task between a look and a delete.
            update = f"STREAM.UPDATE.{lanes}"
            await self._jetstream.call(update, info["config"] | {"max_msg_size": 1})
            if await self.stored():
                # The task may have to move from the canary to stable.
                await self._jetstream.call(update, info["config"] | {"max_msg_size": -1})
                return False
            await self._jetstream.delete_own(lanes)
        await self._delete_records(keep_results=keep_results)
        if not await self.dead_letters():
            await self._jetstream.delete_own(dead)
        return True

    async def _delete_records(self, *, keep_results: bool) -> None:
        await end_run(self._jetstream, self._names)
        await delete_history(self._jetstream, self._names)
        if not keep_results:
            await self._jetstream.delete_own(self._names.results_stream)

    async def _consumer(self, track: Track) -> Document | None:
        return await self._jetstream.find(f"CONSUMER.INFO.{self._names.stream_of(track)}.{track}")

    async def _count(self, stream: str) -> int:
        info = await self._jetstream.find_own(stream)
        return int(info["state"]["messages"]) if info else 0


def results_stream(names: Names, origin: Origin, shadow: Shadow | None) -> Document:
    return {
        "storage": "file",
        "num_replicas": origin.replicas,
        "name": names.results_stream,
        "subjects": [names.subject("results", "*", "*"), names.tally_subject],
        # A replay needs production's results for as long as the history has their tasks.
        "max_age": HISTORY_MAX_AGE if shadow else _RESULTS_MAX_AGE,
        "max_bytes": max(_RESULTS_MAX_BYTES, history_bytes(shadow) if shadow else 0),
        "max_msg_size": MAX_RECORD_BYTES + 1024,  # with room for headers
    }


def _streams(names: Names, origin: Origin, shadow: Shadow | None) -> list[Document]:
    shared = {"storage": "file", "num_replicas": origin.replicas}
    bookmark = {"name": names.bookmark_stream, "subjects": [names.bookmark_subject], "max_msgs": 1}
    return [
        *([shared | bookmark] if origin.delivery == "Push" else []),
        shared | {"name": names.dead_stream, "subjects": [names.dead_subject()], "discard": "new"},
        results_stream(names, origin, shadow),
        # One stream for both lanes, so that a task routed twice is stored once, whichever lane
        # it goes to. No limits: the router bounds the lanes, and a limit would drop or refuse.
        shared
        | {
            "name": names.lanes_stream,
            "subjects": [names.subject("lane", ">")],
            "retention": "workqueue",
            "discard": "new",
            "max_msg_size": -1,
            "duplicate_window": origin.ack_wait + _ROUTER_OUTAGE,
        },
    ]


def max_deliveries(origin: Origin, track: Track) -> int:
    """-1 is no limit."""
    if track == "stable" or 0 < origin.max_deliver < CANARY_MAX_DELIVER:
        return origin.max_deliver
    return CANARY_MAX_DELIVER


def delivery_settings(names: Names, origin: Origin, track: Track) -> Document:
    """A track's consumer pushes if the user's does. Clients want a group named as the consumer."""
    if origin.delivery != "Push":
        return {"deliver_subject": "", "deliver_group": ""}
    return {"deliver_subject": names.deliver_subject(track), "deliver_group": track}


def _consumer(names: Names, origin: Origin, track: Track, draining_canary: bool) -> Document:
    deliveries = max_deliveries(origin, track)
    window = origin.max_ack_pending
    if track == "canary" and draining_canary:
        # The router empties a pull lane by pulling, which tasks in hand must not block. It
        # empties a push lane by sequence, while the pods should get as little as can be.
        window = 1 if origin.delivery == "Push" else -1
    return delivery_settings(names, origin, track) | {
        "flow_control": origin.flow_control,
        "idle_heartbeat": origin.idle_heartbeat,
        "durable_name": track,
        "filter_subject": names.lane_subject(track),
        "ack_policy": "explicit",
        "ack_wait": origin.ack_wait,
        "max_deliver": deliveries,
        "backoff": list(origin.backoff[: deliveries - 1] if deliveries > 0 else origin.backoff),
        "max_ack_pending": window,
    }
