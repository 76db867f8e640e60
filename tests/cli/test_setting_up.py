"""`lint` and `init`."""

import json
import re
from pathlib import Path

import pytest
import yaml

from rollout_cli.plugin.nats_permissions import nats_permissions

ROOT = Path(__file__).parents[2]
VALID = """\
apiVersion: agentrollout.dev/v1alpha1
kind: AgentRollout
metadata: {name: support, namespace: not-yet-created}
spec:
  tasks: {jetstream: {stream: TASKS, consumer: support}, timeout: 10m}
  isolation: {}
  shadow: {schedule: "0 * * * *"}
  template:
    spec:
      containers:
        - {name: agent, image: agent, env: [{name: SINCE, value: 2026-01-01}]}
"""
MODES = {"": "in a dry run on the API server", "--offline": "offline"}
ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize("mode", MODES)
def test_the_examples_are_valid_and_it_says_how_they_were_checked(plugin, mode):
    result = plugin(f"lint {mode} -f {ROOT / 'manifests/examples'} -", VALID)
    assert result.exit_code == 0, result.output
    assert all(f": valid (checked {MODES[mode]}" in line for line in result.stdout.splitlines())
    assert "shadow.yaml: refunds" in result.stdout


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("output.amount == 0", "output.amount ==", "In ConfigMap refunds-suite, suite.yaml:3: "),
        ("  suite.yaml: |", "  other.yaml: |", "has no key suite.yaml"),
        ("\ndata:\n", "\nbinaryData: {a: x}\ndata:\n", "binaryData.a"),
        ("secrets: [model-api-key]", "secrets: []", "cannot be isolated"),
    ],
)
def test_a_suite_among_the_manifests_is_checked(plugin, right, wrong, cause):
    example = (ROOT / "manifests/examples/checks.yaml").read_text(encoding="utf-8")
    result = plugin("lint --offline -", example.replace(right, wrong))
    assert result.exit_code == 1
    assert cause in result.stdout


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("image: agent", "image: agent, arg: []", "spec.template.spec.containers[0].arg"),
        ("timeout: 10m", "timeout: 600", "must be a duration such as"),
        ("stream: TASKS", "stream: a.b", "must be one NATS token"),
        ("name: support", "name: my.support", "must be a DNS label"),
        ("name: support, ", "", '"name" is a required property'),
        ("name: support", "name: Support", "must be a DNS label"),
        ("2026-01-01", "yes", "env[0].value"),
        ("0 * * * *", "0 0 30 2 *", "never fires"),
        ('schedule: "0 * * * *"', "outputSchema: {type: text}", "not a usable JSON Schema"),
        ("value: 2026-01-01", "valueFrom: {secretKeyRef: {name: db, key: k}}", "be isolated"),
        ("  isolation: {}\n", "", "isolation"),
        (
            "isolation: {}",
            "canary: {overrides: {containers: [{name: x}]}}\n  isolation: {}",
            "lacks",
        ),
        ("v1alpha1", "v1", "apiVersion must be"),
        ("  isolation: {}", "  isolation: {}\n  isolation: {}", "line 7: isolation is set twice"),
    ],
)
def test_a_mistake_is_named_with_or_without_a_cluster(plugin, mode, right, wrong, cause):
    result = plugin(f"lint {mode}", VALID.replace(right, wrong))
    assert result.exit_code == 1, result.output
    assert cause in result.stdout


def test_a_dry_run_applies_the_rules_across_fields_and_stores_nothing(stored, plugin):
    rollout = stored("Healthy")
    before = rollout.document
    manifest = VALID.replace("not-yet-created", rollout.namespace)
    assert plugin("lint", manifest).exit_code == 0
    changed = manifest.replace("timeout: 10m}", "connection: other}\n  canary: {weights: [9, 5]}")
    [result] = json.loads(plugin("lint -o json", changed).stdout)
    fields = {problem.partition(":")[0] for problem in result["problems"]}
    assert fields == {"spec.tasks.connection", "spec.canary.weights"}
    assert rollout.document == before


def test_without_a_cluster_lint_says_why_it_is_offline(plugin):
    result = plugin("lint --kubeconfig absent", VALID)
    assert (result.exit_code, "checked offline" in result.stdout) == (0, True)
    assert "No dry run: absent names no usable cluster" in result.stderr


@pytest.mark.parametrize(
    "content",
    [
        VALID.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID.encode("utf-16"),
        f"---\n# nothing\n---\nkind: ConfigMap\n---\n{VALID}...\n",
        json.dumps({"kind": "List", "items": [yaml.safe_load(VALID)]}, indent="\t", default=str),
    ],
    ids=["windows", "powershell", "several", "json"],
)
def test_manifests_are_read_as_people_save_them(plugin, content):
    assert "stdin: support: valid" in plugin("lint --offline", content).stdout


@pytest.mark.parametrize(
    ("content", "exit_code", "cause"),
    [
        ("", 2, "no AgentRollout in the input"),
        ("a: [", 1, "line 1: it is not YAML"),
        (b"\xff\x00\xfe", 1, "not text"),
        ("text", 1, "not a Kubernetes object"),
        ("a: " + "[" * 5000, 1, "nested too deeply"),
        (ALIASES, 1, "more than 200,000 values"),
    ],
    ids=range(6),
)
def test_unreadable_input_names_the_cause(plugin, content, exit_code, cause):
    result = plugin("lint --offline", content)
    assert result.exit_code == exit_code
    assert cause in result.output


def test_init_prints_a_rollout_that_the_api_server_accepts(plugin, plane):
    plane.kubectl("create", "deployment", "triage", "--image=agent", "--replicas=3")
    plane.kubectl("set", "env", "deployment/triage", "NATS_DURABLE=triage", "APP=triage")
    printed = plugin("init deploy/triage --stream WORK --consumer triage").stdout
    assert plugin("lint", printed).exit_code == 0
    spec = yaml.safe_load(printed)["spec"]
    pod = spec["template"]["spec"]
    assert (spec["replicas"], list(pod)) == (3, ["containers"])
    values = {variable["name"]: variable["value"] for variable in pod["containers"][0]["env"]}
    assert values == {"NATS_DURABLE": "$(AGENTROLLOUT_CONSUMER)", "APP": "triage"}
    assert '#     "$JS.API.CONSUMER.MSG.NEXT.WORK.triage"' in printed
    assert '"agentrollout.default.triage.results.stable.*"' in printed
    as_json = plugin("init triage --stream WORK --consumer triage -o json").stdout
    assert json.loads(as_json) == yaml.safe_load(printed)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("absent --stream A --consumer b", "no Deployment absent in namespace default"),
        ("a --stream A.B --consumer b", "--stream must be one NATS name"),
        ("a --subject a.b --consumer b", "or on core NATS --subject and --queue"),
        ("a --subject a..b --queue b", "--subject must be a NATS subject"),
        ("a --subject *.b --queue b", "its first token must not be a wildcard"),
        ("a.b --stream A --consumer b", "Give a DNS label as --name"),
    ],
)
def test_init_names_what_is_wrong(plugin, words, cause):
    result = plugin(f"init {words}")
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_init_points_a_push_consumers_names_at_the_lane(plugin, plane):
    plane.kubectl("create", "deployment", "pushed", "--image=agent")
    plane.kubectl("set", "env", "deployment/pushed", "DELIVER_SUBJECT=a.b", "DELIVER_GROUP=c")
    printed = plugin("init pushed --stream WORK --consumer pushed").stdout
    [agent] = yaml.safe_load(printed)["spec"]["template"]["spec"]["containers"]
    assert {variable["name"]: variable["value"] for variable in agent["env"]} == {
        "DELIVER_SUBJECT": "$(AGENTROLLOUT_SUBJECT)",
        "DELIVER_GROUP": "$(AGENTROLLOUT_QUEUE)",
    }


def test_init_adopts_a_queue_group_on_core_nats(plugin, plane):
    plane.kubectl("create", "deployment", "asker", "--image=agent")
    plane.kubectl("set", "env", "deployment/asker", "SUBJECT=ask.*", "QUEUE=ask", "APP=ask")
    printed = plugin("init asker --subject ask.* --queue ask").stdout
    assert plugin("lint", printed).exit_code == 0
    spec = yaml.safe_load(printed)["spec"]
    assert spec["tasks"]["core"] == {"subject": "ask.*", "queue": "ask"}
    values = {v["name"]: v["value"] for v in spec["template"]["spec"]["containers"][0]["env"]}
    ours = {name: f"$(AGENTROLLOUT_{name})" for name in ("SUBJECT", "QUEUE")}
    assert values == ours | {"APP": "ask"}
    assert '"agentrollout.default.asker.reply.stable.>"' in printed


def test_inits_permissions_are_those_that_the_docs_list_and_the_tests_run_on():
    manual = (ROOT / "docs/nats.md").read_text(encoding="utf-8")
    [listed] = re.findall(r"```\n(OPERATOR_USER.*?)```", manual, re.S)
    assert nats_permissions("acme", "support", "TASKS", "support") == listed
