import re
import tomllib

import pytest
import typer
import yaml

from rendered_chart import CHART, EVERYTHING, LEAST, OPEN, ROOT, find, pod_template, render
from rollout_api.connections import Connections
from rollout_cli.app import app
from rollout_sandbox.errors import SandboxError


@pytest.fixture(scope="module")
def least():
    return render({})


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


def pod(objects, component):
    kind = "CronJob" if component == "drills" else "Deployment"
    return pod_template(find(objects, kind, component))


def connections(objects, component):
    text = find(objects, "ConfigMap", component)["data"]["connections.yaml"]
    return Connections.model_validate(yaml.safe_load(text))


def test_the_chart_has_the_version_of_the_project():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert chart["version"] == chart["appVersion"] == version


def test_an_image_and_a_url_are_enough(least):
    assert connections(least, "operator").nats_for("default", "any").allows_subject("any", "a.b")
    assert find(least, "Deployment", "router")["spec"]["replicas"] == 2
    assert re.fullmatch(
        r"registry.test:5000/agentrollout:[\d.]+",
        pod(least, "router")["spec"]["containers"][0]["image"],
    )
    assert not [o for o in least if "monitoring" in o["apiVersion"]]


def test_every_command_line_is_one_that_the_program_takes(least, everything):
    commands = typer.main.get_command(app)
    workloads = [o for o in least + everything if o["kind"] in ("Deployment", "Job")]
    assert len(workloads) == 6
    for workload in workloads:
        for container in workload["spec"]["template"]["spec"]["containers"]:
            name, *args = container["args"]
            command = commands.get_command(commands.make_context("agentrollout", [name]), name)
            assert command.make_context(name, args).params


def test_options_reach_the_operator_and_the_hook(everything):
    wanted = {"--namespace=acme", "--namespace=123", "--max-concurrent=3", "--lease=1m"}
    assert wanted <= set(pod(everything, "operator")["spec"]["containers"][0]["args"])
    hook = find(everything, "Job", "release-agents")["spec"]["template"]["spec"]
    assert [container["args"][2:] for container in hook["containers"]] == [
        ["--namespace=acme", "--timeout=30m"],
        ["--namespace=123", "--timeout=30m"],
    ]


@pytest.mark.parametrize(
    ("component", "secrets"),
    [
        ("operator", {"nats.eu", "us", "mimir", "chat"}),
        ("router", {"nats.eu", "us"}),
        ("drills", {"nats.eu", "us"}),
    ],
)
def test_a_pod_gets_only_the_secrets_that_it_needs(everything, component, secrets):
    spec = pod(everything, component)["spec"]
    volumes = {v["name"]: v["secret"]["secretName"] for v in spec["volumes"] if "secret" in v}
    mounts = [m for m in spec["containers"][0]["volumeMounts"] if m["name"] in volumes]
    assert {m["mountPath"]: volumes[m["name"]] for m in mounts} == {
        f"/secrets/{name}": name for name in secrets
    }
    assert set(connections(everything, component).nats) == {"default", "eu", "us"}


def test_a_new_prometheus_restarts_the_operator_but_no_router(least):
    changed = render({"prometheus": {"url": "http://prometheus"}})
    assert pod(changed, "operator") != pod(least, "operator")
    assert pod(changed, "router") == pod(least, "router")


def test_rules_and_dashboards_arrive_whole(everything):
    def source(path):
        return path.read_text().replace("docs/runbook.md", EVERYTHING["runbookUrl"])

    folder = ROOT / "monitoring"
    rules = find(everything, "PrometheusRule", "alerts")["spec"]
    assert rules == yaml.safe_load(source(folder / "prometheus-rules.yaml"))
    assert EVERYTHING["runbookUrl"] in str(rules)
    dashboards = {f"agentrollout-{p.name}": source(p) for p in folder.glob("dashboards/*")}
    assert find(everything, "ConfigMap", "grafana-dashboards")["data"] == dashboards != {}
    [alerts] = find(everything, "ConfigMap", "grafana-alerts")["data"].values()
    assert "datasourceUid: prometheus" not in alerts
    assert alerts.replace('"mimir"', "prometheus") == source(folder / "grafana-alerts.yaml")


def connection(kind, **fields):
    return {"connections": {kind: {"other": OPEN | fields}}}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": {}}, "Set image.repository"),
        ({"image": {"repository": "registry/agentrollout:1"}}, "/image/repository"),
        ({"image": LEAST["image"] | {"digest": "abc"}}, "/image/digest"),
        ({"nats": {}}, "Say where NATS is"),
        ({"nats": {"url": "nats:4222"}}, "/nats/url"),
        ({"maxConcurent": 2}, "'maxConcurent' not allowed"),
        ({"maxConcurrent": -1}, "/maxConcurrent"),
        ({"router": {"replica": 2}}, "'replica' not allowed"),
        ({"router": {"replicas": 0}}, "/router/replicas"),
        ({"lease": "1d"}, "/lease"),
        ({"namespaces": ["*"]}, "/namespaces/0"),
        ({"connections": {"nat": {}}}, "'nat' not allowed"),
        (
            connection("nats", url="nats://a", subjects=[">"], password="x"),
            "'password' not allowed",
        ),
        (connection("nats", url="nats://a"), "missing property 'subjects'"),
        (
            {"connections": {"nats": {"default": OPEN | LEAST["nats"] | {"subjects": [">"]}}}},
            "both",
        ),
    ],
)
def test_bad_values_are_refused(values, complaint):
    with pytest.raises(SandboxError, match=complaint):
        render(values)


@pytest.mark.parametrize(
    "values",
    [
        {"nats": {"url": "nats://user:hunter2@nats"}},
        {"prometheus": {"url": "https://user:hunter2@prometheus"}},
        connection("prometheus", url="http://a", headers={"Authorization": "hunter2"}),
        connection("notifications", appriseUrl="slack://hunter2"),
        connection("notifications", webhookUrl="https://a/hunter2"),
    ],
)
def test_no_credential_goes_into_a_config_map(values):
    with pytest.raises(SandboxError, match="would put a credential in a ConfigMap") as refusal:
        render(values)
    assert "hunter2" not in str(refusal.value)
