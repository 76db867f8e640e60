import json

import pytest

from rollout_operator.permissions import NAMESPACE, SERVICE_ACCOUNT
from rollout_sandbox.errors import SandboxError
from waiting import wait_for


def test_an_agent_that_ignores_its_environment_strands_nothing_and_gets_no_canary(rollout):
    rollout.use_agent(FAULT="ignores-lane").apply(progressDeadline="8s")
    rollout.traffic.start()
    assert "AGENTROLLOUT_STREAM" in rollout.wait_for_condition("Held", "LaneNotUsed").message
    rollout.use_agent(FAULT="ignores-lane", TOKENS=900).apply()
    assert not rollout.wait(lambda s: s.candidate).candidate.launched
    rollout.assert_no_task_is_lost()
    assert rollout.streams()["lanes"] == 0


def test_a_source_that_cannot_be_served_is_refused_until_it_is_fixed(new_rollout):
    rollout = new_rollout(per_second=5, max_ack_pending=1)
    rollout.use_agent().apply(tasks={"jetstream": {"consumer": "misspelt"}})
    assert "misspelt" in rollout.wait_for_condition("Held", "SourceNotFound").message
    rollout.apply(tasks={"jetstream": {"consumer": rollout.name}})
    assert "ignoreOrder" in rollout.wait_for_condition("Held", "SourceUnsupported").message
    assert (rollout.status().phase, rollout.pods("stable"), rollout.streams()) == (
        "Pending",
        set(),
        {},
    )

    rollout.start(tasks={"jetstream": {"ignoreOrder": True}})
    wait_for(lambda: rollout.traffic.completions)

    # A typo in a running rollout does not stop production.
    rollout.apply(tasks={"jetstream": {"consumer": "misspelt"}})
    rollout.wait(lambda s: s.phase == "Degraded")
    published = len(rollout.traffic.published)
    wait_for(lambda: len(rollout.traffic.published) > published + 10)
    rollout.assert_no_task_is_lost()


def test_an_unknown_connection_is_named_and_does_not_block_deletion(rollout):
    rollout.use_agent().apply(tasks={"connection": "elsewhere"})
    assert "it may use: default" in rollout.wait_for_condition("Held", "ConnectionNotFound").message
    rollout.kubectl("delete", "aro", rollout.name, "--timeout=30s")


def test_a_deployment_that_is_not_ours_is_left_alone(rollout):
    name = f"{rollout.name}-stable"
    rollout.kubectl("create", "deployment", name, "--image=theirs", "--replicas=0")
    rollout.use_agent().apply()
    rollout.wait_for_condition("Held", "NameTaken")
    rollout.kubectl("delete", "aro", rollout.name, "--timeout=30s")
    assert rollout.get("deployment", name)["metadata"]["generation"] == 1


def test_a_task_that_fails_every_delivery_is_kept_as_a_dead_letter(new_rollout):
    rollout = new_rollout(per_second=10, max_deliver=2)
    rollout.use_agent(ERRORS=1).start()
    wait_for(lambda: rollout.traffic.published)
    rollout.traffic.stop()
    count = len(rollout.traffic.published)
    wait_for(lambda: rollout.streams()["dead"] == count)
    rollout.apply(replicas=2)  # Any change makes it look now, rather than at its next resync.
    assert rollout.wait_for_condition("DeadLetters", "DeliveriesExhausted").message.startswith(
        f"{count} "
    )
    rollout.kubectl("delete", "aro", rollout.name, "--timeout=60s")
    assert rollout.streams() == {"dead": count}


@pytest.mark.parametrize(
    "action",
    ["get secrets", "list secrets", "create pods", "update configmaps", "update agentrollouts"],
)
def test_the_operator_may_not(sandbox, action):
    account = f"--as=system:serviceaccount:{NAMESPACE}:{SERVICE_ACCOUNT}"
    assert sandbox.kubectl("auth", "can-i", "list", "pods", account).strip() == "yes"
    with pytest.raises(SandboxError, match=r"no$"):
        sandbox.kubectl("auth", "can-i", *action.split(), account)


def test_a_revision_that_cannot_be_stored_is_held_and_stable_still_scales(rollout):
    rollout.start()
    rollout.kubectl("create", "quota", "few", "--hard=configmaps=2")
    wait_for(lambda: rollout.get("quota", "few")["status"].get("used"))
    rollout.use_agent(TOKENS=900).apply(replicas=2)
    assert "quota" in rollout.wait_for_condition("Held", "RevisionRefused").message
    assert rollout.wait(lambda s: s.ready_replicas == 2).phase == "Degraded"
    rollout.kubectl("delete", "quota", "few")
    rollout.wait(lambda s: s.phase == "Canary")


def test_a_replaced_rollout_still_drains_and_can_be_made_again_at_once(rollout):
    rollout.start()
    replacement = rollout.get("aro", rollout.name)
    replacement["metadata"] = {"name": rollout.name}
    rollout.kubectl("replace", "--filename=-", stdin=json.dumps(replacement))
    wait_for(lambda: rollout.get("aro", rollout.name)["metadata"].get("finalizers"), 10)

    # Orphaned, its stored revision is still there when the next rollout needs that name.
    rollout.kubectl("delete", "aro", rollout.name, "--cascade=orphan", "--timeout=90s")
    rollout.kubectl("delete", "deployments", "--all")
    rollout.apply()
    rollout.wait(lambda s: s.phase == "Healthy")
    rollout.assert_no_task_is_lost()
