"""The dashboard of one rollout: stable against the candidate."""

from rollout_api.metrics import Metric
from rollout_monitoring.panels import Panel, Rows, dashboard, label_variable
from rollout_monitoring.promql import FLEET, Scope, since_last

_IN_NAMESPACE = 'and on (namespace) label_replace(vector(1), "namespace", "$namespace", "", "")'
_ONE = Scope('rollout="$rollout"', _IN_NAMESPACE)
_TRACK = "{{track}}"
_UNITS = {Metric.TASK_DURATION: "s", Metric.TOKEN_USAGE: "short"}


def _label(title: str, label: str, query: str) -> Panel:
    return Panel(title, {f"{{{{{label}}}}}": query}, kind="stat", options={"textMode": "name"})


def _stat(title: str, query: str, unit: str = "short") -> Panel:
    return Panel(title, {title: query}, unit, "stat")


def _by_track(title: str, name: str, unit: str = "short") -> Panel:
    return Panel(title, {_TRACK: _ONE.gauge(name, by="track")}, unit)


def _check(metric: Metric) -> Panel:
    where = f'metric="{metric}"'
    limits = _ONE.gauge("check_limit", where, by="limit")
    if metric is not Metric.CONTEXT_UTILIZATION:
        stable = _ONE.gauge("check_value", f'{where}, track="stable"')
        limits = f"{limits} * ignoring (limit) group_left () {stable}"
    return Panel(
        metric.value,
        {_TRACK: _ONE.gauge("check_value", where, by="track"), "{{limit}}": limits},
        _UNITS.get(metric, "percentunit"),
        description="Over the whole of the latest attempt, with the limits on the same scale.",
    )


def _verdict() -> Rows:
    checks = {
        "_state": _ONE.gauge("check_state", by="metric, state"),
        "Advisory": _ONE.gauge("check_advisory", by="metric"),
        "Stable": _ONE.gauge("check_value", 'track="stable"', by="metric"),
        "Canary": _ONE.gauge("check_value", 'track="canary"', by="metric"),
        "Ratio": _ONE.gauge("check_ratio", by="metric"),
        "Tolerance": _ONE.gauge("check_limit", 'limit="tolerance"', by="metric"),
        "Guard": _ONE.gauge("check_limit", 'limit="guard"', by="metric"),
        "Harm (100 rolls back)": _ONE.gauge("check_evidence", 'of="harm"', by="metric"),
        "Safety (20 passes)": _ONE.gauge("check_evidence", 'of="safety"', by="metric"),
    }
    panels = [_check(metric) for metric in Metric]
    return [
        "Canary against stable",
        [Panel("Checks", checks, kind="table")],
        panels[:3],
        panels[3:],
        [Panel("Canary over stable, custom metrics too", {"{{metric}}": checks["Ratio"]})],
        [
            _by_track("Tasks judged", "evidence_tasks"),
            Panel("Coverage", {"coverage": _ONE.gauge("evidence_coverage_ratio")}, "percentunit"),
            _by_track("Shadow: alignment with production", "shadow_alignment_ratio", "percentunit"),
            Panel("Shadow: tasks compared", {"pairs": _ONE.gauge("shadow_pairs")}),
        ],
    ]


def _flow() -> Rows:
    to_canary = _ONE.rate("router_tasks_total", 'track="canary"')
    shares = {
        "weight": _ONE.gauge("weight_ratio"),
        "measured in this attempt": _ONE.gauge("measured_share_ratio"),
        "measured now": f"{to_canary} / {_ONE.rate('router_tasks_total')}",
    }
    lanes = {
        "{{track}} {{state}}": _ONE.gauge("lane_tasks", by="track, state"),
        "dead letters": _ONE.gauge("dead_letters"),
    }
    return [
        "Tasks",
        [
            Panel("The canary's share", shares, "percentunit"),
            Panel("Tasks routed", {_TRACK: _ONE.rate("router_tasks_total", by="track")}, "ops"),
            Panel("Lanes", lanes),
            _by_track("Ready pods", "ready_pods"),
        ],
    ]


def _live() -> Rows:
    def ratio(title: str, top: str, bottom: str, unit: str, where: str = "") -> Panel:
        query = f"{_ONE.rate(top, where, by='track')} / {_ONE.rate(bottom, by='track')}"
        return Panel(title, {_TRACK: query}, unit)

    return [
        "Just now, for agents that export the SDK's series",
        [
            ratio("Errors", "tasks_total", "tasks_total", "percentunit", 'outcome="errored"'),
            ratio("Time a task", "task_duration_seconds_sum", "task_duration_seconds_count", "s"),
            ratio("Tokens a task", "task_tokens_sum", "task_tokens_count", "short"),
        ],
    ]


def _drills() -> Rows:
    ran_at = _ONE.gauge("drill_timestamp_seconds", by="drill")
    columns = {
        "_state": _ONE.gauge("drill_result", by="drill, state"),
        "Days ago": f"round((time() - {ran_at}) / 86400, 0.1)",
    }
    return ["Chaos drills", [Panel("Each drill's last result", columns, kind="table")]]


def rollout_dashboard() -> str:
    revisions = _ONE.gauge("info", by="revision, candidate")
    standing = [
        _label("Phase", "phase", f"{_ONE.gauge('phase', by='phase')} == 1"),
        _label("Stable", "revision", revisions),
        _label("Candidate", "candidate", revisions),
        Panel(
            "Held",
            {"{{reason}}": _ONE.gauge("held", by="reason")},
            "bool_yes_no",
            "stat",
            options={"textMode": "value_and_name"},
        ),
        _stat("Backlog", _ONE.gauge("backlog_tasks")),
        _stat("Since the last promotion", since_last(_ONE, "Promoted"), "s"),
    ]
    variables = [
        label_variable("namespace", FLEET.gauge("info")),
        label_variable("rollout", Scope(suffix=_IN_NAMESPACE).gauge("info")),
    ]
    rows = [standing, *_verdict(), *_flow(), *_drills(), *_live()]
    return dashboard("rollout", "agentrollout: one rollout", rows, variables)
