"""What an idle rollout costs, and what ends its rest. On a real API server and NATS."""

import asyncio
import contextlib
import itertools
from datetime import timedelta
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
import yaml
from kubernetes.aio import config
from prometheus_client import REGISTRY

from rollout_api.configuration import open_connections
from rollout_api.connections import Connections
from rollout_api.crd import build_crd
from rollout_backends import claims_bucket
from rollout_backends.names import Names
from rollout_backends.routes import Routes
from rollout_backends.stores.opening import Stores
from rollout_operator import children
from rollout_operator.child_watches import keep_watching
from rollout_operator.edge import resting
from rollout_operator.edge.brokers import open_brokers
from rollout_operator.edge.kube import CONFIG_MAPS, DEPLOYMENTS, ROLLOUTS, Kube, KubeError, Resource
from rollout_operator.metrics import RolloutMetrics
from rollout_operator.reconciling import Reconciler
from rollout_sandbox.control_plane import ControlPlane
from rollout_sandbox.nats_server import NatsServer
from stored_drills import BEGAN_AT_SECONDS, drills_config_map, result
from waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "manifests/examples/minimal.yaml"
CRDS = Resource("apis/apiextensions.k8s.io/v1", "customresourcedefinitions")
_numbers = itertools.count()


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with (
        ControlPlane(tmp_path_factory.mktemp("cluster")) as cluster,
        NatsServer(tmp_path_factory.mktemp("nats")) as nats,
    ):
        yield cluster, nats


@pytest.fixture
async def api(servers):
    async with await config.new_client_from_config(str(servers[0].kubeconfig)) as client:
        yield client


class Idle:
    """A rollout at zero replicas, which needs no kubelet. The test stands in for the timer."""

    def __init__(self, api, brokers, connections):
        self.names = Names("default", f"agent{next(_numbers)}")
        self.api, self.kube = api, Kube(api, "default")
        self.brokers, self.jetstream = brokers, brokers["default"].jetstream
        self.connections, self.metrics = connections, RolloutMetrics()
        self.reconciler = Reconciler(
            api, brokers, connections, Stores(connections), timedelta(seconds=30), [self.metrics]
        )

    async def create(self):
        name = self.names.rollout
        await self.jetstream.ensure_stream({"name": name, "subjects": [name]})
        await self.jetstream.create_durable(name, {"durable_name": name, "ack_policy": "explicit"})
        rollout = yaml.safe_load(EXAMPLE.read_text("utf-8")) | {"metadata": {"name": name}}
        tasks = {"jetstream": {"stream": name, "consumer": name}}
        rollout["spec"] |= {"replicas": 0, "tasks": tasks}

        async def is_created():
            with contextlib.suppress(KubeError):
                await Kube(self.api, None).create(CRDS, build_crd())
            with contextlib.suppress(KubeError):
                return await self.kube.create(ROLLOUTS, rollout)

        await eventually(is_created)
        await eventually(self.rests)

    async def rests(self, *, is_woken=False):
        def glances():
            return REGISTRY.get_sample_value(
                "agentrollout_operator_passes_total", {"result": "glanced"}
            )

        before = glances()
        await self.reconciler.reconcile(self.names, lambda: None, is_woken)
        return glances() != before

    def series(self, name):
        [line] = (s for s in self.metrics.exposition().splitlines() if f"_{name}{{" in s)
        return float(line.split()[-1])


@pytest.fixture
async def idle(servers, api, monkeypatch):
    monkeypatch.setattr(resting, "RESYNC", timedelta(0))  # Every glance looks at the lanes.
    monkeypatch.setattr(resting, "_next_resync", lambda _, now: now + timedelta(hours=1))
    monkeypatch.setattr(claims_bucket, "LOOK_EVERY_SECONDS", 3600)
    connections = open_connections(servers[1].url, None)
    async with open_brokers(connections) as brokers:
        await eventually(lambda: brokers["default"].jetstream.client.is_connected)
        rollout = Idle(api, brokers, connections)
        await rollout.create()
        yield rollout


@pytest.fixture
def api_calls(api, monkeypatch):
    methods, call = [], api.call_api

    def counted(method, *args, **options):
        methods.append(method)
        return call(method, *args, **options)

    monkeypatch.setattr(api, "call_api", counted)
    return methods


@pytest.mark.parametrize(("resync", "nats_calls"), [(timedelta(0), 4), (timedelta(hours=1), 2)])
async def test_a_glance_asks_only_nats(idle, api_calls, monkeypatch, resync, nats_calls):
    monkeypatch.setattr(resting, "RESYNC", resync)
    stats = idle.jetstream.client.stats
    sent, passed_at = stats["out_msgs"], idle.series("last_pass_timestamp_seconds")
    assert await idle.rests()
    assert (api_calls, stats["out_msgs"] - sent) == ([], nats_calls)
    assert idle.series("last_pass_timestamp_seconds") > passed_at


async def test_an_event_gets_a_whole_pass_that_writes_nothing(idle, api_calls):
    assert not await idle.rests(is_woken=True)
    assert api_calls == ["GET"] * 5
    assert await idle.rests()


async def test_drill_results_wake_a_rollout_and_outlast_its_rest_and_a_restart(idle):
    name = idle.names.rollout
    await idle.kube.patch(ROLLOUTS, name, {"/spec/isolation": {}, "/spec/drills": {}})
    await idle.rests(is_woken=True)
    assert idle.series("drills_timestamp_seconds") == 0
    await idle.kube.create(CONFIG_MAPS, drills_config_map(name, result("burst", "Failed")))
    assert idle.reconciler.users_of("default", f"{name}-drills") == [idle.names]
    await idle.rests(is_woken=True)
    await eventually(idle.rests)
    assert idle.series("drill_result") == 1

    restarted = Idle(idle.api, idle.brokers, idle.connections)
    await restarted.reconciler.reconcile(idle.names, lambda: None, True)
    assert restarted.series("drill_timestamp_seconds") == BEGAN_AT_SECONDS


async def test_a_task_shows_in_the_backlog_at_the_next_timer(idle):
    await idle.jetstream.request(idle.names.rollout, b"{}")

    async def shows():
        return not await idle.rests()

    await eventually(shows)
    assert idle.series("backlog_tasks") == 1
    assert not await idle.rests()


@pytest.mark.parametrize("part", ["STREAM.{}.{}", "CONSUMER.{}.{}.stable", "CONSUMER.{}.{}.canary"])
async def test_a_deleted_part_of_the_lanes_is_made_again_at_the_next_timer(idle, part):
    await idle.jetstream.call(part.format("DELETE", idle.names.lanes_stream))
    assert not await idle.rests()
    assert await idle.jetstream.find(part.format("INFO", idle.names.lanes_stream))
    await eventually(idle.rests)


async def test_a_deleted_route_is_written_again_at_the_next_timer(idle):
    await Routes(idle.jetstream).delete(idle.names)
    assert not await idle.rests()
    assert await Routes(idle.jetstream).read(idle.names)


async def test_a_lost_claim_is_taken_again_at_the_next_timer(idle, monkeypatch):
    monkeypatch.setattr(claims_bucket, "LOOK_EVERY_SECONDS", 0)
    await idle.rests(is_woken=True)
    assert await idle.rests()
    await idle.jetstream.call("STREAM.DELETE.KV_agentrollout_claims")
    assert not await idle.rests()
    assert await idle.jetstream.find("STREAM.INFO.KV_agentrollout_claims")


async def test_a_leftover_is_looked_for_until_it_is_gone(idle):
    async def rollout():
        return await idle.kube.get(ROLLOUTS, idle.names.rollout)

    async def is_raised():
        return any(c["type"] == "Leftover" for c in (await rollout())["status"]["conditions"])

    name = f"{idle.names.rollout}-released"
    stable = await idle.kube.get(DEPLOYMENTS, f"{idle.names.rollout}-stable")
    await idle.kube.create(DEPLOYMENTS, {"metadata": {"name": name}, "spec": stable["spec"]})
    stored = await rollout()
    conditions = stored["status"]["conditions"]
    conditions.append(conditions[0] | {"type": "Leftover", "status": "True"})
    await idle.kube.write_status(stored, stored["status"])
    await idle.rests(is_woken=True)
    assert [await idle.rests() for _ in range(3)] == [False] * 3
    assert await is_raised()
    await idle.kube.delete(DEPLOYMENTS, name)
    await idle.rests()
    assert not await is_raised()
    await eventually(idle.rests)


async def test_agents_keep_their_domain_while_their_connection_is_unknown(idle, monkeypatch):
    name = f"{idle.names.rollout}-stable"
    with monkeypatch.context() as patch:
        patch.setattr(Connections, "domain_of", lambda *_: "hub")
        await idle.rests(is_woken=True)
    before = await idle.kube.get(DEPLOYMENTS, name)
    assert children.domain_of(before) == "hub"
    others = idle.connections.model_copy(update={"nats": {}})
    restarted = Reconciler(idle.api, {}, others, Stores(others), timedelta(seconds=30))
    await restarted.reconcile(idle.names, lambda: None, True)
    assert (await idle.kube.get(DEPLOYMENTS, name))["spec"] == before["spec"]


async def test_a_rollout_made_again_between_two_passes_stops_listening_for_the_last(idle):
    former, alarm = idle.reconciler._memories["default"][idle.names], AsyncMock()
    former.uid, former.alarm = "former", (None, alarm)
    await idle.rests(is_woken=True)
    alarm.close.assert_awaited_once()


async def test_a_deleted_source_is_reported_at_the_next_timer(idle):
    await idle.jetstream.call(f"STREAM.DELETE.{idle.names.rollout}")
    assert not await idle.rests()
    assert idle.series("held") == 1
    assert not await idle.rests()


async def test_a_missed_event_is_made_up_for_when_the_rest_ends(idle, monkeypatch):
    monkeypatch.setattr(resting, "_next_resync", lambda _, now: now)
    await idle.rests(is_woken=True)
    await idle.kube.delete(DEPLOYMENTS, f"{idle.names.rollout}-stable")
    assert not await idle.rests()
    assert await idle.kube.get(DEPLOYMENTS, f"{idle.names.rollout}-stable")


async def test_a_watch_gives_only_metadata_and_tells_of_a_gap(api):
    class Expiring(Kube):
        has_expired = False

        def changes(self, *args):
            if not self.has_expired:
                self.has_expired = True
                raise KubeError("Watching", 410, "too old resource version")
            return super().changes(*args)

    kube, seen, gaps = Expiring(api, "default"), [], []
    watch = keep_watching(kube, CONFIG_MAPS, "watched", seen.append, lambda: gaps.append(True))
    watching = asyncio.create_task(watch)
    await eventually(lambda: len(gaps) == 2)
    for name, labels in (("other", {}), ("prompt", {"watched": "yes"})):
        await kube.create(CONFIG_MAPS, {"metadata": {"name": name, "labels": labels}})
    await kube.delete(CONFIG_MAPS, "prompt")
    await eventually(lambda: len(seen) == 2)
    watching.cancel()
    await asyncio.wait([watching])
    assert [metadata["name"] for metadata in seen] == ["prompt", "prompt"]
