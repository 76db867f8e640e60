"""On a real API server. No pod runs here: tests/kubelet does that."""

import json
import re
import subprocess
import sys

import pytest

from rendered_chart import CHART, EVERYTHING, LEAST, ROOT, pod_template, render
from rollout_api.crd import build_crd
from rollout_operator.permissions import DRILL_RULES, LEASE, NAMESPACE, RULES
from rollout_sandbox.control_plane import ControlPlane
from rollout_sandbox.errors import SandboxError
from rollout_sandbox.helm import helm

CRD = f"crd/{build_crd()['metadata']['name']}"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("chart")) as cluster:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespaces = (
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
            for name in ("system", "listed", *EVERYTHING["namespaces"])
        )
        create(cluster, namespaces)
        yield cluster


def create(cluster, objects, *options):
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})
    return cluster.kubectl("create", "--filename=-", *options, stdin=items)


def pods_of(objects):
    return [
        {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"]}
        | {"metadata": template["metadata"] | workload["metadata"]}
        for workload in objects
        if (template := pod_template(workload))
    ]


def allowed(cluster, home, account, questions):
    """Those of the (namespace, group, resource, verb, name) that the account may do."""
    reviews = [
        {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {
                "user": f"system:serviceaccount:{home}:agentrollout-{account}",
                "resourceAttributes": dict(
                    zip(("namespace", "group", "resource", "verb", "name"), question, strict=False)
                ),
            },
        }
        for question in questions
    ]
    answers = create(cluster, reviews, "--output=jsonpath={.status.allowed} ").split()
    return [q for q, answer in zip(questions, answers, strict=True) if answer == "true"]


def work_in(namespaces, rules=RULES):
    return [
        (n, r["apiGroups"][0], r["resources"][0], r["verbs"][0]) for n in namespaces for r in rules
    ]


def assert_drills_rights(cluster, home, served, others, also=(), but_not=()):
    wanted = [*work_in(served, DRILL_RULES), *also]
    unwanted = [
        *work_in(others, DRILL_RULES),
        (served[0], "", "secrets", "get"),
        (served[0], "agentrollout.dev", "agentrollouts", "patch"),  # It could opt itself in.
        (served[0], "apps", "statefulsets", "get"),
        *but_not,
    ]
    assert allowed(cluster, home, "drills", wanted + unwanted) == wanted


def assert_rights(cluster, home, served, others):
    lease = ("coordination.k8s.io", "leases", "patch")
    wanted = [*work_in(served), (home, *lease, LEASE)]
    unwanted = [
        *work_in(others),
        *((n, "", "secrets", verb) for n in (home, *served) for verb in ("get", "list", "watch")),
        (home, *lease, "another"),
        (served[0], *lease, LEASE),
    ]
    assert allowed(cluster, home, "operator", wanted + unwanted) == wanted
    assert allowed(cluster, home, "router", wanted) == []


def test_every_option_is_accepted_and_holds_the_operator_to_its_namespaces(cluster):
    # The Prometheus Operator's CRDs are not here.
    rendered = render(EVERYTHING | {"crd": {"install": True}}, "listed")
    objects = [o for o in rendered if not re.search("coreos|apiextensions", o["apiVersion"])]
    create(cluster, objects)
    pods = pods_of(objects)
    assert create(cluster, pods, "--dry-run=server").count("created") == 4
    del pods[0]["spec"]["securityContext"]
    with pytest.raises(SandboxError, match="violates PodSecurity"):
        create(cluster, pods[:1], "--dry-run=server")
    assert_rights(cluster, "listed", EVERYTHING["namespaces"], ["default", "listed", ""])

    assert_drills_rights(cluster, "listed", EVERYTHING["namespaces"], ["default", "listed", ""])
    by_hand = ("create", "job", "now", "--from=cronjob/agentrollout-drills", "--dry-run=server")
    assert "created" in cluster.kubectl(*by_hand, "--namespace=listed")

    kubeconfig = cluster.service_account_kubeconfig("listed", "agentrollout-operator")

    def uninstall_hook(namespace):
        command = [sys.executable, "-m", "rollout_cli", "release", "--all", "-n", namespace]
        return subprocess.run([*command, "--kubeconfig", kubeconfig], timeout=60).returncode

    deleted, unreadable = EVERYTHING["namespaces"][:2]
    cluster.kubectl("delete", "namespace", deleted)
    cluster.kubectl("delete", "rolebindings", "--all", "-n", unreadable)
    assert uninstall_hook(deleted) == 0
    assert uninstall_hook(unreadable) != 0


def test_drills_may_touch_only_the_rollouts_and_the_nats_pods_that_are_named(cluster):
    for name in ("drilling", "shop", "messaging"):
        cluster.kubectl("create", "namespace", name)
    drills = {"enabled": True, "rollouts": ["shop/support"], "natsStatefulSet": "messaging/nats"}
    rendered = render({"drills": drills}, "drilling")
    create(cluster, [o for o in rendered if "drills" in o["metadata"]["name"]])
    kill, stateful_sets = ("messaging", "", "pods", "delete"), ("messaging", "apps", "statefulsets")
    assert_drills_rights(
        cluster,
        "drilling",
        ["shop"],
        ["default", "messaging", ""],
        also=[(*kill, "nats-2"), (*stateful_sets, "get", "nats")],
        but_not=[(*kill, "redis-0"), (*stateful_sets, "patch", "nats")],
    )


def test_the_crd_is_upgraded_and_kept_and_the_plain_install_takes_over(cluster):
    def run_helm(*args):
        options = {"kubeconfig": cluster.kubeconfig, "stdin": json.dumps(LEAST)}
        return helm(*args, "--namespace=system", **options)

    def schema():
        return json.loads(cluster.kubectl("get", CRD, "-ojson"))["spec"]["versions"]

    assert "serves every namespace" in run_helm("install", "agentrollout", CHART, "--values=-")
    assert_rights(cluster, "system", ["default", ""], [])
    installed = schema()
    assert installed[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["required"]

    older = [{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}]
    cluster.kubectl("patch", CRD, "--type=json", "--field-manager=helm", "-p", json.dumps(older))
    run_helm("upgrade", "agentrollout", CHART, "--values=-", "--server-side=false")
    assert schema() == installed

    run_helm("uninstall", "agentrollout", "--no-hooks")
    assert schema() == installed

    manifests = (f"--filename={ROOT / 'manifests' / name}" for name in ("crd.yaml", "install.yaml"))
    cluster.kubectl("apply", *manifests)
    assert schema() == installed
    assert_rights(cluster, NAMESPACE, ["default", ""], [])
