"""One rollout on a real NATS server, with the test in the operator's place."""

import asyncio
import base64
import contextlib
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from unittest import mock

from prometheus_client import CollectorRegistry

from agentrollout import Worker, contract
from rollout_api.configuration import open_connections
from rollout_api.spec import JetStreamSource, Tasks
from rollout_backends.jetstream import NANOSECONDS, JetStream, connect
from rollout_backends.lanes import Lanes
from rollout_backends.names import Names
from rollout_backends.results import Results, Window
from rollout_backends.routes import Route, Routes, Share
from rollout_backends.sources import inspect_source
from rollout_router.service import Router
from rollout_router.verbatim import VerbatimClient, header_lines
from waiting import eventually

NAMES = Names("acme", "support")
SOURCE = JetStreamSource(stream="TASKS", consumer="support")
SUBJECT = "tasks.acme.new"
PUSH = {"deliver_subject": "push.acme.support", "deliver_group": "workers"}
REVISIONS = {"stable": "old", "canary": "new"}
REVISION_OF = REVISIONS | {"shadow": "new", "control": "old"}
STOP_SECONDS = 20


def seconds(amount):
    return int(amount * NANOSECONDS)


def connection_to(url):
    return open_connections(url, None).nats["default"]


def pod_environment(track, names=NAMES):
    return {
        contract.ENV_STREAM: names.lanes_stream,
        contract.ENV_CONSUMER: track,
        contract.ENV_TRACK: track,
        contract.ENV_RESULTS_SUBJECT: names.results_subject(track, REVISION_OF[track]),
        contract.ENV_NAMESPACE: names.namespace,
        contract.ENV_ROLLOUT: names.rollout,
        contract.ENV_REVISION: REVISION_OF[track],
    }


@dataclass(frozen=True)
class StoredMessage:
    subject: str
    headers: tuple[bytes, ...]
    data: bytes


class Agent:
    """A running Worker, and every task that it was given."""

    def __init__(self, handler, environment, **options):
        self.tasks = []
        self.registry = CollectorRegistry()

        async def note_async(task):
            self.tasks.append(task)
            return await handler(task) if handler else None

        def note_plain(task):
            self.tasks.append(task)
            return handler(task)

        is_plain = handler and not asyncio.iscoroutinefunction(handler)
        defaults = {"metrics_port": None, "retry_delay": 0, "reconnect_time_wait": 0.1}
        with mock.patch.dict(os.environ, environment):
            self.worker = Worker(
                note_plain if is_plain else note_async, registry=self.registry, **defaults | options
            )
        self.serving = asyncio.create_task(self.worker.serve())

    @property
    def ids(self):
        return [task.id for task in self.tasks]

    async def stop(self):
        self.worker.stop()
        await asyncio.wait_for(self.serving, STOP_SECONDS)


class Rig:
    def __init__(self, url, delivery="Pull"):
        self.url = url
        self.delivery = delivery
        self.client = VerbatimClient()
        self.jetstream = JetStream(self.client)
        self.lanes = Lanes(self.jetstream, NAMES)
        self.routes = Routes(self.jetstream)
        self.origin = None
        self._cleanup = contextlib.AsyncExitStack()

    async def __aenter__(self):
        await connect(self.client, "test", connection_to(self.url))
        self._cleanup.push_async_callback(self._disconnect)
        return self

    async def __aexit__(self, *_):
        await self._cleanup.aclose()

    async def _disconnect(self):
        with contextlib.suppress(OSError):
            await self.client.close()

    async def streams(self):
        return set((await self.jetstream.call("STREAM.NAMES"))["streams"] or []) - {"KEPT"}

    async def wipe(self):
        # With its last stream, the server removes the account's folder, and can fail a create.
        await self.jetstream.call("STREAM.CREATE.KEPT", {"name": "KEPT"})
        for stream in await self.streams():
            await self.jetstream.call(f"STREAM.DELETE.{stream}")

    async def create_stream(self, **config):
        await self.jetstream.call("STREAM.CREATE.TASKS", {"name": "TASKS"} | config)

    async def create_consumer(self, **config):
        kind = PUSH if self.delivery == "Push" else {}
        config = {"durable_name": "support", "ack_policy": "explicit"} | kind | config
        await self.jetstream.call(
            "CONSUMER.DURABLE.CREATE.TASKS.support", {"stream_name": "TASKS", "config": config}
        )

    async def adopt(self):
        tasks, route = Tasks(jetstream=SOURCE), await self.routes.read(NAMES)
        connection = connection_to(self.url)
        self.origin = await inspect_source(self.jetstream, tasks, connection, "acme", route)
        await self.lanes.ensure(self.origin)

    async def set_up(self, retention="limits", **consumer):
        """The user's stream and consumer, and the lanes for them."""
        await self.create_stream(subjects=["tasks.>"], retention=retention)
        await self.create_consumer(**consumer)
        await self.adopt()

    async def route(self, weight=0, *, pods=1, canary_pods=1, lease=600, **fields):
        share = Share(
            attempt=1,
            salt="salt",
            weight=weight,
            pods=canary_pods,
            lease_seconds=lease,
            renewed_at=datetime.now(UTC),
        )
        route = Route(
            stream="TASKS",
            consumer="support",
            delivery=self.origin.delivery,
            deliver_subject=self.origin.deliver_subject or None,
            deliver_group=self.origin.deliver_group or None,
            spare_clients=self.origin.spare_clients,
            allowed_subjects=self.origin.allowed_subjects,
            max_batch=self.origin.max_batch,
            max_expires_seconds=self.origin.max_expires / NANOSECONDS,
            stable_pods=pods,
            canary=share if weight else None,
            **fields,
        )
        await self.routes.write(NAMES, route, 1)

    def start_router(self, url=None):
        """Returns a coroutine function that stops it."""
        running = asyncio.create_task(Router().serve("default", connection_to(url or self.url)))

        async def stop():
            running.cancel()
            await asyncio.wait([running], timeout=STOP_SECONDS)
            assert running.cancelled(), running

        self._cleanup.push_async_callback(stop)
        return stop

    def start_agent(self, track, handler=None, *, environment=None, **options):
        """Without a track, it runs outside a rollout."""
        environment = (pod_environment(track) if track else {}) | (environment or {})
        agent = Agent(handler, environment, **{"url": self.url} | options)
        self._cleanup.push_async_callback(agent.stop)
        return agent

    async def produce(self, count, data=b"{}", subject=SUBJECT):
        """Returns the tasks' ids."""
        ids = []
        for start in range(0, count, 100):
            burst = (self.jetstream.request(subject, data) for _ in range(min(100, count - start)))
            ids += [f"TASKS:{answer['seq']}" for answer in await asyncio.gather(*burst)]
        return ids

    async def fill_lane(self, track, count):
        await self.produce(count, subject=NAMES.lane_subject(track, SUBJECT))

    async def origin_info(self):
        return await self.jetstream.call("CONSUMER.INFO.TASKS.support")

    async def lane_shows(self, track, **expected):
        async def shows():
            lane = await self.lanes.read(track)
            return lane and all(getattr(lane, name) == n for name, n in expected.items())

        await eventually(shows, what=f"the {track} lane to show {expected}")

    async def lane_empties(self, track):
        """By its stream, since its consumer shows no work for a moment after a task is stored."""

        async def is_empty():
            return not await self.lanes.stored(track)

        await eventually(is_empty, 60, f"the {track} lane to empty")

    async def origin_shows(self, **expected):
        async def shows():
            return expected.items() <= (await self.origin_info()).items()

        await eventually(shows, 60, f"the origin to show {expected}")

    async def routers_wait(self, count):
        """A push consumer shows only whether there are any."""

        async def do_wait():
            info = await self.origin_info()
            if "deliver_subject" in info["config"]:
                return info.get("push_bound", False) == bool(count)
            return info["num_waiting"] == count

        await eventually(do_wait, 60, f"{count} routers to wait for tasks")

    async def routed(self):
        """A consumer hears of a task a moment after its stream stored it, and until then shows
        nothing pending. So the stream is asked too."""

        async def is_routed():
            info = await self.origin_info()
            if info["num_pending"] or info["num_ack_pending"]:
                return False
            config, following = info["config"], info["delivered"]["stream_seq"] + 1
            for subject in config.get("filter_subjects") or [config.get("filter_subject", ">")]:
                wanted = {"seq": following, "next_by_subj": subject}
                if await self.jetstream.find("STREAM.MSG.GET.TASKS", wanted):
                    return False
            return True

        await eventually(is_routed, 60, "the origin's tasks to be routed")

    async def drained(self):
        async def is_empty():
            return not await self.lanes.stored()

        await self.routed()
        await eventually(is_empty, 60, "the lanes to empty")

    async def messages(self, stream, subject=">"):
        found, sequence = [], 1
        while answer := await self.jetstream.find(
            f"STREAM.MSG.GET.{stream}", {"seq": sequence, "next_by_subj": subject}
        ):
            message = answer["message"]
            headers, data = (base64.b64decode(message.get(key, "")) for key in ("hdrs", "data"))
            found.append(StoredMessage(message["subject"], header_lines(headers), data))
            sequence = message["seq"] + 1
        return found

    async def read_results(
        self, sequence=0, *, end=None, reader=None, with_records=True, custom=()
    ):
        window = Window(1, *REVISIONS.values(), sequence, end or datetime.now(UTC), custom)
        reader = reader or Results(self.jetstream, NAMES)
        return await reader.read(window, with_records=with_records)
