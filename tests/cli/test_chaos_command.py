"""`chaos run` on an API server with no node, and on NATS with the permissions that are listed."""

import asyncio
import contextlib
import json

import nats
import pytest
import yaml

from agentrollout.contract import ResultRecord
from rollout_api import keys
from rollout_api.drill_results import stored_run
from rollout_api.spec import Tasks
from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_backends.origin import Origin
from rollout_backends.probes import DeliveryPolicy, Probes
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.drilling.copier import JobCopier
from rollout_cli.errors import Exit
from rollout_cli.plugin.nats_permissions import nats_permissions
from rollout_operator.children import Owner, stored_revision
from rollout_operator.revisions import Revision
from rollout_sandbox.nats_server import NatsServer

NAMES = Names("drilled", "support")
TASKS = {"jetstream": {"stream": "TASKS", "consumer": "support"}, "timeout": "1s"}
DRILLS = {"probes": ["{}"], "model": {"env": "MODEL_URL"}}
KEY = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "payments", "key": "key"}}}


def url_of(server, user):
    return server.url.replace("//", f"//{user}:secret@")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    async def create_source():
        async with await nats.connect(url_of(serving, "admin")) as client:
            await client.jetstream().add_stream(name="TASKS", subjects=["tasks.other"])
            await client.jetstream().add_consumer("TASKS", durable_name="support")

    users = "".join(
        f"{{user: {user}, password: secret, permissions: ${user}_USER}}\n"
        for user in ("OPERATOR", "ROUTER", "STABLE", "SHADOW", "DRILLS")
    )
    users += '{user: blind, password: secret, permissions: {subscribe: "_INBOX.>"}}\n'
    settings = nats_permissions(NAMES.namespace, NAMES.rollout, "TASKS", "support")
    settings += f"authorization {{ users: [{users} {{user: admin, password: secret}}] }}"
    with NatsServer(tmp_path_factory.mktemp("nats"), "oldest", settings) as serving:
        asyncio.run(create_source())
        yield serving


@pytest.fixture(scope="module")
def rollouts(plane):
    plane.kubectl("create", "namespace", NAMES.namespace)
    return Rollouts.connect(plane.kubeconfig, None, NAMES.namespace)


@pytest.fixture
def chaos(rollouts, plugin, server):
    """Stores a rollout as the operator would, and runs the command."""
    api, stored = rollouts.api, []

    def run(options, env=(), **changes):
        env = [{"name": "MODEL_URL", "value": "http://127.0.0.1:1"}, *env]
        template = {"spec": {"containers": [{"name": "agent", "image": "agent", "env": env}]}}
        spec = {"template": template, "tasks": TASKS, "isolation": {}, "drills": DRILLS}
        spec |= {"progressDeadline": "1s"} | changes
        body = {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "spec": spec}
        rollout = api.call("POST", rollouts.path(), body | {"metadata": {"name": NAMES.rollout}})
        revision = Revision.of(template, {})
        status = {"stable": {"revision": revision.id, "since": "2026-01-01T00:00:00Z"}}
        api.call("PUT", f"{rollouts.path(NAMES.rollout)}/status", rollout | {"status": status})
        config_map = stored_revision(Owner(NAMES, rollout["metadata"]["uid"]), revision)
        stored.append(config_maps := f"/api/v1/namespaces/{NAMES.namespace}/configmaps")
        api.call("POST", config_maps, config_map)
        environment = {"NATS_URL": url_of(server, "DRILLS"), "AGENTROLLOUT_IMAGE": "proxy"}
        return plugin(f"-n {NAMES.namespace} chaos run {options}", **environment)

    yield run
    for path in (rollouts.path(), *stored):
        api.call("DELETE", path)


def test_a_dry_run_shows_what_each_drill_lacks(chaos, rollouts):
    result = chaos("--all --dry-run -o json --timeout 10m")
    [plan] = json.loads(result.stdout)["plans"]
    obstacles = {step["number"]: step["obstacle"] for step in plan["drills"]}
    assert (result.exit_code, len(obstacles), obstacles[5]) == (0, 12, None)
    assert obstacles[9] == "Set spec.drills.model.contextWindow."
    assert max(step["longestSeconds"] for step in plan["drills"]) == 600
    assert not rollouts.config_map("support-drills")


def test_probes_default_to_the_scenarios_of_the_checks(chaos, rollouts):
    suite = yaml.safe_dump({"scenarios": [{"name": "a", "input": "Hi", "outcome": "completed"}]})
    config_map = {"metadata": {"name": "suite"}, "data": {"suite.yaml": suite}}
    rollouts.api.call("POST", f"/api/v1/namespaces/{NAMES.namespace}/configmaps", config_map)
    drills = {"model": DRILLS["model"]}
    result = chaos("support --dry-run --scenarios 5", drills=drills, checks={"configMap": "suite"})
    assert result.exit_code == 0, result.output
    assert "429 for 5m" in result.stdout


@pytest.mark.parametrize(
    ("options", "changes", "code", "words"),
    [
        ("", {}, Exit.ERROR, "Name one rollout"),
        ("support --all", {}, Exit.ERROR, "Name one rollout"),
        ("support --scenarios 1,13", {}, Exit.ERROR, "no drill '13'"),
        ("support --scenarios ,", {}, Exit.ERROR, "no drill ','"),
        ("support --dry-run --json plan.json", {}, Exit.ERROR, "writes no file"),
        ("support --timeout 0s", {}, Exit.ERROR, "above zero"),
        ("support --image ' '", {}, Exit.ERROR, "with --image or AGENTROLLOUT_IMAGE"),
        ("support --revision candidate", {}, Exit.ERROR, "no candidate"),
        ("support --revision ../x", {}, Exit.ERROR, "keeps no revision"),
        ("support", {"drills": None}, Exit.ERROR, "no spec.drills"),
        ("--all", {"drills": None}, Exit.ERROR, "No rollout in namespace"),
        ("support", {"env": [KEY]}, Exit.ERROR, "cannot be isolated"),
        ("support", {"drills": {"container": "other"}}, Exit.ERROR, "the revision lacks"),
        ("support", {"drills": {"auth": {"env": "URL"}}}, Exit.ERROR, "drills.auth.upstream"),
        ("support", {"drills": DRILLS | {"auth": DRILLS["model"]}}, Exit.ERROR, "both name"),
        ("support", {"tasks": {"core": {"subject": "a", "queue": "b"}}}, Exit.ERROR, "its lane"),
        ("support --dry-run --scenarios '5, 9'", {}, Exit.HELD, "contextWindow"),
        ("support --scenarios 9", {}, Exit.HELD, "contextWindow"),
        ("support", {"drills": {}}, Exit.HELD, "0 passed, 0 failed, 12 not run"),
        ("support --timeout 1s", {}, Exit.TIMED_OUT, "time limit"),
    ],
)
def test_what_cannot_run_is_no_success(chaos, options, changes, code, words):
    result = chaos(options, **changes)
    assert (result.exit_code, words in result.output) == (code, True), result.output


def test_another_tenants_consumer_is_refused(chaos, server, tmp_path):
    fenced = {
        "url": url_of(server, "DRILLS"),
        "namespaces": ["*"],
        "subjects": ["tasks.{namespace}"],
    }
    (config := tmp_path / "connections.yaml").write_text(json.dumps({"nats": {"default": fenced}}))
    result = chaos(f"support --config {config}")
    assert (result.exit_code, "may not use" in result.stderr) == (Exit.ERROR, True)


def test_a_dry_run_checks_the_connections_that_it_is_given(chaos, server, tmp_path):
    theirs = {"url": server.url, "namespaces": ["other"], "subjects": [">"]}
    (config := tmp_path / "connections.yaml").write_text(json.dumps({"nats": {"default": theirs}}))
    result = chaos(f"support --dry-run --config {config}")
    assert (result.exit_code, "has no NATS connection" in result.stdout) == (Exit.ERROR, True)


def test_a_rollout_whose_revision_is_garbage_does_not_stop_the_next(chaos, rollouts):
    api, garbage = rollouts.api, Revision({"spec": 1}, {})
    template = {"spec": {"containers": [{"name": "agent", "image": "agent"}]}}
    spec = {"template": template, "tasks": TASKS, "isolation": {}, "drills": {}}
    body = {"apiVersion": keys.API_VERSION, "kind": keys.KIND, "spec": spec}
    rollout = api.call("POST", rollouts.path(), body | {"metadata": {"name": "bad"}})
    status = {"stable": {"revision": garbage.id, "since": "2026-01-01T00:00:00Z"}}
    api.call("PUT", f"{rollouts.path('bad')}/status", rollout | {"status": status})
    config_map = {"metadata": {"name": f"bad-{garbage.id}"}, "data": garbage.to_stored()}
    api.call("POST", f"/api/v1/namespaces/{NAMES.namespace}/configmaps", config_map)
    result = chaos("--all", drills={})
    assert (result.exit_code, "12 not run" in result.stdout) == (Exit.ERROR, True), result.output
    assert "bad: The run broke off" in result.stderr


def test_a_copy_that_does_not_start_decides_nothing(chaos):
    result = chaos("support --scenarios 5")
    assert "The copy did not start" in result.stdout
    assert (result.exit_code, "Error" in result.stderr) == (Exit.HELD, False)


@pytest.mark.parametrize(("has_left", "code"), [(False, Exit.REJECTED), (True, Exit.ERROR)])
def test_a_trespass_is_stored_as_a_failure_unless_the_rollout_left(
    chaos, rollouts, server, monkeypatch, has_left, code
):
    @contextlib.asynccontextmanager
    async def trespass(*_):
        if has_left:
            rollouts.api.call("DELETE", rollouts.path(NAMES.rollout))
        client = await nats.connect(url_of(server, "admin"))
        try:
            await client.publish("$JS.API.CONSUMER.MSG.NEXT.TASKS.support", b"1", "_INBOX.a")
            yield await asyncio.Future()
        finally:
            await asyncio.shield(client.close())

    monkeypatch.setattr(JobCopier, "copy", trespass)
    result = chaos("support --scenarios 5")
    run = stored_run(rollouts.config_map("support-drills"))
    states = [each.state for each in run.results] if run else []
    assert (result.exit_code, states) == (code, [] if has_left else ["Failed"]), result.output


def test_a_run_that_breaks_off_reports_what_it_has(chaos, monkeypatch):
    monkeypatch.setattr(JobCopier, "copy", lambda *_: {}["status"])
    result = chaos("support --scenarios 9,5")
    assert (result.exit_code, "contextWindow" in result.stdout) == (Exit.ERROR, True)
    assert "broke off with KeyError" in result.stderr


def test_a_runner_that_may_not_watch_production_starts_no_copy(chaos, server):
    result = chaos(f"support --nats-url {url_of(server, 'blind')}")
    assert (result.exit_code, "running" in result.stderr) == (Exit.ERROR, False)
    assert "permissions violation for subscription" in result.stderr.splitlines()[-1]


async def test_the_listed_permissions_are_enough_for_a_probe(server):
    stream, tasks = NAMES.stream_of("drill"), Tasks.model_validate(TASKS)
    async with (
        await nats.connect(url_of(server, "DRILLS")) as runner,
        await nats.connect(
            url_of(server, "SHADOW"), inbox_prefix=f"_INBOX.{stream}.drill"
        ) as agent,
    ):
        probes = Probes(JetStream(runner), NAMES, "drill")
        await probes.ensure("run", Origin("TASKS", "support"), DeliveryPolicy(10**10, -1))
        await probes.send(tasks, "one", b"{}", {})
        [task] = await (await agent.jetstream().pull_subscribe_bind("drill", stream)).fetch(1, 30)
        record = ResultRecord(task_id="one", outcome="completed")
        await agent.publish(
            NAMES.results_subject("drill", "old"), record.model_dump_json().encode()
        )
        await task.ack_sync(30)
        assert await probes.record_of("one", 30) == record
        await probes.withdraw()
        await probes.delete()
