"""The drills on real pods, with NATS as a StatefulSet and with only the CronJob's rights."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from audited_rollout import PATIENCE, new_traffic
from fault_trial import installed
from rendered_chart import render
from rollout_cli.app import app
from rollout_sandbox.installation import Installation
from rollout_sandbox.nats_cluster import NatsCluster
from rollout_sandbox.traffic import ID_HEADER
from sandbox_rollout import Rollout
from waiting import wait_for

pytestmark = pytest.mark.soak

ALLOW = "agentrollout.dev/allow-chaos"


class NatsInPods(NatsCluster):
    def start(self):
        """The StatefulSet does."""

    def stateful_set(self, folder):
        for name, server in self.servers.items():
            port = server.url.rpartition(":")[2]
            (folder / f"{name}.run").write_text(f"exec {shlex.join(server.process._argv)}")
            (folder / f"{name}.ready").write_text(f"read -t 2 </dev/tcp/127.0.0.1/{port}")

        def script(kind):
            return ["bash", "-c", f". {folder}/$HOSTNAME.{kind}"]

        probe = {"exec": {"command": script("ready")}, "periodSeconds": 1, "timeoutSeconds": 5}
        container = {"name": "nats", "image": "nats", "command": script("run")}
        labels = {"app": "nats"}
        return {
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": "nats", "annotations": {ALLOW: "nats-node-loss"}},
            "spec": {
                "replicas": 3,
                "podManagementPolicy": "Parallel",
                "selector": {"matchLabels": labels},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {"containers": [container | {"readinessProbe": probe}]},
                },
            },
        }


class Site(Installation):
    def _new_nats(self):
        return NatsInPods(self.directory / "nats")


@pytest.fixture(scope="module")
def rollout(tmp_path_factory):
    with installed(tmp_path_factory.mktemp("site"), Site) as site:
        site.apply(site.nats.stateful_set(tmp_path_factory.mktemp("scripts")))
        wait_for(site.nats._is_whole, PATIENCE)
        site.kubectl("create", "namespace", "shop")
        values = {"enabled": True, "rollouts": ["shop/shop"], "natsStatefulSet": "default/nats"}
        chart = render({"drills": values | {"onProduction": True}}, "default")
        site.apply(*(o for o in chart if "drills" in o["metadata"]["name"] and "spec" not in o))
        with new_traffic(site.nats.url, "shop", "Pull", 20, replicas=3) as traffic:
            world = tmp_path_factory.mktemp("world")
            rollout = Rollout(site, traffic, "shop").use_agent(SECONDS=1, WORLD=world)
            rollout.spec["tasks"]["idFrom"] = {"header": ID_HEADER}
            rollout.payments = world / "payments"
            rollout.payments.touch()
            limits = {"recovery": "10s"}
            rollout.start(replicas=2, isolation={}, drills={"probes": ["{}"], "limits": limits})
            rollout.kubectl("annotate", "aro", "shop", f"{ALLOW}=pod-kill")
            yield rollout


def pods(rollout):
    """Those of NATS and of stable."""
    listed = rollout.get("pods", "--all-namespaces", "-l", "agentrollout.dev/track!=drill")
    return {pod["metadata"]["uid"]: pod for pod in listed["items"]}


def assert_no_task_is_lost(rollout):
    """By what the agent did, because a record may be lost with a NATS node."""
    rollout.traffic.stop()
    published = {f"stable {task}" for task in rollout.traffic.published}
    assert published
    wait_for(lambda: published <= set(rollout.payments.read_text().splitlines()), PATIENCE)


def drill(rollout, options):
    """Its result, and the names of the pods that it cost."""
    site, before = rollout.sandbox, pods(rollout)
    kubeconfig = site.service_account_kubeconfig("default", "agentrollout-drills")
    access = f"--kubeconfig {kubeconfig} --nats-url {site.nats.url} --image agentrollout"
    ran = CliRunner().invoke(app, f"chaos run shop -n shop {access} {options}")
    print(ran.output)
    assert ran.exit_code in (0, 1, 3), ran.exception
    stored = json.loads(rollout.get("configmap", "shop-drills")["data"]["drills.json"])
    after = pods(rollout)
    assert len(after) == len(before)
    assert all(pod["status"]["containerStatuses"][0]["ready"] for pod in after.values())
    lost = [before[uid]["metadata"]["name"] for uid in before.keys() - after.keys()]
    return {result["drill"]: result for result in stored["results"]}, lost


def test_one_nats_pod_is_deleted_and_comes_back(rollout):
    rollout.traffic.start()
    results, [lost] = drill(rollout, "--scenarios 2 --nats-statefulset default/nats")
    result = results["nats-node-loss-real"]
    assert (result["state"], result["message"]) == (
        "Passed",
        f"Deleted {lost}. All 2 tasks finished.",
    )
    assert_no_task_is_lost(rollout)


def test_no_stable_pod_is_killed_while_there_is_no_task(rollout):
    rollout.traffic.start()
    wait_for(lambda: rollout.traffic.published)
    assert_no_task_is_lost(rollout)  # which leaves stable idle, whichever test came before
    results, lost = drill(rollout, "--scenarios 1 --on-production")
    assert (results["pod-kill-real"]["state"], lost) == ("NotRun", [])
    assert "no task in hand" in results["pod-kill-real"]["message"]


@pytest.mark.parametrize(("limit", "state"), [("60s", "Passed"), ("500ms", "Failed")])
def test_one_stable_pod_is_killed_and_its_tasks_are_timed(rollout, limit, state):
    rollout.apply(drills={"limits": {"reassignment": limit}})
    rollout.traffic.start()
    results, [lost] = drill(rollout, "--scenarios 1 --on-production")
    result = results["pod-kill-real"]
    assert result["state"] == state
    assert result["message"].startswith(f"Killed {lost}.")
    assert result["measurements"]["reassignment_seconds"] > 0.5
    assert ("not reassigned within" in result["message"]) == (state == "Failed")
    assert_no_task_is_lost(rollout)
