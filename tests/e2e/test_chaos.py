"""`chaos run` on the sandbox. The runner has only the verbs that are listed for it."""

import itertools
import json
import signal
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from xml.etree import ElementTree

import pytest

import drilled_agent
from model_server import ModelServer
from rollout_api.drill_results import stored_run
from rollout_cli.app import app
from rollout_cli.errors import Exit
from rollout_evals.chaos.drills.catalogue import DRILLS
from rollout_operator.permissions import DRILL_RULES
from rollout_sandbox.certificates import Certificates
from rollout_sandbox.traffic import Traffic
from sandbox_rollout import Rollout
from waiting import wait_for

pytestmark = pytest.mark.timeout(900)

ALWAYS_TRIED = ("pod-kill", "state-corrupted")
TICKET = drilled_agent.DRILLS["probes"][0].encode()
RESTRICTED = {
    "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
    "securityContext": {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}
# For the plain agent, which calls no model and escalates nothing.
PLAIN_DRILLS = {
    "probes": ["{}"],
    "contradiction": "{}",
    "model": {"env": "MODEL_URL"},
}

_numbers = itertools.count(1)


class Drilled(Rollout):
    def admit_runner(self, directory):
        rbac, named = "rbac.authorization.k8s.io", {"name": "runner", "namespace": self.namespace}
        shared = {"apiVersion": f"{rbac}/v1", "metadata": named}
        role = {"apiGroup": rbac, "kind": "Role", "name": "runner"}
        self.sandbox.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": named},
            shared | {"kind": "Role", "rules": DRILL_RULES},
            shared
            | {"kind": "RoleBinding", "roleRef": role}
            | {"subjects": [{"kind": "ServiceAccount"} | named]},
        )
        self.kubeconfig = self.sandbox.service_account_kubeconfig(self.namespace, "runner")
        self.json, self.junit = directory / "report.json", directory / "report.xml"

    def arguments(self, *options):
        return [
            *("chaos", "run", self.name, f"--kubeconfig={self.kubeconfig}", "--image=proxy"),
            *(f"--nats-url={self.sandbox.nats.url}", f"--json={self.json}"),
            *(f"--junit={self.junit}", *options),
        ]

    def drill(self, *options):
        """The exit code and the run's report."""
        return app(self.arguments(*options), standalone_mode=False), self.report()

    def report(self):
        [run] = json.loads(self.json.read_text())["runs"]
        return run

    def stored(self):
        run = stored_run(self.get("configmap", f"{self.name}-drills"))
        return {result.drill: result.state for result in run.results}

    def leftovers(self):
        jobs = self.sandbox.read(f"/apis/batch/v1/namespaces/{self.namespace}/jobs")["items"]
        return self.pods("drill") | {job["metadata"]["name"] for job in jobs}

    def assert_nothing_is_left(self):
        assert not self.leftovers()
        assert "drill" not in self.streams()

    @contextmanager
    def runner_in_mid_drill(self, *options):
        command = [sys.executable, "-m", "rollout_cli", *self.arguments(*options)]
        with subprocess.Popen(command) as runner:
            try:
                wait_for(lambda: self.streams().get("drill"), 180, "the copy's first probe")
                yield runner
            finally:
                runner.kill()


@pytest.fixture(scope="module")
def model():
    with ModelServer(drilled_agent.reply) as server:
        yield server


@pytest.fixture(scope="module")
def drilled(sandbox, tmp_path_factory):
    @contextmanager
    def create(**consumer):
        name = f"drilled{next(_numbers)}"
        sandbox.kubectl("create", "namespace", name)
        tickets, ack_wait = itertools.repeat(TICKET), drilled_agent.ACK_WAIT_SECONDS
        with Traffic(
            sandbox.nats.url, name.upper(), name, tickets, 1, ack_wait=ack_wait, **consumer
        ) as traffic:
            rollout = Drilled(sandbox, traffic, name)
            rollout.admit_runner(tmp_path_factory.mktemp(name))
            try:
                yield rollout
            finally:
                rollout.kubectl("delete", "aro", "--all", "--wait=false")

    return create


def as_example(rollout, model, firestore_server, weakness=None):
    environment = drilled_agent.environment(model.url, firestore_server.address, weakness)
    container = RESTRICTED | {"command": drilled_agent.command(weakness)}
    rollout.use_agent(container=container, NATS_URL=rollout.sandbox.nats.url, **environment)
    rollout.spec["tasks"]["timeout"] = drilled_agent.TASK_TIMEOUT
    rollout.spec |= {"isolation": {}, "drills": drilled_agent.DRILLS}
    return rollout


def without_production(rollout, **spec):
    rollout.apply(replicas=0, isolation={}, **spec)
    rollout.wait(lambda status: status.stable and status.phase == "Healthy")
    return rollout


@pytest.fixture(scope="module", autouse=True)
def _begin_what_mostly_waits(request):
    """So that it runs beside the other tests."""
    for name in ("whole_run", "killed_run"):
        if any(name in item.fixturenames for item in request.session.items):
            with suppress(pytest.skip.Exception):
                request.getfixturevalue(name)


@pytest.fixture(scope="module")
def whole_run(drilled, model, firestore_server):
    with drilled() as rollout, ThreadPoolExecutor(1) as pool:
        level = "pod-security.kubernetes.io/enforce=restricted"
        rollout.kubectl("label", "namespace", rollout.namespace, level)
        hard = "requests.cpu=9,requests.memory=9Gi,limits.cpu=9,limits.memory=9Gi"
        rollout.kubectl("create", "quota", "all", f"--hard={hard}")
        as_example(rollout, model, firestore_server).start()
        yield rollout, rollout.pods("stable"), pool.submit(rollout.drill, "--timeout=14m")


@pytest.fixture(scope="module")
def killed_run(drilled, model):
    """With what a second run got, and the first one's pods, just before the kill."""
    with drilled() as rollout:
        rollout.use_agent(MODEL_URL=model.url, FAULT="silent")
        without_production(rollout, drills=PLAIN_DRILLS)
        with rollout.runner_in_mid_drill("--scenarios=11"):
            second_run, pods = rollout.drill(), rollout.pods("drill")
        yield rollout, second_run, pods


def test_a_second_run_is_refused_and_leaves_the_first_alone(killed_run):
    _, (code, report), pods = killed_run
    assert (code, report["results"], len(pods)) == (Exit.ERROR, [], 1)
    assert "Another run" in report["problems"][0]


def test_a_terminated_runner_cleans_up_and_reports(drilled, model):
    with drilled() as rollout:
        rollout.use_agent(MODEL_URL=model.url, FAULT="silent")
        without_production(rollout, drills=PLAIN_DRILLS)
        with rollout.runner_in_mid_drill("--scenarios=11") as runner:
            runner.send_signal(signal.SIGTERM)
            assert runner.wait(60) == Exit.INTERRUPTED
        assert [result["state"] for result in rollout.report()["results"]] == ["NotRun"]
        rollout.assert_nothing_is_left()


def test_a_fault_that_is_never_met_is_not_run_and_a_partial_run_keeps_the_rest(drilled, model):
    with drilled() as rollout:
        rollout.use_agent(container={"envFrom": [{"secretRef": {"name": "model"}}]})
        rollout.kubectl("create", "secret", "generic", "model", f"--from-literal=URL={model.url}")
        rollout.spec["template"]["spec"]["containers"][0]["env"] = [
            {"name": "MODEL_URL", "value": "$(URL)/v1"}
        ]
        rollout.apply(isolation={"keep": {"secrets": ["model"]}})
        without_production(rollout, drills=PLAIN_DRILLS)
        subject = f"agentrollout.{rollout.namespace}.{rollout.name}.drills"
        rollout.jetstream(lambda js: js.add_stream(name=f"{rollout.name}-kept", subjects=[subject]))

        code, report = rollout.drill("--scenarios=model-slow")
        [result] = report["results"]
        assert (code, result["state"]) == (Exit.HELD, "NotRun")
        assert "no probe made the copy use model" in result["message"]
        assert ElementTree.parse(rollout.junit).getroot().get("errors") == "1"
        published = rollout.jetstream(lambda js: js.get_last_msg(f"{rollout.name}-kept", subject))
        assert json.loads(published.data)["results"] == [result]

        code, report = rollout.drill("--scenarios=11,6", "--fail-fast")
        assert code == Exit.REJECTED
        assert "stopped when contradiction failed" in report["results"][1]["message"]
        assert rollout.stored() == {"model-slow": "NotRun", "contradiction": "Failed"}
        rollout.assert_nothing_is_left()


def test_an_agent_that_exits_with_0_on_a_fault_has_failed(drilled, model):
    script = (
        "import os; from agentrollout import Result, Worker\n"
        "async def handle(task): return Result() if task.data == b'{}' else os._exit(0)\n"
        "Worker(handle).run()"
    )
    with drilled() as rollout:
        rollout.use_agent(container={"command": ["python", "-c", script]}, MODEL_URL=model.url)
        without_production(rollout, drills=PLAIN_DRILLS | {"contradiction": "Yes and no."})
        code, report = rollout.drill("--scenarios=11")
        assert (code, report["results"][0]["state"]) == (Exit.REJECTED, "Failed"), report


@pytest.mark.soak
def test_a_copy_on_core_nats_gets_its_probes(drilled, model):
    with drilled() as rollout:
        rollout.spec["tasks"] = {"core": {"subject": "asked", "queue": "agents"}, "timeout": "10s"}
        rollout.use_agent(MODEL_URL=model.url).apply(isolation={}, drills=PLAIN_DRILLS)
        rollout.wait(lambda status: status.stable and status.stable.bound)
        _, report = rollout.drill("--scenarios=11")
        assert drilled_agent.REASONS["contradiction"] in report["results"][0]["message"]
        rollout.assert_nothing_is_left()


@pytest.mark.soak
def test_a_killed_copys_task_is_reassigned_on_a_push_consumer(drilled, model, firestore_server):
    with drilled(deliver_subject="pushed", deliver_group="agents") as rollout:
        as_example(rollout, model, firestore_server).start()
        code, report = rollout.drill("--scenarios=pod-kill")
        assert code == Exit.SUCCESS, report
        rollout.assert_nothing_is_left()
        rollout.assert_no_task_is_lost()


@pytest.mark.soak
def test_the_proxy_trusts_the_agents_private_authority(drilled, firestore_server, tmp_path):
    (certificates := Certificates(tmp_path)).generate()
    tls = certificates.server_context()
    tls.verify_mode = ssl.CERT_NONE
    with drilled() as rollout, ModelServer(drilled_agent.reply, tls) as private:
        rollout.kubectl("create", "configmap", "trusted", f"--from-file={tmp_path / 'ca.crt'}")
        pod = as_example(rollout, private, firestore_server).spec["template"]["spec"]
        pod["volumes"] = [{"name": "trusted", "configMap": {"name": "trusted"}}]
        [agent] = pod["containers"]
        agent["volumeMounts"] = [{"name": "trusted", "mountPath": "/trusted"}]
        agent["env"].append({"name": "SSL_CERT_FILE", "value": "/trusted/ca.crt"})
        code, report = without_production(rollout).drill("--scenarios=format-change")
        assert code == Exit.SUCCESS, report


@pytest.mark.soak
def test_a_copy_that_a_quota_refuses_is_not_run(drilled, model):
    with drilled() as rollout:
        rollout.kubectl("create", "quota", "none", "--hard=pods=0")
        without_production(rollout.use_agent(MODEL_URL=model.url), drills=PLAIN_DRILLS)
        code, report = rollout.drill("--scenarios=11")
        assert (code, "exceeded quota" in report["results"][0]["message"]) == (Exit.HELD, True)


def test_a_copy_that_takes_productions_tasks_is_stopped(drilled, model):
    with drilled() as rollout:
        rollout.use_agent(MODEL_URL=model.url, FAULT="ignores-lane")
        without_production(rollout, drills=PLAIN_DRILLS)
        code, report = rollout.drill()
        assert code == Exit.REJECTED
        assert "took production's tasks" in report["problems"][0]
        states = [result["state"] for result in report["results"]]
        assert states == ["Failed"] + ["NotRun"] * 11
        assert rollout.stored() == {"pod-kill": "Failed"}
        rollout.assert_nothing_is_left()


@pytest.mark.parametrize(
    "weakness",
    [
        pytest.param(drill.name, marks=() if drill.name in ALWAYS_TRIED else pytest.mark.soak)
        for drill in DRILLS
    ],
)
def test_an_agent_with_one_weakness_fails_that_drill(drilled, model, firestore_server, weakness):
    with drilled() as rollout:
        without_production(as_example(rollout, model, firestore_server, weakness))
        code, report = rollout.drill(f"--scenarios={weakness}")
        [result] = report["results"]
        assert (code, result["state"]) == (Exit.REJECTED, "Failed"), report
        assert drilled_agent.REASONS[weakness] in result["message"]
        rollout.assert_nothing_is_left()


def test_a_killed_runner_leaves_nothing(killed_run):
    rollout, *_ = killed_run
    wait_for(lambda: not rollout.leftovers(), 300, "the Jobs and the copy to expire")
    rollout.kubectl("delete", "aro", rollout.name, "--timeout=90s")
    assert not rollout.streams()


def test_the_example_passes_all_twelve_while_production_goes_on(whole_run):
    rollout, stable_pods, running = whole_run
    code, report = running.result()
    assert [result for result in report["results"] if result["state"] != "Passed"] == []
    assert (code, len(report["results"])) == (Exit.SUCCESS, 12)
    assert rollout.stored() == {drill.name: "Passed" for drill in DRILLS}
    rollout.assert_nothing_is_left()
    rollout.assert_no_task_is_lost()
    assert {(track, r.outcome) for track, r in rollout.traffic.records} == {("stable", "completed")}
    assert set(rollout.traffic.completions) == set(rollout.traffic.published)
    assert (rollout.status().phase, rollout.pods("stable")) == ("Healthy", stable_pods)
