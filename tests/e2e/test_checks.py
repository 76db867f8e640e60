"""The Checking phase, on a real API server and NATS. A local server stands in for the model."""

import base64

import yaml

from judge_server import good_calibration
from rollout_api import keys
from rollout_backends.names import VERDICTS_BUCKET
from rollout_cli.plugin.overview import overview
from rollout_cli.plugin.standing import Standing
from rollout_evals.suites.model import Judging
from waiting import wait_for

POLICY = "Returns are accepted within 30 days."
SUITE = {
    "judge": {"model": "judge-model", "criteria": [{"name": "faithfulness"}]},
    "rules": {"answers": "size(output) > 0"},
    "scenarios": [{"name": "return policy", "input": "Can I return it?", "context": [POLICY]}],
}
REASON = "The context says 30 days, not 90."


async def stored_reasons(jetstream, name):
    entry = await jetstream.get_last_msg(
        f"KV_{VERDICTS_BUCKET}", f"$KV.{VERDICTS_BUCKET}.{name}.{name}.reasons"
    )
    return entry.data.decode()


def test_an_invented_policy_is_stopped_before_any_real_task_and_a_true_one_goes_on(rollout, judge):
    judge.decide = lambda asked: (0.1, REASON) if "90 days" in asked.output else 0.9
    calibration = good_calibration(Judging.model_validate(SUITE["judge"]))
    rollout.use_agent(OUTPUT=POLICY)
    rollout.apply(isolation={}, checks={"configMap": "suite"}, canary={"minDuration": "1h"})
    assert "suite" in rollout.wait_for_condition("Held", "SuiteMissing").message
    rollout.sandbox.apply(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "suite", "namespace": rollout.namespace},
            "data": {"suite.yaml": yaml.safe_dump(SUITE)},
            "binaryData": {
                "suite.calibration.json": base64.b64encode(calibration.encode()).decode()
            },
        }
    )
    rollout.wait(lambda status: status.phase == "Healthy" and not status.raised("Held"))
    rollout.traffic.start()
    stable_pods = rollout.pods("stable")

    rollout.use_agent(OUTPUT="Returns are accepted within 90 days.").apply()
    status = rollout.wait_for_end(1)
    ending = status.history[0]
    assert (ending.result, ending.reason) == ("RolledBack", "ScenariosFailed")
    assert "return policy: faithfulness scored 0.1 (needs 0.7)" in ending.message
    assert "90 days" not in status.model_dump_json()
    assert REASON not in status.model_dump_json() + rollout.sandbox.operator.log_path.read_text()
    assert REASON in rollout.jetstream(lambda js: stored_reasons(js, rollout.name))
    assert {track for track, _ in rollout.traffic.records} == {"stable"}
    assert "WeightChanged" not in rollout.events()
    shown = overview(Standing(rollout.get("aro", rollout.name)), []).renderables
    assert f"Failed  {status.check.failures[0]}" in map(str, shown)

    rollout.use_agent(OUTPUT="You have 30 days to return it.").apply()
    status = rollout.wait(lambda s: s.attempts == 2 and s.weight)
    assert (status.check.verdict, status.check.finished, status.check.advisory) == ("Passed", 1, ())
    assert rollout.pods("stable") == stable_pods
    wait_for(lambda: not rollout.pods("check"), 60, "the check's pod to stop")
    wait_for(lambda: "check" not in rollout.streams(), 60, "the check's stream to be deleted")
    assert not rollout.get("deployments", f"--selector={keys.LABEL_TRACK}=check")["items"]
    findings = rollout.request("diagnose", status.candidate) and rollout.status().diagnosis.findings
    assert {("suite", "Passed"), ("judge", "Passed")} <= {(f.check, f.state) for f in findings}
    rollout.assert_no_task_is_lost()

    rollout.use_agent(FAULT="ignores-lane").apply()
    assert rollout.wait_for_end(3).history[0].reason == "PulledProduction"
