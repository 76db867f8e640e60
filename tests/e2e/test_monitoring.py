"""The dashboards and alerts, on a real Prometheus and Alertmanager, during real rollouts."""

import json
import math

import pytest
import requests
import yaml

from monitoring_files import dashboard_queries, groups_of, rules_of
from rollout_api.keys import ANNOTATION_REQUEST
from rollout_sandbox.alertmanager_server import AlertmanagerServer
from stored_drills import drills_config_map, result
from waiting import wait_for

SHADOW = {"schedule": "@every 2s", "minDuration": "1s", "minPairs": 30, "concurrency": 16}


def get(url, **params):
    with requests.Session() as session:
        session.trust_env = False
        response = session.get(url, params=params, timeout=30)
    if not response.ok:
        pytest.fail(f"{params}: {response.text}")
    return response.json()


def numbers(sandbox, query, rollout):
    """Other tests' rollouts do not count."""
    series = get(f"{sandbox.prometheus.url}/api/v1/query", query=query)["data"]["result"]
    ours = (s for s in series if s["metric"].get("rollout", rollout.name) == rollout.name)
    return [number for s in ours if not math.isnan(number := float(s["value"][1]))]


def assert_all_have_data(sandbox, queries, rollout):
    waiting = dict(queries)

    def all_answered():
        for where, query in list(waiting.items()):
            if numbers(sandbox, query, rollout):
                del waiting[where]
        return not waiting

    try:
        wait_for(all_answered, 60, "data")
    except AssertionError:
        pytest.fail(f"No data for {list(waiting)}")


def assert_the_rollback_is_announced(sandbox, rollout, reason, folder):
    if why := AlertmanagerServer.missing():
        pytest.skip(f"ALERTMANAGER WAS NOT TESTED: {why}")
    rules, groups = folder / "rules.yaml", groups_of("prometheus-rules.yaml")
    rules.write_text(yaml.safe_dump({"groups": [group | {"interval": "1s"} for group in groups]}))
    with (
        AlertmanagerServer(folder) as alertmanager,
        sandbox.prometheus.alerting(rules, alertmanager.address),
    ):
        url = f"http://{alertmanager.address}/api/v2/alerts"
        [alert] = wait_for(lambda: get(url, filter=f'rollout="{rollout.name}"'), 120)
    assert alert["labels"]["alertname"] == "AgentRolloutRolledBack"
    assert alert["annotations"] == {
        "summary": f"{rollout.name}/{rollout.name} was rolled back: {reason}.",
        "runbook_url": "docs/runbook.md#agentrolloutrolledback",
    }


def test_every_query_has_data_and_a_rollback_reaches_alertmanager(sandbox, new_rollout, tmp_path):
    rollout = new_rollout(per_second=40)
    rollout.start(canary={"promotion": "Manual", "minDuration": "1h"})
    # The regression alerts need a promotion, and tasks from before it.
    before = 'sum by (rollout) (increase(agentrollout_tasks_total{track="stable"}[5m])) > 40'
    wait_for(lambda: numbers(sandbox, before, rollout), 90)
    rollout.use_agent({"agentrollout.dev/skip-analysis": "1"}).apply()
    rollout.wait_for_end(1)

    rollout.use_agent(TOKENS=900).apply(isolation={}, shadow=SHADOW, drills={})
    drills = drills_config_map(rollout.name, result("a", "Failed"), result("b", "NotRun"))
    rollout.kubectl("create", "--filename=-", stdin=json.dumps(drills))
    revision = rollout.wait(
        lambda s: s.comparison and s.comparison.verdict.pairs
    ).candidate.revision
    approval = f"{ANNOTATION_REQUEST}=promote/{revision}/2/shadow"
    rollout.kubectl("annotate", "aro", rollout.name, approval)
    candidate = rollout.wait_for_tasks(20).candidate

    alerts = {r["title"]: r["data"][0]["model"]["expr"] for r in rules_of("grafana-alerts.yaml")}
    # It ignores a weight that changed within its window, which here began at zero.
    alerts["AgentRolloutShareOffTarget"] = alerts["AgentRolloutShareOffTarget"].replace("30m", "5s")
    assert_all_have_data(sandbox, dashboard_queries(rollout.name, rollout.name) | alerts, rollout)
    for name in ("AgentRolloutRouterDown", "AgentRolloutOperatorDown"):
        assert numbers(sandbox, alerts[name], rollout) == [1]

    rollout.kubectl("delete", "configmap", drills["metadata"]["name"])
    wait_for(lambda: not numbers(sandbox, alerts["AgentRolloutDrillFailed"], rollout), 60)

    assert rollout.request("abort", candidate).accepted
    reason = rollout.wait_for_end(2).history[0].reason
    assert_the_rollback_is_announced(sandbox, rollout, reason, tmp_path)
