"""The name of everything that agentrollout keeps in NATS. These are stored: do not change them.

A namespace and a rollout's name are DNS labels, which hold neither `.` nor `_`. So no two
rollouts share a name here, and a subject wildcard can fence a namespace, a rollout or a track.
"""

import re
from dataclasses import dataclass
from typing import Literal, Self

from rollout_api.keys import PROBED_TRACKS, SHADOW_TRACKS, Track
from rollout_api.model import DNS_LABEL

ROUTES_BUCKET = "agentrollout_routes"
CHECKPOINTS_BUCKET = "agentrollout_checkpoints"
CLAIMS_BUCKET = "agentrollout_claims"
VERDICTS_BUCKET = "agentrollout_verdicts"
ROUTER_INBOX = "_INBOX.agentrollout_router"
"""The routers' inbox prefix, which tells their pulls from anyone else's."""

# A longer subject, with our prefix, could pass the server's line limit and close the connection.
_MAX_SUBJECT_BYTES = 1024


@dataclass(frozen=True)
class Names:
    namespace: str
    rollout: str

    def __post_init__(self) -> None:
        if not all(re.fullmatch(DNS_LABEL, part) for part in (self.namespace, self.rollout)):
            raise ValueError(f"{self.namespace!r} and {self.rollout!r} must be DNS labels")

    def __str__(self) -> str:
        return f"{self.namespace}/{self.rollout}"

    @classmethod
    def from_route_key(cls, key: str) -> Self:
        namespace, _, rollout = key.partition(".")
        return cls(namespace, rollout)

    @property
    def route_key(self) -> str:
        return f"{self.namespace}.{self.rollout}"

    @property
    def reasons_key(self) -> str:
        """In the verdicts' bucket: why the last check's scenarios failed."""
        return f"{self.route_key}.reasons"

    @property
    def lanes_stream(self) -> str:
        """Both lanes. Each has a consumer with its track's name."""
        return self._stream("lanes")

    @property
    def results_stream(self) -> str:
        return self._stream("results")

    @property
    def dead_stream(self) -> str:
        return self._stream("dead")

    @property
    def history_stream(self) -> str:
        return self._stream("history")

    @property
    def mirror_stream(self) -> str:
        """A shadow run's mirror of the history. Each isolated track has a consumer of its name."""
        return self._stream("mirror")

    @property
    def held_stream(self) -> str:
        """Core NATS has this in place of the lanes: a marker for each task in a pod's hand."""
        return self._stream("held")

    @property
    def bookmark_stream(self) -> str:
        """With a push consumer: up to where the routers know that it has skipped no task."""
        return self._stream("bookmark")

    @property
    def bookmark_subject(self) -> str:
        return self.subject("bookmark")

    @property
    def tally_subject(self) -> str:
        return self.subject("tally")

    @property
    def drills_subject(self) -> str:
        """Each run of drills is published here. No stream of ours keeps it."""
        return self.subject("drills")

    def count_stream(self, track: Track) -> str:
        """On core NATS, its last sequence is how many tasks the track has been given."""
        return self._stream(track)

    def stream_of(self, track: Track) -> str:
        """Where the track's pods pull from."""
        if track in PROBED_TRACKS:
            return self._stream(track)
        return self.mirror_stream if track in SHADOW_TRACKS else self.lanes_stream

    def subject(self, *tokens: str) -> str:
        return ".".join(("agentrollout", self.namespace, self.rollout, *tokens))

    def lane_subject(self, track: Track, original: str = ">") -> str:
        return self.subject("lane", track, _bounded(original))

    def deliver_subject(self, track: Track) -> str:
        """Where the track's tasks are pushed. The queue group has the track's name."""
        return self.subject("deliver", track)

    def reply_subject(self, track: Track | Literal["*"], *tokens: str) -> str:
        """On core NATS: then come the router, its number for the task, and the requester's own."""
        return self.subject("reply", track, *tokens)

    def dead_subject(self, original: str = ">") -> str:
        return self.subject("dead", _bounded(original))

    def history_subject(self, original: str = ">") -> str:
        return self.subject("history", _bounded(original))

    def probe_subject(self, track: Track, *tokens: str) -> str:
        """A probed track's tasks and records, which stay out of production's streams."""
        return self.subject("probe", track, *tokens)

    def results_subject(self, track: Track, revision: str) -> str:
        if track in PROBED_TRACKS:
            return self.probe_subject(track, "results", revision)
        return self.subject("results", track, revision)

    def original_subject(self, lane_subject: str) -> str:
        return lane_subject.removeprefix(self.subject("lane", "")).partition(".")[2]

    def _stream(self, purpose: str) -> str:
        return f"agentrollout_{self.namespace}_{self.rollout}_{purpose}"


def _bounded(subject: str) -> str:
    return subject if len(subject.encode()) <= _MAX_SUBJECT_BYTES else "_"
