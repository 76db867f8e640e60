"""What keeps a drill from killing a real pod, and how a kill in production is judged."""

import json
import shlex

import pytest

from agentrollout.contract import ResultRecord
from rollout_api.drills import DrillLimits
from rollout_backends.origin import Origin
from rollout_cli.drilling.real import guards
from rollout_cli.drilling.real.nats_pod import pod_of
from rollout_cli.drilling.real.orphans import Orphans
from rollout_evals.chaos.copies import NotRunError
from rollout_evals.chaos.drills.observed import Fate, Observed
from simulated_phases import in_phase

ALLOW = "agentrollout.dev/allow-chaos"
ORIGIN = Origin("TASKS", "support")


def pod(ready="True", **metadata):
    return {"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": ready}]}}


READY, UNREADY, LEAVING = pod(), pod("False"), pod(deletionTimestamp="now")


def assert_reason(found, wanted):
    assert found is None if wanted is None else wanted in found


@pytest.mark.parametrize(
    ("value", "refusal"),
    [
        ("pod-kill", None),
        (" nats-node-loss, pod-kill\n", None),
        ("", f"{ALLOW}=pod-kill"),
        ("true", f"{ALLOW}=true,pod-kill"),
        ("*", f"'{ALLOW}=*,pod-kill'"),
        ("no-pod-kill", "does not allow"),
    ],
)
def test_only_the_drills_own_name_allows_it(value, refusal):
    metadata = {"namespace": "a", "name": "b", "annotations": {ALLOW: value}}
    target = {"kind": "AgentRollout", "metadata": metadata}
    assert_reason(guards.why_not_allowed(target, "pod-kill"), refusal)


@pytest.mark.parametrize(
    ("phase", "pods", "origin", "reason"),
    [
        ("Healthy", [READY] * 2, ORIGIN, None),
        ("Healthy", [READY], ORIGIN, "1 of 1"),
        ("Healthy", [READY, LEAVING], ORIGIN, "1 of 2"),
        ("Healthy", [READY, READY, UNREADY], ORIGIN, "2 of 3"),
        ("Healthy", [READY] * 2, Origin("", "", "Core"), "only once"),
        ("Healthy", [READY] * 2, Origin("", "", max_deliver=1), "only once"),
        ("Degraded", [READY] * 2, ORIGIN, "not healthy"),
        *((p, [READY] * 2, ORIGIN, "attempt") for p in ("Shadow", "Canary", "Promoting")),
    ],
)
def test_a_stable_pod_is_spared(phase, pods, origin, reason):
    rollout = {"metadata": {"generation": 0}, "status": in_phase(phase).status.to_wire()}
    assert_reason(guards.why_spare_stable(rollout, pods, origin), reason)


@pytest.mark.parametrize(
    ("replicas", "pods", "status", "reason"),
    [
        (3, [READY] * 3, {}, None),
        (2, [READY] * 2, {}, "2 of 2"),
        (3, [READY, READY, LEAVING], {}, "2 of 3"),
        (5, [READY] * 4, {}, "4 of 5"),
        (3, [READY] * 3, {"updatedReplicas": 2}, "being changed"),
        (3, [READY] * 3, {"replicas": 4}, "being changed"),
        (3, [READY] * 3, {"observedGeneration": 1}, "being changed"),
    ],
)
def test_a_nats_pod_is_spared(replicas, pods, status, reason):
    status = {"observedGeneration": 2, "replicas": replicas, "updatedReplicas": replicas} | status
    stateful_set = {"metadata": {"generation": 2}, "spec": {"replicas": replicas}, "status": status}
    assert_reason(guards.why_spare_nodes(stateful_set, pods), reason)


@pytest.mark.parametrize(
    ("cluster", "is_enough"),
    [
        ({"leader": "a", "replicas": [{}, {}]}, True),
        ({"leader": "a", "replicas": [{}, {"offline": True}]}, False),
        ({"leader": "a", "replicas": [{}]}, False),
        ({"leader": "a"}, False),
        ({"replicas": [{}, {}, {}]}, False),
        (None, False),
    ],
)
def test_every_stream_needs_three_replicas(cluster, is_enough):
    infos = {"One": {"cluster": {"leader": "a", "replicas": [{}, {}]}}, "Two": {"cluster": cluster}}
    assert_reason(guards.why_unreplicated(infos), None if is_enough else "Two does not")


def test_only_a_pod_that_serves_the_copy_is_deleted():
    pods = [pod(name=f"nats-{n}") for n in (1, 11)]
    assert pod_of("eu-nats-11", pods) is pods[1]
    with pytest.raises(NotRunError, match="No pod was deleted"):
        pod_of("other-1", pods)


@pytest.mark.parametrize(
    ("records", "is_settled", "state", "words"),
    [
        # The delivery, its outcome, and when it ended. Each took 2 s, and the kill was at 0.
        ([(2, "completed", 32)], True, "Passed", "after 30.0 s"),
        ([(2, "failed", 32)], True, "Passed", "after 30.0 s"),
        ([(1, "errored", -9), (3, "completed", 32)], True, "Passed", "after 30.0 s"),
        ([(2, "completed", 92)], True, "Failed", "not reassigned within 60 s"),
        ([], False, "Failed", "not reassigned"),
        ([(1, "completed", 1)], True, "NotRun", "in its hand"),
        ([(2, "completed", 1)], True, "NotRun", "in its hand"),
        ([(1, "errored", -9), (2, "completed", 5)], True, "NotRun", "in its hand"),
        ([(1, "errored", 1)], False, "NotRun", "keep erroring"),
        ([(2, "errored", 32)], True, "NotRun", "errored by itself"),
    ],
)
def test_a_kill_in_production_is_judged_by_the_tasks_that_lost_their_pod(
    records, is_settled, state, words
):
    orphans = Orphans(killed_at=0)
    for delivery, outcome, at in records:
        orphans.note(
            ResultRecord(task_id="1", outcome=outcome, delivery=delivery, duration_ms=2e3), at
        )
    finding = orphans.judge(Observed(DrillLimits(), ORIGIN, Fate()), is_settled=is_settled)
    assert finding.state == state
    assert words in finding.message


def test_the_command_refuses_until_that_very_object_allows_it(stored, plane):
    rollout = stored("Healthy")
    labels = {"app": "nats"}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "n", "image": "n"}]},
    }
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    nats = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "nats"}}
    plane.kubectl("create", "-n", rollout.namespace, "-f-", stdin=json.dumps(nats | {"spec": spec}))
    both = f"support --on-production --nats-statefulset {rollout.namespace}/nats"

    def refusal(words):
        result = rollout.run(f"chaos run {words} --dry-run")
        assert result.exit_code == 2
        return " ".join(result.output.split())

    assert "NAMESPACE/NAME" in refusal("support --nats-statefulset nats")
    assert "no StatefulSet" in refusal("support --nats-statefulset default/none")
    assert "leaves it out" in refusal(f"{both} --scenarios 5")
    for kind in ("AgentRollout", "StatefulSet"):
        said, _, command = refusal(both).partition("run: kubectl ")
        assert kind in said
        plane.kubectl(*shlex.split(command))
    assert "It has no spec.drills" in refusal(both)
    rollout.rollouts.change("support", lambda _: {"spec": {"isolation": {}, "drills": {}}})
    assert "by name" in refusal("--all --on-production")
