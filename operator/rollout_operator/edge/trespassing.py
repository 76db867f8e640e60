"""Watching production's consumer while an isolated candidate runs, or is about to."""

from rollout_backends.origin import Origin
from rollout_operator.edge.passes import Pass
from rollout_operator.planning.world import Workload


async def has_foreign_pull(this: Pass, origin: Origin, suspect: Workload) -> bool:
    broker, candidate, names = this.broker, this.status.candidate, this.owner.names
    assert broker
    assert candidate
    if this.memory.watched_attempt != candidate.attempt:
        this.memory.watched_attempt = candidate.attempt
        await broker.trespass.forget(names)  # What the last attempt did is not this one's.
    # Only a track that has pods can be the trespasser, and only that is urgent.
    on_trespass = this.wake if suspect.revision or suspect.pods else lambda: None
    has_seen = await broker.trespass.watch(names, origin, on_trespass)
    if has_seen and not suspect.pods:
        # It was someone else. Listen afresh, so that the track is not blamed for it.
        await broker.trespass.forget(names)
        await broker.trespass.watch(names, origin, on_trespass)
    return has_seen
