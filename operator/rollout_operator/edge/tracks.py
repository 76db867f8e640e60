"""Finding each track's Deployment and pods, and whether they pull what is meant for them."""

import asyncio
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from rollout_api import keys
from rollout_api.keys import ISOLATED_TRACKS, SHADOW_TRACKS, Track
from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_operator.edge.kube import DEPLOYMENTS, PODS
from rollout_operator.edge.passes import Pass
from rollout_operator.edge.workloads import read_workload
from rollout_operator.planning.steps import is_checking, is_shadowing
from rollout_operator.planning.world import Queues, Workload
from rollout_operator.revisions import Document


@dataclass(frozen=True)
class Tracks:
    deployments: dict[Track, Document] = field(default_factory=dict)
    """Ours only."""
    pods: Sequence[Document] = ()
    name_taken: Fault | None = None


async def read_tracks(this: Pass, tracks: Sequence[Track]) -> Tracks:
    """Either production's tracks or the isolated ones, whose pods are labelled apart."""
    if not tracks:
        return Tracks()
    label = keys.LABEL_ISOLATED if tracks[0] in ISOLATED_TRACKS else keys.LABEL_ROLLOUT
    pods, listed = await asyncio.gather(
        this.kube.children(PODS, this.owner.names.rollout, label=label),
        asyncio.gather(
            *(this.kube.get(DEPLOYMENTS, this.owner.deployment_name(t)) for t in tracks)
        ),
    )
    found = {track: each for track, each in zip(tracks, listed, strict=True) if each}
    ours = {track: each for track, each in found.items() if this.owner.owns(each)}
    fault = None
    for track in found.keys() - ours.keys():
        name = this.owner.deployment_name(track)
        message = f"Deployment {name} is not this rollout's. Remove it, or rename the rollout."
        fault = Fault(reason="NameTaken", message=message)
    return Tracks(ours, pods, fault)


async def observe_track(
    this: Pass, track: Track, tracks: Tracks, queues: Queues | None, now: datetime
) -> Workload:
    pods = [pod for pod in tracks.pods if pod["metadata"]["labels"].get(keys.LABEL_TRACK) == track]
    workload = read_workload(tracks.deployments.get(track), pods, now)
    revision, is_bound = _expected(this.status, track)
    refused, refusal = this.memory.refusals.get(track, (None, None))
    if revision and refused == revision:
        workload = dataclasses.replace(workload, refusal=refusal)
    if not this.broker or not queues:
        return workload
    listener, names = this.broker.listener, this.owner.names
    if not revision or is_bound or workload.only_revision != revision:
        await listener.forget(names, track)
        return workload
    lane = {"stable": queues.stable, "canary": queues.canary}.get(track)
    heard = await listener.heard(names, track, revision) or bool(lane and lane.waiting_pulls)
    # Routers pull from the canary's lane too, but only while it holds tasks.
    is_router = track == "canary" and queues.stored_on_canary
    return dataclasses.replace(workload, pulling=revision if heard and not is_router else None)


def _expected(status: Status, track: Track) -> tuple[str | None, bool]:
    """The revision that the track should run, and whether it is known to pull."""
    stable, candidate = status.stable, status.candidate
    if track == "check" and not is_checking(candidate):
        return None, False
    if track in SHADOW_TRACKS and not is_shadowing(candidate):
        return None, False
    if track == "control" and stable and candidate and candidate.shadow:
        return stable.revision, candidate.shadow.control_bound
    subject = stable if track == "stable" and not status.promotion else candidate
    return (subject.revision, subject.bound) if subject else (None, False)
