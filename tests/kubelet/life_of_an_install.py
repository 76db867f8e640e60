"""Run by test_real_kubelet.py, inside the namespaces that a kubelet needs."""

import itertools
import json
import os
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from agentrollout.contract import ENV_TRACK
from container_images import REPOSITORY, ROOT, TAGS
from model_server import ModelServer
from real_kubelet import NODE_ADDRESS, RealCluster
from rollout_api import keys
from rollout_api.drill_results import drills_name, stored_run
from rollout_evals.chaos.proxy.protocol import ENV_WIRING
from rollout_operator.permissions import LEASE, NAMESPACE
from rollout_sandbox.errors import SandboxError
from rollout_sandbox.helm import helm
from rollout_sandbox.installation import Installation
from rollout_sandbox.loopback import Port
from rollout_sandbox.programs import NATS, locate
from rollout_sandbox.traffic import Traffic
from sandbox_rollout import AGENT, Rollout
from waiting import wait_for

CHART = ROOT / "charts" / "agentrollout"
NAME = "support"
PASSWORD = "only-in-a-secret"
NATS_URL = f"nats://team:{PASSWORD}@{NODE_ADDRESS}:4222"
PATIENCE = 180
DRILLS = ["pod-kill", "model-rate-limit"]
RESTRICTED = "pod-security.kubernetes.io/enforce=restricted"
VALUES = {
    "image": {"repository": REPOSITORY, "tag": TAGS[0], "pullPolicy": "Never"},
    "connections": {
        "nats": {
            "default": {
                "url": f"nats://{NODE_ADDRESS}:4222",
                "user": "team",
                "passwordFile": "/secrets/nats/password",
                "namespaces": [NAME],
                "subjects": ["tasks.{namespace}"],
            }
        }
    },
    # On a leap day, so that the test's own runs are the only ones.
    "drills": {"enabled": True, "scenarios": DRILLS, "schedule": "0 3 29 2 *"},
}


class HelmCluster(RealCluster):
    apply, status = Installation.apply, Installation.status

    def helm(self, *args, values=None):
        options = (f"--namespace={NAMESPACE}", "--wait", "--timeout=5m")
        return helm(*args, *options, kubeconfig=self.kubeconfig, stdin=json.dumps(values))

    def get(self, *args):
        return json.loads(self.kubectl("get", f"--namespace={NAMESPACE}", "-ojson", *args))


class PatientRollout(Rollout):
    def wait(self, condition, timeout=PATIENCE):
        return super().wait(condition, timeout)

    def change(self, **environment):
        """The project's image has the SDK, so it can run the agent of the other tests."""
        container = {
            "image": f"{REPOSITORY}:{TAGS[0]}",
            "command": ["python", "/agent/agent.py"],
            "volumeMounts": [{"name": "agent", "mountPath": "/agent"}],
            # With none named `metrics`, a drill can read its memory only from its processes.
            "ports": [],
            "securityContext": {
                "runAsNonRoot": True,
                "readOnlyRootFilesystem": True,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        volume = {"name": "agent", "configMap": {"name": "agent"}}
        return self.use_agent({}, [volume], container, NATS_URL=NATS_URL, **environment)

    def containers(self):
        return {
            (container["containerID"], container["restartCount"])
            for pod in self.get("pods")["items"]
            for container in pod["status"]["containerStatuses"]
        }

    def wait_for_new_tasks(self):
        """Until tasks that are not yet published have been completed."""
        start = len(self.traffic.published)
        wait_for(lambda: len(self.traffic.published) >= start + 50, PATIENCE)
        new = set(self.traffic.published[start:])
        wait_for(lambda: not new & set(self.traffic.unfinished), PATIENCE)


@pytest.fixture
def cluster():
    directory = Path(os.environ["WORK_DIRECTORY"])
    with HelmCluster(directory / "cluster", directory) as cluster:
        port = Port(4222)
        cluster.start(
            "nats-server",
            *locate(NATS["default"]),
            *("--jetstream", f"--store_dir={cluster.directory / 'nats'}"),
            *("--user=team", f"--pass={PASSWORD}"),
        ).wait_until(lambda: port.greets(b"INFO"))
        cluster.kubectl("create", "namespace", NAMESPACE)
        cluster.kubectl("label", "ns", NAMESPACE, RESTRICTED)
        secret = ("secret", "generic", "nats", f"--from-literal=password={PASSWORD}")
        cluster.kubectl("create", *secret, f"--namespace={NAMESPACE}")
        yield cluster
        # Shown only if the test failed.
        print(cluster.kubectl("get", "pods", "--all-namespaces"))
        print(cluster.kubectl("get", "events", "-A", "--field-selector=type=Warning"))
        for log in Path("/var/log/pods").glob("*/*/*.log"):
            print(log, *log.read_text().splitlines()[-20:], sep="\n")


@pytest.fixture
def rollout(cluster):
    cluster.kubectl("create", "namespace", NAME)
    cluster.kubectl("label", "ns", NAME, RESTRICTED)
    with Traffic(NATS_URL, NAME.upper(), NAME, itertools.repeat(b"{}"), 60, ack_wait=10) as traffic:
        rollout = PatientRollout(cluster, traffic, NAME)
        rollout.kubectl("create", "configmap", "agent", f"--from-file={AGENT}")
        yield rollout


def test_the_life_of_an_install(cluster, rollout):
    cluster.helm("install", "agentrollout", CHART, "--values=-", values=VALUES)
    rollout.change().apply()
    first = rollout.wait(lambda s: s.phase == "Healthy" and s.ready_replicas)
    rollout.traffic.start()

    promote(rollout, first)
    if os.getenv("SOAK"):
        with ModelServer(host=NODE_ADDRESS) as model:
            pass_drills(cluster, rollout, model)
            kill_the_runner(cluster, rollout, model)
    roll_back(rollout)
    upgrade_in_mid_canary(cluster, rollout)
    fail_to_uninstall_without_an_operator(cluster, rollout)
    uninstall(cluster, rollout)

    rollout.assert_no_task_is_lost()
    traffic = rollout.traffic
    assert traffic.failed_publishes == 0
    assert set(traffic.completions) == set(traffic.published)
    repeats = traffic.completions.total() - len(traffic.published)
    print(f"{len(traffic.published)} tasks completed, {repeats} of them more than once")


def promote(rollout, first):
    # Quicker, so that a busy machine cannot make it look slower.
    rollout.change(TOKENS=900, SECONDS=0.05).apply()
    status = rollout.wait_for_end(1)
    assert (status.history[0].result, status.history[0].unproven) == ("Promoted", False)
    assert status.stable.revision == status.history[0].revision != first.stable.revision


def pass_drills(cluster, rollout, model):
    drills = {
        "probes": ["{}"],
        "model": {"env": "ASKS_MODEL_AT", "upstream": model.url},
        "nats": {"env": "NATS_URL"},
        "limits": {"rateLimit": "5s", "reassignment": "3m"},
    }
    rollout.apply(isolation={}, drills=drills)
    wait_for(lambda: len(rollout.get("pods")["items"]) == 1, PATIENCE)
    agents, began = rollout.containers(), time.monotonic()

    with drill_job(cluster) as runner:
        ended = ending(runner)
        log = cluster.kubectl("logs", "job/drills-now", f"--namespace={NAMESPACE}")
        print(f"The drills' Job took {time.monotonic() - began:.0f} s.", log, sep="\n")
        assert ended["exitCode"] == 0, log
        assert PASSWORD not in log

    run = stored_run(rollout.get("configmap", drills_name(NAME)))
    assert run.revision == rollout.status().stable.revision
    assert [(each.drill, each.state) for each in run.results] == [(d, "Passed") for d in DRILLS]
    killed, limited = (each.measurements for each in run.results)
    assert "reassignment_seconds" in killed
    assert limited["retries"] > 0
    assert "memory_growth_megabytes" in limited
    assert not rollout.get("jobs")["items"]
    wait_for(lambda: not rollout.pods("drill") and not drill_processes(), PATIENCE)
    assert rollout.containers() == agents


def kill_the_runner(cluster, rollout, model):
    """Only the deadlines of its Jobs are then left to stop the copy."""
    calls = len(model.requests)
    with drill_job(cluster) as runner:
        wait_for(lambda: len(model.requests) > calls and runner().get("started"), PATIENCE)
        wait_for(drill_processes, PATIENCE)
        cluster.kill_container(runner())
        began = time.monotonic()
        wait_for(lambda: not rollout.pods("drill") and not drill_processes(), PATIENCE)
        print(f"The copy outlived its runner by {time.monotonic() - began:.0f} s.")
        wait_for(lambda: not rollout.get("jobs")["items"], PATIENCE)
        assert ending(runner)["exitCode"] == 128 + signal.SIGKILL


@contextmanager
def drill_job(cluster):
    """Gives a function that reads the status of the runner's container."""

    def runner():
        pods = cluster.get("pods", "--selector=job-name=drills-now")["items"]
        return next((c for pod in pods for c in pod["status"].get("containerStatuses", ())), {})

    job = ("job", "drills-now", f"--namespace={NAMESPACE}")
    cluster.kubectl("create", *job, "--from=cronjob/agentrollout-drills")
    yield runner
    cluster.kubectl("delete", *job)
    wait_for(lambda: not runner(), PATIENCE)


def ending(runner):
    return wait_for(lambda: runner().get("state", {}).get("terminated"), 3 * PATIENCE)


def drill_processes():
    """A pod that is deleted with no grace period leaves the API before it leaves the node."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has ended.
            variables = (process / "environ").read_bytes()
            if any(mark.encode() in variables for mark in (f"{ENV_TRACK}=drill", ENV_WIRING)):
                found.append(process.name)
    return found


def roll_back(rollout):
    stable = rollout.status().stable.revision
    rollout.change(TOKENS=900, SECONDS=0.02, ERRORS=0.4).apply()
    status = rollout.wait_for_end(2)
    assert (status.phase, status.weight, status.stable.revision) == ("RolledBack", 0, stable)
    assert "errorRate" in status.history[0].message
    wait_for(lambda: not rollout.pods("canary"), PATIENCE)


def upgrade_in_mid_canary(cluster, rollout):
    rollout.change(TOKENS=800, SECONDS=0.02).apply(canary={"minDuration": "1h"})
    before = rollout.wait(
        lambda s: s.analysis and s.analysis.attempt == 3 and s.analysis.verdict.canary_tasks > 20
    )
    wait_for(lambda: len(rollout.pods("stable")) == 1, PATIENCE)
    agents, leader = rollout.containers(), leader_of(cluster)
    old_pods = {pod["metadata"]["name"] for pod in cluster.get("pods")["items"]}
    assert (len(agents), len(old_pods)) == (2, 3)
    for pod in old_pods:
        log = cluster.kubectl("logs", pod, f"--namespace={NAMESPACE}")
        assert [json.loads(line) for line in log.splitlines()]
        assert not [word for word in (PASSWORD, "Traceback", "forbidden") if word in log], log

    cluster.helm("upgrade", "agentrollout", CHART, "--reuse-values", f"--set=image.tag={TAGS[1]}")
    wait_for(
        lambda: not old_pods & {pod["metadata"]["name"] for pod in cluster.get("pods")["items"]},
        PATIENCE,
    )
    wait_for(lambda: leader_of(cluster) not in (leader, None, ""), PATIENCE)
    judged = rollout.status().analysis.verdict.canary_tasks
    assert judged >= before.analysis.verdict.canary_tasks
    after = rollout.wait_for_tasks(judged + 50)

    assert rollout.containers() == agents
    assert (after.phase, after.weight, after.attempts) == ("Canary", 50, 3)
    assert (after.stable, after.history) == (before.stable, before.history)
    # A new stage would mean that the canary's share had lapsed meanwhile.
    assert after.candidate.evidence.period.since == before.candidate.evidence.period.since


def fail_to_uninstall_without_an_operator(cluster, rollout):
    def scale_operator(replicas):
        scale = ("scale", "deployment/agentrollout-operator", f"--replicas={replicas}")
        cluster.kubectl(*scale, f"--namespace={NAMESPACE}")

    cluster.helm("upgrade", "agentrollout", CHART, "--reuse-values", "--set=uninstall.timeout=2s")
    scale_operator(0)
    operators = "--selector=app.kubernetes.io/component=operator"
    wait_for(lambda: not cluster.get("pods", operators)["items"], PATIENCE)
    with pytest.raises(SandboxError, match=f"{NAME} is not released. No operator answered"):
        cluster.helm("uninstall", "agentrollout")
    assert cluster.get("deployment/agentrollout-router")["status"]["readyReplicas"] == 2
    rollout.wait_for_new_tasks()

    scale_operator(1)
    cluster.helm("rollback", "agentrollout")
    assert rollout.status().release is None


def uninstall(cluster, rollout):
    cluster.helm("uninstall", "agentrollout")
    wait_for(lambda: not cluster.get("pods")["items"], PATIENCE)
    wait_for(lambda: len(rollout.get("pods")["items"]) == 1, PATIENCE)

    release = rollout.status().release
    assert release.done
    assert not rollout.get(f"aro/{NAME}")["metadata"].get("finalizers")
    [deployment] = rollout.get("deployments")["items"]
    assert deployment["metadata"]["name"] == release.deployment
    assert not deployment["metadata"].get("ownerReferences")
    [agent] = deployment["spec"]["template"]["spec"]["containers"]
    environment = {variable["name"]: variable.get("value") for variable in agent["env"]}
    assert (environment["AGENTROLLOUT_CONSUMER"], environment["TOKENS"]) == (NAME, "900")
    rollout.wait_for_new_tasks()
    assert cluster.get("crd", f"{keys.PLURAL}.{keys.GROUP}")


def leader_of(cluster):
    return cluster.get("lease", LEASE)["spec"].get("holderIdentity")
