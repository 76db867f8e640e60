"""The generated files agree with each other, with Grafana's format and with the docs."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from monitoring_files import ROOT, groups_of, rules_of
from rollout_operator.metrics import PASS_DURATION, PASSES, QUEUE_WAIT, RolloutMetrics
from rollout_router.metrics import RouterMetrics

PROMETHEUS, GRAFANA = "prometheus-rules.yaml", "grafana-alerts.yaml"
SIDES = {"gt": ">", "lt": "<"}


@pytest.mark.parametrize("name", [PROMETHEUS, GRAFANA])
def test_the_runbook_has_a_section_for_every_alert_and_no_other(name):
    headings = re.findall(r"^## (.*)", (ROOT / "docs/runbook.md").read_text("utf-8"), re.M)
    links = {rule["annotations"]["runbook_url"] for rule in rules_of(name)}
    assert links == {f"docs/runbook.md#{heading.lower()}" for heading in headings}


def test_grafana_has_the_same_alerts_as_prometheus():
    for ours, theirs in zip(rules_of(GRAFANA), rules_of(PROMETHEUS), strict=True):
        query, threshold = ours["data"]
        [condition] = threshold["model"]["conditions"]
        side, [limit] = condition["evaluator"]["type"], condition["evaluator"]["params"]
        assert theirs["expr"] == f"{query['model']['expr']} {SIDES[side]} {limit}"
        assert threshold["model"]["expression"] == query["refId"]
        assert ours["condition"] == threshold["refId"]
        assert all(ours[field] == theirs[field] for field in ("for", "labels", "annotations"))


def test_grafana_would_refuse_none_of_them():
    rules = rules_of(GRAFANA)
    assert len({r["uid"] for r in rules}) == len({r["title"] for r in rules}) == len(rules)
    assert all(re.fullmatch(r"[\w-]{1,40}", rule["uid"]) for rule in rules)
    assert all(group["folder"] and group["interval"] for group in groups_of(GRAFANA))
    # It would put an environment variable in the place of `$labels`.
    assert not any("$" in str([rule["annotations"], rule["labels"]]) for rule in rules)


def test_every_series_and_alert_is_in_the_docs():
    text = (ROOT / "docs/monitoring.md").read_text("utf-8")
    families = list(text_string_to_metric_families(RolloutMetrics().exposition()))
    for collector in (PASSES, PASS_DURATION, QUEUE_WAIT, RouterMetrics()):
        families += collector.collect()
    names = [
        f.name.removeprefix("agentrollout_") + "_total" * (f.type == "counter") for f in families
    ]
    names += [rule["alert"] for rule in rules_of(PROMETHEUS)]
    assert [name for name in names if f"`{name}`" not in text] == []
