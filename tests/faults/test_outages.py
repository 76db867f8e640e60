"""The API server, Prometheus and Firestore go away. An outage decides nothing."""

import os
import signal

import pytest

from audited_rollout import SHADOW
from fault_trial import OUTAGE_SECONDS, frozen, throughout


def assert_undecided(rollout, phase):
    status = rollout.status()
    assert (status.phase, status.promotion, status.history) == (phase, None, ())
    rollout.completes(10, "stable")


@pytest.mark.soak
def test_the_api_server(trial, site):
    rollouts = trial.in_mid_canary(("Pull", "Pull"))
    before = [rollout.status().candidate.evidence.served_seconds for rollout in rollouts]
    site.api_server.kill()
    throughout(OUTAGE_SECONDS, lambda: [rollout.completes(10, "stable") for rollout in rollouts])
    for rollout in rollouts:
        assert {track for _, track, _ in rollout.completions()[-60:]} == {"stable"}
    site.api_server.start()
    site.wait_for_api_server()
    for rollout, served in zip(rollouts, before, strict=True):
        evidence = rollout.gathers_evidence().candidate.evidence
        assert evidence.served_seconds - served < max(OUTAGE_SECONDS, 60)
    trial.conclude(f"API server down for {OUTAGE_SECONDS:g} s")


@pytest.mark.soak
def test_prometheus_and_then_a_counter_reset_and_a_new_pod(trial, site):
    spec = {"canary": {"analysis": {"prometheus": {}}}}
    [rollout] = trial.in_mid_canary(spec=spec, per_second=60)
    rollout.wait_for_tasks(200)

    site.prometheus.stop()
    rollout.wait_for_condition("Held", "PrometheusUnreachable")
    rollout.allow_promotion()  # It would pass now.
    held = rollout.wait(lambda s: s.observed_generation == 3)
    throughout(OUTAGE_SECONDS, lambda: assert_undecided(rollout, "Canary"))
    assert rollout.status().weight == 50
    rollout.apply(canary={"minDuration": "1h"})
    rollout.wait(lambda s: s.observed_generation == 4)
    site.prometheus.start()

    counted = rollout.wait_for_tasks(held.analysis.verdict.canary_tasks + 50).analysis.verdict
    [pod] = rollout.pods("canary")
    os.kill(site.pod_pid(rollout.name, pod), signal.SIGKILL)
    rollout.kubectl("delete", "pod", "--wait=false", *rollout.pods("stable"))
    verdict = rollout.wait_for_tasks(counted.canary_tasks + 250).analysis.verdict
    done = [track for _, track, _ in rollout.completions()]
    assert counted.stable_tasks + 150 < verdict.stable_tasks <= done.count("stable")
    assert verdict.canary_tasks <= done.count("canary")
    assert [check.canary for check in verdict.checks if check.metric == "tokenUsage"] == [1000]
    trial.conclude(f"Prometheus down for {OUTAGE_SECONDS:g} s, then a canary pod killed")


@pytest.mark.soak
def test_firestore(trial, firestore_server):
    rollout = trial.add(per_second=15)
    folder = f"organizations/{rollout.name}"
    store = {"firestore": {"production": f"{folder}/results", "shadow": f"{folder}/shadow"}}
    rollout.release(isolation={}, shadow=SHADOW | {"store": store, "minDuration": "1h"})
    rollout.serve()
    rollout.release()
    rollout.wait(lambda s: s.comparison and s.comparison.verdict.pairs > 20)

    with frozen(firestore_server.process):  # It would forget its documents if it were killed.
        assert "Firestore" in rollout.wait(lambda s: s.raised("Held")).raised("Held").message
        rollout.apply(shadow={"minDuration": "1s"})
        throughout(OUTAGE_SECONDS, lambda: assert_undecided(rollout, "Shadow"))
    passed = rollout.wait(lambda s: s.phase != "Shadow").comparison
    assert (passed.verdict.decision, passed.irregularities.unanswered) == ("Pass", 0)
    trial.conclude(f"Firestore frozen for {OUTAGE_SECONDS:g} s in mid-shadow")
