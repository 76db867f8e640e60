"""A shadow run on a Rig, with the test in the operator's place."""

import contextlib
import dataclasses
import json
from datetime import timedelta

from agentrollout import contract
from agentrollout.domains import DomainClient
from agentrollout.stopping import close
from nats_rig import NAMES, REVISION_OF, SUBJECT, connection_to, pod_environment, seconds
from rollout_api.shadow import Shadow
from rollout_backends.jetstream import JetStream, connect
from rollout_backends.lanes import Lanes
from rollout_backends.shadow.collecting import Collector, Run
from rollout_backends.shadow.history import ensure_history
from rollout_backends.stores.jetstream import JetStreamStore
from waiting import eventually

# With these, a run's patience is half a second.
IMPATIENT = {"ack_wait": 0.2, "timeout": 0.05}


@contextlib.asynccontextmanager
async def shadow_rig(rig, *, url=None, retention="limits", ack_wait=30, timeout=60, **shadow):
    await rig.set_up(retention, ack_wait=seconds(ack_wait))
    client = DomainClient()
    await connect(client, "operator", connection_to(url or rig.url))
    try:
        run = Run("uid/1", Shadow(**shadow), rig.origin, timedelta(seconds=timeout))
        feed = ShadowRig(rig, JetStream(client), run)
        await feed.lanes.ensure(rig.origin, shadow=run.shadow)
        await ensure_history(feed.jetstream, NAMES, rig.origin, run.shadow)
        yield feed
    finally:
        await close(client)


class ShadowRig:
    def __init__(self, rig, jetstream, run):
        self.rig = rig
        self.jetstream = jetstream
        self.run = run
        self.lanes = Lanes(jetstream, NAMES)
        self.store = JetStreamStore(jetstream, NAMES, "new", "old")
        self.restart()

    def restart(self):
        self.collector = Collector(self.jetstream, NAMES)

    def change(self, **shadow):
        self.run = dataclasses.replace(self.run, shadow=self.run.shadow.model_copy(update=shadow))

    async def collect(self, is_running=True):
        return await self.collector.collect(self.run, self.store, is_running=is_running)

    async def until(self, condition, is_running=True):
        """Collects until the progress meets the condition, and returns it."""

        async def progress():
            found = await self.collect(is_running)
            return found if condition(found) else None

        return await eventually(progress)

    async def judged(self, pairs):
        return await self.until(lambda found: found.tally.pairs >= pairs and not found.waiting)

    async def info(self, stream):
        return await self.rig.jetstream.find(f"STREAM.INFO.{stream}")

    async def produce(self, count):
        """Through the router. Returns the ids once the history has the tasks."""

        async def copied():
            return (await self.info(NAMES.history_stream))["state"]["last_seq"]

        async def has_all():
            return await copied() == before + count

        before = await copied()
        ids = await self.rig.produce(count)
        await eventually(has_all)
        return ids

    async def copy(self, *ids, data=b"{}"):
        """In the router's place."""
        for task_id in ids:
            headers = {contract.HEADER_TASK_ID: task_id}
            await self.jetstream.request(NAMES.history_subject(SUBJECT), data, headers)

    async def report(self, track, *ids, **fields):
        """In an agent's place."""
        for task_id in ids:
            record = {"task_id": task_id, "outcome": "completed", "input_tokens": 10} | fields
            await self.report_bytes(track, json.dumps(record).encode())

    async def report_bytes(self, track, data):
        await self.jetstream.request(NAMES.results_subject(track, REVISION_OF[track]), data)

    async def report_everywhere(self, *ids):
        for track in ("stable", *self.run.tracks):
            await self.report(track, *ids)

    async def take(self, track="shadow", *, ack=False):
        """One copy, in a pod's place."""
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{NAMES.mirror_stream}.{track}"
        inbox = await self.jetstream.client.subscribe(self.jetstream.client.new_inbox())
        await self.jetstream.client.publish(subject, b"1", inbox.subject)
        message = await inbox.next_msg(30)
        if ack:
            await message.ack_sync(30)
        return message

    def start_agent(self, track, handler=None, **options):
        environment = pod_environment(track) | {contract.ENV_STREAM: NAMES.mirror_stream}
        return self.rig.start_agent(None, handler, environment=environment, **options)

    def start_agents(self, handler=None, **options):
        return [self.start_agent(track, handler, **options) for track in self.run.tracks]
