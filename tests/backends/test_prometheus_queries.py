from rollout_api.connections import PrometheusConnection
from rollout_api.metrics import MetricLimits
from rollout_api.series import PrometheusSource
from rollout_backends.prometheus import Scope, queries

SCOPE = Scope("acme", "support", "old", "new")


def connection(**fields):
    return PrometheusConnection(url="http://127.0.0.1", namespaces=("*",), **fields)


def test_the_sdks_series_are_matched_by_revision_and_need_no_buckets():
    stable, canary = queries(connection(), PrometheusSource(), SCOPE)
    assert stable.endswith(',namespace="acme",rollout="support",track="stable",revision="old"}')
    assert canary.endswith(',namespace="acme",rollout="support",track="canary",revision="new"}')
    assert "agentrollout_task_tokens_squares_total" in stable
    assert "_bucket" not in stable


def test_own_series_are_narrowed_by_the_labels_that_they_all_share():
    source = PrometheusSource(
        series={
            "tasks": {"counter": "jobs", "labels": {"agent": "a"}},
            "errorRate": {"counter": "jobs", "labels": {"agent": "a", "status": "error"}},
            "tokenUsage": {"histogram": "used", "labels": {"agent": "a"}},
        },
        tracks={"stable": {"labels": {"slot": 'b"lue'}}, "canary": {"prefix": "c_"}},
    )
    assert queries(connection(namespace_label="tenant"), source, SCOPE) == (
        r'{__name__=~"jobs|used_count|used_sum|used_bucket|used",'
        r'tenant="acme",slot="b\"lue",agent="a"}',
        '{__name__=~"c_jobs|c_used_count|c_used_sum|c_used_bucket|c_used",tenant="acme",agent="a"}',
    )


def test_a_disabled_metric_is_not_queried():
    scope = Scope("acme", "support", "old", "new", MetricLimits(token_usage={"disabled": True}))
    own = {"tasks": {"counter": "jobs"}, "tokenUsage": {"histogram": "tokens"}}
    for source in (PrometheusSource(), PrometheusSource(series=own)):
        assert "token" in queries(connection(), source, SCOPE)[0]
        assert "token" not in queries(connection(), source, scope)[0]
