from rollout_api.keys import ANNOTATION_SKIP_ANALYSIS
from waiting import wait_for

NEVER_DECIDES = {"minDuration": "1h"}


def prompts_used(rollout, since):
    return {(track, record.output) for track, record in rollout.traffic.records[since:]}


def test_a_prompt_edit_is_canaried_and_never_reaches_stable(rollout):
    rollout.use_prompted_agent().apply(canary=NEVER_DECIDES)
    assert "prompt" in rollout.wait_for_condition("Held", "ConfigMapMissing").message
    rollout.write_prompt("Be kind 🙂")
    rollout.start()

    rollout.write_prompt("Be brief")
    status = rollout.wait_for_tasks(20)
    assert prompts_used(rollout, 0) == {("stable", "Be kind 🙂"), ("canary", "Be brief")}

    assert rollout.request("abort", status.candidate).accepted
    wait_for(lambda: not rollout.pods("canary"))
    # Even a stable pod that starts afresh, after its copy was deleted, has the old prompt.
    rollout.kubectl("delete", "configmap", f"{rollout.name}-{status.stable.revision}-0")
    rollout.kubectl("delete", "pod", *rollout.pods("stable"))
    since = len(rollout.traffic.records)
    assert wait_for(lambda: prompts_used(rollout, since), 60) == {("stable", "Be kind 🙂")}
    rollout.assert_no_task_is_lost()


def test_a_new_revision_starts_afresh_and_a_revert_restarts_nothing(rollout):
    first = rollout.start(canary=NEVER_DECIDES)
    stable_pods = rollout.pods("stable")
    rollout.use_agent(TOKENS=900).apply()
    second = rollout.wait_for_tasks(100)

    rollout.use_agent(TOKENS=800).apply()
    rollout.wait_for_end(1)
    third = rollout.wait_for_tasks(1)
    assert (third.history[0].result, third.history[0].revision) == (
        "Superseded",
        second.candidate.revision,
    )
    tokens = next(c for c in third.analysis.verdict.checks if c.metric == "tokenUsage")
    assert tokens.canary == 800

    rollout.use_agent().apply()
    reverted = rollout.wait_for_end(2)
    assert (reverted.phase, reverted.stable) == ("Healthy", first.stable)
    wait_for(
        lambda: (
            len(rollout.get("configmaps", "--selector=agentrollout.dev/revision")["items"]) == 1
        ),
        60,
    )
    assert rollout.pods("stable") == stable_pods
    rollout.assert_no_task_is_lost()


def test_scaling_starts_no_rollout_and_at_zero_tasks_wait_in_the_users_stream(rollout):
    rollout.start()
    [pod] = rollout.pods("stable")
    rollout.kubectl("scale", "aro", rollout.name, "--replicas=3")
    rollout.wait(lambda s: s.ready_replicas == 3)
    assert pod in rollout.pods("stable")

    rollout.kubectl("scale", "aro", rollout.name, "--replicas=0")
    wait_for(lambda: not rollout.pods("stable"), 60)
    wait_for(lambda: len(rollout.traffic.unfinished) > 100)
    rollout.traffic.stop()

    def waiting():
        source = (rollout.name.upper(), rollout.name)
        return rollout.jetstream(lambda js: js.consumer_info(*source)).num_pending

    wait_for(lambda: waiting() == len(rollout.traffic.unfinished))

    rollout.kubectl("scale", "aro", rollout.name, "--replicas=1")
    rollout.assert_no_task_is_lost()
    assert rollout.status().attempts == 0


def test_a_broken_stable_does_not_block_its_own_fix(rollout):
    rollout.start(canary=NEVER_DECIDES)
    # A dependency goes away: stable's program is still the same, but it can no longer start.
    secret = {
        "name": "FAULT",
        "valueFrom": {"secretKeyRef": {"name": "key", "key": "fault", "optional": True}},
    }
    rollout.use_agent({ANNOTATION_SKIP_ANALYSIS: "1"}, container={"env": [secret]}).apply()
    assert rollout.wait_for_end(1).history[0].reason == "SkipAnalysis"
    rollout.kubectl("create", "secret", "generic", "key", "--from-literal=fault=crashes")
    rollout.kubectl("delete", "pod", *rollout.pods("stable"))
    assert "exit code 3" in rollout.wait_for_condition("Held", "StableDown").message
    assert rollout.status().phase == "Degraded"

    rollout.use_agent({ANNOTATION_SKIP_ANALYSIS: "1"}).apply()
    fixed = rollout.wait_for_end(2).history[0]
    assert (fixed.result, fixed.reason, fixed.unproven) == ("Promoted", "StableDown", True)
    rollout.assert_no_task_is_lost()


def test_a_hotfix_that_cannot_start_leaves_the_old_revision_serving(rollout):
    first = rollout.start()
    stable_pods = rollout.pods("stable")
    rollout.use_agent({ANNOTATION_SKIP_ANALYSIS: "now"}, FAULT="never-ready").apply(
        progressDeadline="3s"
    )
    status = rollout.wait_for_end(1)
    assert (status.history[0].reason, status.stable.revision) == (
        "PromotionFailed",
        first.stable.revision,
    )
    wait_for(lambda: rollout.pods("stable") == stable_pods)
    rollout.assert_no_task_is_lost()


def test_pause_manual_promotion_abort_and_retry(rollout):
    rollout.start(canary={"promotion": "Manual"})
    rollout.use_agent(TOKENS=900).apply(paused=True)
    paused = rollout.wait(lambda s: s.summary == "Paused")
    assert (paused.weight, rollout.pods("canary")) == (0, set())

    rollout.apply(paused=False)
    first = rollout.wait_for_tasks(1).candidate
    assert rollout.request("abort", first).accepted
    assert rollout.status().phase == "RolledBack"
    assert rollout.request("retry", first).accepted

    rollout.wait_for_condition("Held", "AwaitingApproval")
    assert not rollout.request("promote", first).accepted
    assert rollout.request("promote", rollout.status().candidate).accepted
    promoted = rollout.wait_for_end(2).history[0]
    assert (promoted.result, promoted.reason, promoted.unproven) == ("Promoted", "Requested", False)
    # Three applies, and no write to the spec by anyone else.
    assert rollout.get("aro", rollout.name)["metadata"]["generation"] == 3
    rollout.assert_no_task_is_lost()
