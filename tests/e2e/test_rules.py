from pathlib import Path

AGENT = {"command": ["python", str(Path(__file__).with_name("refund_agent.py"))]}
SUITE = """
rules:
  a rejection pays nothing: >
    output.decision != 'reject' || calls.all(c, c.name != 'pay' || c.arguments.amount == 0)
"""


def test_a_candidate_that_pays_out_on_rejected_refunds_is_rolled_back(rollout):
    rollout.kubectl("create", "configmap", "suite", f"--from-literal=suite.yaml={SUITE}")
    # Nothing that decides may hang on how busy the machine is.
    analysis = {"metrics": {"taskDuration": {"advisory": True}}}
    first = rollout.use_agent(container=AGENT).start(
        checks={"configMap": "suite"}, isolation={}, canary={"analysis": analysis}
    )

    rollout.use_agent(container=AGENT, PAYS_REJECTED=1).apply()
    end = rollout.wait_for_end(1)
    assert (end.history[0].result, end.history[0].reason) == ("RolledBack", "RuleViolations")
    assert end.stable.revision == first.stable.revision
    assert '"a rejection pays nothing" broken on' in end.history[0].message
    assert "a rejection pays nothing" in rollout.kubectl("describe", "aro", rollout.name)
    checks = {check.metric: check for check in end.analysis.verdict.checks}
    assert [name for name, check in checks.items() if check.fails_verdict] == ["ruleViolations"]
    assert (checks["completionRate"].canary, checks["errorRate"].canary) == (1, 0)
    assert checks["ruleViolations"].stable == 0
    rollout.assert_no_task_is_lost()
