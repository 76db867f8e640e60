import json

import pytest

from rollout_api.spec import Spec
from rollout_backends.names import Names
from rollout_operator import children
from rollout_operator.revisions import Revision
from simulated_rollout import MINIMAL_SPEC, OWNER

AGENT = {"name": "agent", "image": "agent"}
REVISION = Revision.of({"spec": {"containers": [AGENT]}}, {})


def deployment(revision=REVISION, track="stable", owner=OWNER, replicas=3, **spec):
    return children.deployment(
        owner, Spec.model_validate(MINIMAL_SPEC | spec), track, revision, replicas
    )


def test_the_pod_template_is_pinned():
    """If this fails, upgrading the operator would restart every agent."""
    environment = {
        "STREAM": "agentrollout_acme_support_lanes",
        "CONSUMER": "stable",
        "TRACK": "stable",
        "RESULTS_SUBJECT": f"agentrollout.acme.support.results.stable.{REVISION.id}",
        "NAMESPACE": "acme",
        "ROLLOUT": "support",
        "REVISION": REVISION.id,
        "TIMEOUT_SECONDS": "600",
    }
    env = [{"name": f"AGENTROLLOUT_{name}", "value": value} for name, value in environment.items()]
    assert deployment()["spec"]["template"] == {
        "metadata": {
            "labels": {
                "agentrollout.dev/rollout": "support",
                "agentrollout.dev/track": "stable",
                "agentrollout.dev/revision": REVISION.id,
            }
        },
        "spec": {"containers": [AGENT | {"env": env}], "terminationGracePeriodSeconds": 605},
    }


def test_stables_pods_do_not_depend_on_the_rest_of_the_spec_or_on_being_read_back():
    stored = Revision.from_stored(json.loads(json.dumps(REVISION.to_stored())))
    other = {"spec": {"containers": [{"name": "agent", "image": "candidate"}]}}
    changed = deployment(
        stored,
        replicas=9,
        template=other,
        paused=True,
        progressDeadline="1m",
        canary={"minTasks": 5},
    )
    assert changed["spec"]["template"] == deployment()["spec"]["template"]


@pytest.mark.parametrize("kind", ["containers", "initContainers"])
def test_our_variables_come_first_and_cannot_be_replaced(kind):
    own = {"name": "STREAM", "value": "$(AGENTROLLOUT_STREAM)"}
    env = [own, {"name": "AGENTROLLOUT_TRACK", "value": "stable"}]
    revision = Revision.of({"spec": {kind: [AGENT | {"env": env}]}}, {})
    *ours, last = deployment(revision, "canary")["spec"]["template"]["spec"][kind][0]["env"]
    assert last == own
    assert [v["value"] for v in ours if v["name"] == "AGENTROLLOUT_TRACK"] == ["canary"]


def test_a_users_labels_are_kept_but_cannot_move_a_pod_to_another_track():
    labels = {"app": "support", "agentrollout.dev/track": "stable"}
    revision = Revision.of(REVISION.template | {"metadata": {"labels": labels}}, {})
    spec = deployment(revision, "canary")["spec"]
    selector = {"agentrollout.dev/rollout": "support", "agentrollout.dev/track": "canary"}
    assert spec["selector"] == {"matchLabels": selector}
    assert spec["template"]["metadata"]["labels"].items() > (selector | {"app": "support"}).items()


@pytest.mark.parametrize(
    ("timeout", "own", "grace", "variable"),
    [("1500ms", None, 7, "1.5"), ("100s", None, 105, "100"), ("10m", 0, 0, "600")],
)
def test_the_grace_period_outlasts_a_task_unless_the_pod_sets_one(timeout, own, grace, variable):
    pod = {"containers": [AGENT]} | ({} if own is None else {"terminationGracePeriodSeconds": own})
    tasks = MINIMAL_SPEC["tasks"] | {"timeout": timeout}
    built = deployment(Revision.of({"spec": pod}, {}), tasks=tasks)["spec"]["template"]["spec"]
    assert built["terminationGracePeriodSeconds"] == grace
    assert built["containers"][0]["env"][-1]["value"] == variable


def test_a_roll_leaves_no_pod_unavailable_and_has_a_deadline_that_kubernetes_accepts():
    spec = deployment(progressDeadline="1s")["spec"]
    assert spec["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert spec["progressDeadlineSeconds"] > spec["minReadySeconds"]


def test_copies_are_immutable_and_made_only_of_config_maps_that_exist():
    revision = Revision.of(
        REVISION.template, {"absent": None, "empty": {}, "p": {"data": {"a": "b"}}}
    )
    empty, prompt = children.snapshots(OWNER, revision)
    assert empty["metadata"]["name"] == f"support-{revision.id}-1"
    assert (prompt["immutable"], prompt["data"]) == (True, {"a": "b"})


def test_the_longest_names_give_valid_children_that_only_their_owner_owns():
    owner = children.Owner(Names("n" * 63, "r" * 63), "other-uid")
    revision = Revision.of(REVISION.template, {"c" * 253: {}})
    for child in (
        deployment(revision, "canary", owner),
        children.stored_revision(owner, revision),
        *children.snapshots(owner, revision),
    ):
        assert len(child["metadata"]["name"]) <= 253
        assert max(map(len, child["metadata"]["labels"].values())) == 63
        assert owner.owns(child)
        assert not OWNER.owns(child)


@pytest.mark.parametrize("is_pushed", [False, True])
def test_only_pushed_pods_get_a_subject_and_a_group_and_that_can_be_read_back(is_pushed):
    spec = Spec.model_validate(MINIMAL_SPEC)
    built = children.deployment(OWNER, spec, "canary", REVISION, 1, is_pushed=is_pushed)
    [agent] = built["spec"]["template"]["spec"]["containers"]
    variables = {entry["name"]: entry["value"] for entry in agent["env"]}
    names = [variables.get(f"AGENTROLLOUT_{name}") for name in ("SUBJECT", "QUEUE")]
    expected = ["agentrollout.acme.support.deliver.canary", "canary"] if is_pushed else [None, None]
    assert (names, children.takes_pushed_tasks(built)) == (expected, is_pushed)


@pytest.mark.parametrize("is_current", [True, False])
def test_a_released_deployment_needs_nothing_of_the_rollouts(is_current):
    tasks = MINIMAL_SPEC["tasks"] | {"stickyHeader": "Thread"}
    spec = Spec.model_validate(MINIMAL_SPEC | {"replicas": 0, "tasks": tasks})
    agent = AGENT | {"envFrom": [{"configMapRef": {"name": "prompt"}}]}
    revision = Revision.of({"spec": {"containers": [agent]}}, {"prompt": {"data": {"a": "b"}}})
    *copies, plain = children.released(OWNER, spec, revision, is_current=is_current)
    [agent] = plain["spec"]["template"]["spec"]["containers"]
    environment = {variable["name"]: variable["value"] for variable in agent["env"]}
    assert environment["AGENTROLLOUT_STREAM"] == "TASKS"
    assert environment["AGENTROLLOUT_CONSUMER"] == "support"
    assert environment["AGENTROLLOUT_STICKY_HEADER"] == "Thread"
    used = agent["envFrom"][0]["configMapRef"]["name"]
    assert [used] == (["prompt"] if is_current else [c["metadata"]["name"] for c in copies])
    assert not any(OWNER.owns(child) for child in (*copies, plain))
    assert plain["spec"]["replicas"] == 1
