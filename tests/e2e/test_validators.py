from waiting import wait_for

QUICKLY = {"interval": "1s"}


def test_a_promoted_revision_that_turns_bad_is_told_and_if_asked_rolled_back(rollout, tmp_path):
    broken = tmp_path / "broken"
    first = rollout.start(canary={"analysis": {"burst": "1s"}}, validators=QUICKLY)
    rollout.use_agent(TOKENS=900, ERRORS_WHILE=broken).apply()
    assert rollout.wait_for_end(1).validation.former == first.stable.revision

    broken.touch()
    assert "errorRate" in rollout.wait_for_condition("Regressed", "PastGuard").message
    rollout.kubectl("wait", f"aro/{rollout.name}", "--for=condition=Ready", "--timeout=30s")
    wait_for(lambda: "Regressed" in rollout.events())

    rollout.apply(validators={"onRegression": "Rollback"})
    back = rollout.wait_for_end(3)
    assert (back.phase, back.stable.revision) == ("RolledBack", first.stable.revision)
    assert (back.history[1].reason, back.raised("Regressed")) == ("Regressed", None)
    assert "ERRORS_WHILE" in str(rollout.get("aro", rollout.name)["spec"]["template"])
    rollout.assert_no_task_is_lost()


def test_a_first_revision_is_validated_from_prometheus(rollout, tmp_path):
    broken, analysis = tmp_path / "broken", {"burst": "1s", "prometheus": {}}
    rollout.use_agent(ERRORS_WHILE=broken).start(canary={"analysis": analysis}, validators=QUICKLY)
    rollout.wait(lambda s: s.validation and s.validation.tasks >= 100)
    broken.touch()
    rollout.kubectl("wait", f"aro/{rollout.name}", "--for=condition=Regressed", "--timeout=90s")
    assert "against a baseline of" in rollout.status().raised("Regressed").message
