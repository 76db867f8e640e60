import math

import pytest

from rollout_api.metrics import Metric
from waiting import wait_for

SOURCES = {"records": {}, "prometheus": {"prometheus": {}}}
OWN_SERIES = {
    "tracks": {"canary": {"prefix": "canary_"}},
    "series": {
        "tasks": {"counter": "jobs_total"},
        "errorRate": {"counter": "jobs_total", "labels": {"state": "errored"}},
        "tokenUsage": {"histogram": "job_tokens"},
        "taskDuration": {"histogram": "job_seconds"},
    },
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_good_version_is_promoted_and_a_bad_one_rolled_back(rollout, source):
    first = rollout.start(canary={"analysis": SOURCES[source]})

    rollout.use_agent(TOKENS=900).apply()
    good = rollout.wait_for_end(1)
    assert (good.history[0].result, good.history[0].unproven) == ("Promoted", False)
    assert {c.metric: c.state for c in good.analysis.verdict.checks} == dict.fromkeys(
        Metric, "Passed"
    )
    assert good.stable.revision == good.history[0].revision != first.stable.revision

    rollout.use_agent(TOKENS=900, ERRORS=0.4).apply()
    bad = rollout.wait_for_end(2)
    assert (bad.phase, bad.weight, bad.stable) == ("RolledBack", 0, good.stable)
    described = rollout.kubectl("describe", "aro", rollout.name)
    assert "against 0.0% on stable (limit 1.10x)" in described
    assert bad.analysis.queries[0] in described
    wait_for(lambda: not rollout.pods("canary"))
    rollout.assert_no_task_is_lost()
    assert max(rollout.traffic.completions.values()) == 1
    assert {"FirstRevision", "NewCandidate", "Promoted", "RolledBack"} <= set(rollout.events())


@pytest.mark.parametrize("source", ["records", pytest.param("prometheus", marks=pytest.mark.soak)])
def test_a_custom_metric_rolls_back_unless_it_is_advisory(new_rollout, source):
    rollout = new_rollout(per_second=150)
    rate = {"type": "Rate", "tolerance": 1.1, "guard": 2}
    metrics = {
        "custom": {"refunded": rate, "refnuded": rate},
        "contextUtilization": {"disabled": True},
    }
    # Nothing that decides may hang on how busy the machine is.
    metrics["taskDuration"] = {"advisory": True}
    rollout.start(canary={"analysis": SOURCES[source] | {"metrics": metrics}})

    rollout.use_agent(REFUNDS=0.7).apply()
    bad = rollout.wait_for_end(1)
    assert bad.history[0].result == "RolledBack"
    assert "refunded" in bad.history[0].message
    checks = {check.metric: check for check in bad.analysis.verdict.checks}
    assert [name for name, check in checks.items() if check.fails_verdict] == ["refunded"]
    assert checks["refnuded"].state == "NotReported"
    assert "contextUtilization" not in checks

    rollout.request("diagnose", bad.history[0].but(revision=bad.stable.revision))
    findings = rollout.status().diagnosis.findings
    assert [f.state for f in findings if "refunded" in f.message] == ["Passed"]
    assert [f.state for f in findings if "refnuded" in f.message] == ["Failed"]

    advisory = {"metrics": {"custom": {"refunded": {"advisory": True}}}}
    rollout.use_agent(REFUNDS=0.8).apply(canary={"analysis": advisory})
    advised = rollout.wait_for_end(2)
    assert (advised.history[0].result, advised.history[0].unproven) == ("Promoted", False)
    assert "advisory: refunded" in advised.analysis.verdict.summary
    assert "refnuded" in advised.history[0].message


@pytest.mark.parametrize(
    ("stable_workers", "canary"),
    [
        pytest.param(1, {"TOKENS": 900}, marks=pytest.mark.soak),
        (9, {"TOKENS": 900}),
        (1, {"ERRORS": 1}),
    ],
)
def test_the_canary_gets_a_tenth_whatever_the_workers(new_rollout, stable_workers, canary):
    rollout = new_rollout(per_second=250)
    # Threshold waits for minDuration, so even a canary that fails at once keeps its share.
    rule = {"weights": [10], "minDuration": "1h", "analysis": {"method": "Threshold"}}
    rollout.use_agent(SECONDS=0.01).start(replicas=stable_workers, canary=rule)
    rollout.use_agent(SECONDS=0.01, **canary).apply()
    rollout.wait(lambda s: s.ready_replicas == stable_workers)
    status = rollout.wait_for_tasks(1)

    since = len(rollout.traffic.records)
    wait_for(lambda: len(rollout.first_attempts(since)) >= 3000, 90)
    tracks = rollout.first_attempts(since)
    # Five standard errors is 2.7 points. A shared consumer would give 50%, or 83% when failing.
    assert tracks.count("canary") / len(tracks) == pytest.approx(
        0.1, abs=5 * math.sqrt(0.09 / len(tracks))
    )
    assert rollout.status().analysis.measured_share == pytest.approx(10, abs=3)

    row = rollout.kubectl("get", "rollouts").splitlines()[1].split()
    replicas = str(stable_workers)
    assert row[1:8] == [
        "Canary",
        "10",
        status.stable.revision,
        status.candidate.revision,
        replicas,
        replicas,
        "Open:",
    ]
    rollout.assert_no_task_is_lost()


def test_the_weight_rises_and_an_inconclusive_canary_returns_to_the_first(rollout):
    rule = {"weights": [20, 60], "stepDuration": "2s", "maxDuration": "12s", "minTasks": 100_000}
    rollout.start(replicas=2, canary=rule)
    rollout.use_agent(TOKENS=900).apply()
    rollout.wait(lambda s: s.weight == 60)
    wait_for(lambda: len(rollout.pods("canary")) == 2)

    held = rollout.wait_for_condition("Held", "Inconclusive")
    status = rollout.status()
    assert (status.phase, status.weight) == ("Canary", 20)
    assert f"promote/{status.candidate.revision}/1" in held.message
    assert len(status.candidate.evidence.stages) >= 2


def test_a_users_own_prefixed_series_condemn_a_costly_version(rollout):
    rollout.start(canary={"analysis": {"prometheus": OWN_SERIES}})
    rollout.use_agent(TOKENS=3000).apply()
    status = rollout.wait_for_end(1)
    assert (status.history[0].result, status.history[0].reason) == ("RolledBack", "TokenUsage")
    assert any("canary_job" in query for query in status.analysis.queries)


def test_a_gauge_is_refused_under_sequential_and_judged_under_threshold(rollout):
    series = OWN_SERIES["series"] | {"completionRate": {"counter": "context_ratio"}}
    rollout.start(canary={"analysis": {"prometheus": OWN_SERIES | {"series": series}}})
    rollout.use_agent(TOKENS=900).apply()
    assert "context_ratio" in rollout.wait_for_condition("Held", "SeriesCannotGiveCounts").message

    series = OWN_SERIES["series"] | {"contextUtilization": {"gauge": "context_ratio"}}
    rollout.spec["canary"]["analysis"]["prometheus"]["series"] = series
    rollout.apply(canary={"analysis": {"method": "Threshold"}})
    status = rollout.wait_for_end(1)
    assert (status.history[0].result, status.analysis.method) == ("Promoted", "Threshold")


def test_empty_results_hold_the_rollout_and_name_the_query(rollout):
    misspelt = {"series": {"tasks": {"counter": "job_total"}}}
    rule = {"maxDuration": "2s", "onInconclusive": "Rollback", "analysis": {"prometheus": misspelt}}
    rollout.start(canary=rule)
    rollout.use_agent(TOKENS=900).apply()
    assert "job_total" in rollout.wait_for_condition("Held", "NoData").message
    since = len(rollout.traffic.records)
    wait_for(lambda: rollout.first_attempts(since).count("canary") > 250)
    assert rollout.status().history == ()


@pytest.mark.parametrize(
    ("agent", "reason", "cause"),
    [
        ({"FAULT": "never-ready"}, "NotReady", "container agent is not ready"),
        ({"FAULT": "crashes"}, "CrashLoop", "exit code 3"),
        ({"FAULT": "silent"}, "Silent", "while stable went on reporting"),
        ({"FAULT": "ignores-lane"}, "LaneNotUsed", "AGENTROLLOUT_STREAM"),
        (
            {"container": {"volumeMounts": [{"name": "none", "mountPath": "/x"}]}},
            "InvalidTemplate",
            "volumeMounts[0].name",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isalpha() else "",
)
def test_a_canary_that_does_not_work_is_rolled_back_with_the_reason(rollout, agent, reason, cause):
    first = rollout.start(tasks={"timeout": "2s"})
    stable_pods = rollout.pods("stable")
    deadline = "6s" if reason in ("NotReady", "LaneNotUsed") else "5m"
    if reason == "LaneNotUsed":
        deadline = "12s"  # It must get ready first, on a busy machine too.
    rollout.use_agent(**agent).apply(progressDeadline=deadline)
    status = rollout.wait_for_end(1)
    assert (status.phase, status.history[0].reason) == ("RolledBack", reason)
    assert cause in status.history[0].message
    assert (status.stable.revision, rollout.pods("stable")) == (first.stable.revision, stable_pods)
