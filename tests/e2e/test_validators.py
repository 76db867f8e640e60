import pytest

from waiting import wait_for


@pytest.mark.parametrize("source", [{}, {"prometheus": {}}], ids=["records", "prometheus"])
def test_a_stable_that_turns_bad_is_told_and_on_request_rolled_back(rollout, source, tmp_path):
    broken = tmp_path / "broken"
    first = rollout.start(
        canary={"analysis": {"burst": "1s"} | source}, validators={"interval": "1s"}
    )
    rollout.wait(lambda s: s.validation and s.validation.tasks >= 200)
    hotfix = {"agentrollout.dev/skip-analysis": "1"} if source else None
    rollout.use_agent(hotfix, TOKENS=900, ERRORS_WHILE=broken).apply()
    second = rollout.wait_for_end(1)
    assert second.validation.former == first.stable.revision

    broken.touch()
    condition = rollout.wait_for_condition("Regressed", "PastGuard")
    assert "against a baseline of" in condition.message
    rollout.kubectl("wait", f"aro/{rollout.name}", "--for=condition=Ready", "--timeout=30s")
    wait_for(lambda: "Regressed" in rollout.events())

    rollout.apply(validators={"onRegression": "Rollback"})
    back = rollout.wait_for_end(3)
    assert (back.phase, back.stable.revision) == ("RolledBack", first.stable.revision)
    assert (back.history[1].reason, back.raised("Regressed")) == ("Regressed", None)
    assert "ERRORS_WHILE" in str(rollout.get("aro", rollout.name)["spec"]["template"])
    rollout.assert_no_task_is_lost()
