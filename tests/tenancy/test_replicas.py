"""What we keep in NATS is as replicated as the user's stream, on a three-node cluster."""

import dataclasses

from nats_rig import NAMES, Rig
from rollout_backends.claims import Source
from rollout_backends.errors import BackendError
from rollout_backends.shadow.history import ensure_history
from rollout_operator.edge.claiming import Claimant
from rollout_sandbox.nats_cluster import NatsCluster
from shadow_rig import shadow_rig
from waiting import eventually

STREAMS = [
    f"agentrollout_acme_support_{p}" for p in ("lanes", "results", "dead", "history", "mirror")
]
BUCKETS = [f"KV_agentrollout_{purpose}" for purpose in ("routes", "claims", "checkpoints")]


async def test_our_streams_follow_the_origins_replicas_and_keep_their_tasks(tmp_path, release):
    with NatsCluster(tmp_path, release) as cluster:
        async with Rig(cluster.url) as rig, shadow_rig(rig) as feed:
            claimant = Claimant()
            await rig.route()
            route = await rig.routes.read(NAMES)
            source = Source.of_route(route)
            await claimant.claim(None, rig.jetstream, NAMES, source, rig.origin, route)
            await feed.collect()
            await rig.fill_lane("stable", 3)

            async def copies(operation):
                group = (await rig.jetstream.call(operation)).get("cluster", {})
                return 1 + sum(peer["current"] for peer in group.get("replicas", ()))

            async def settles_at(streams, buckets):
                """One pass of the operator's, which is repeated until the elections are over."""
                try:
                    await rig.adopt()
                    await claimant.replicate(rig.jetstream, rig.origin)
                    await ensure_history(rig.jetstream, NAMES, rig.origin, feed.run.shadow)
                    feed.run = dataclasses.replace(feed.run, origin=rig.origin)
                    await feed.collect()
                    wanted = {f"STREAM.INFO.{name}": streams for name in STREAMS}
                    wanted |= {f"STREAM.INFO.{name}": buckets for name in BUCKETS}
                    for track in ("stable", "canary", "shadow", "control"):
                        wanted[f"CONSUMER.INFO.{NAMES.stream_of(track)}.{track}"] = streams
                    found = {operation: await copies(operation) for operation in wanted}
                    return found == wanted and await rig.lanes.stored() == 3
                except BackendError:
                    return False

            # The buckets are shared with other rollouts, so they never shrink.
            for replicas in (3, 1):
                config = {"name": "TASKS", "subjects": ["tasks.>"], "num_replicas": replicas}
                await rig.jetstream.call("STREAM.UPDATE.TASKS", config)
                await eventually(lambda: settles_at(replicas, 3), 120)  # noqa: B023
            assert await rig.routes.read(NAMES) == route
