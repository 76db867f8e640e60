"""Three NATS servers, and streams with three replicas."""

import pytest

from audited_rollout import PATIENCE
from fault_trial import SOURCES, installed
from rollout_backends.routes import ROUTES_STREAM
from rollout_sandbox.installation import Installation
from rollout_sandbox.nats_cluster import NatsCluster
from waiting import wait_for

pytestmark = pytest.mark.soak

RELEASES = ["default", "oldest", "newest"]


@pytest.fixture(scope="module", params=RELEASES)
def site(request, tmp_path_factory):
    class Clustered(Installation):
        release = request.param

        def _new_nats(self):
            return NatsCluster(self.directory / "nats", self.release)

    with installed(tmp_path_factory.mktemp("site"), Clustered) as running:
        yield running


def test_a_leader_is_killed(trial, site):
    rollouts = trial.in_mid_canary(SOURCES, replicas=3)
    chosen = trial.chance.choice(rollouts)
    lanes = chosen.names.lanes_stream
    others = (chosen.name.upper(), ROUTES_STREAM, None)  # None: the cluster's own leader
    for led in (lanes, *others) if site.release == "default" else (lanes,):
        wait_for(lambda led=led: site.nats.leader(led), PATIENCE).kill()
        trial.recover()
        site.nats.start()
    trial.conclude(f"NATS cluster ({site.release}): leaders killed")


def test_a_replicated_lane_fills_up(trial, site):
    def limit(rollout, tasks):
        lanes = rollout.names.lanes_stream
        config = rollout.call(f"STREAM.INFO.{lanes}")["config"]
        assert config["num_replicas"] == 3
        rollout.call(f"STREAM.UPDATE.{lanes}", config | {"max_msgs": tasks})

    rollouts = trial.in_mid_canary(SOURCES, replicas=3)
    for rollout in rollouts:
        rollout.drain()  # A lower limit would drop what is there.
        limit(rollout, 2)
        rollout.traffic.start()
    for rollout in rollouts:
        rollout.completes(60, "stable")
        limit(rollout, -1)
    assert "maximum messages exceeded" in site.router.log_path.read_text()
    trial.conclude(f"NATS cluster ({site.release}): lanes full")
