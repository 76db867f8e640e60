from datetime import timedelta
from types import SimpleNamespace

import nats
import pytest

from rollout_api import keys
from rollout_api.drills import Drills
from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_backends.origin import Origin
from rollout_backends.probes import DeliveryPolicy, Probes
from rollout_operator.children import Owner
from rollout_operator.edge import drill_streams
from rollout_operator.edge.passes import Memory
from rollout_sandbox.nats_server import NatsServer

NAMES = Names("acme", "support")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as serving:
        yield serving


@pytest.mark.parametrize(
    ("is_old", "pod", "is_kept"),
    [(True, "shadow", False), (True, "drill", True), (False, "", True)],
)
async def test_only_a_stream_that_no_run_uses_is_swept(server, monkeypatch, is_old, pod, is_kept):
    async def children(*_, **__):
        return [{"metadata": {"labels": {keys.LABEL_TRACK: pod}}}]

    if is_old:
        monkeypatch.setattr(drill_streams, "ABANDONED_AFTER", timedelta(0))
    async with await nats.connect(server.url) as client:
        jetstream = JetStream(client)
        probes = Probes(jetstream, NAMES, "drill")
        await probes.ensure("run", Origin("TASKS", "support"), DeliveryPolicy(10**9, -1))
        this = SimpleNamespace(
            owner=Owner(NAMES, "uid"),
            spec=SimpleNamespace(drills=Drills()),
            broker=SimpleNamespace(jetstream=jetstream),
            kube=SimpleNamespace(children=children),
            memory=Memory("uid", "default"),
        )
        await drill_streams.sweep_drill_stream(this, SimpleNamespace(queues=True))
        assert bool(await jetstream.find_own(NAMES.stream_of("drill"))) == is_kept
