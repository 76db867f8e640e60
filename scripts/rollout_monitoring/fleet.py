"""The dashboard of all rollouts, the routers and the operator."""

from rollout_monitoring.panels import Panel, Rows, dashboard
from rollout_monitoring.promql import FLEET, OPERATORS, ROUTER_CONNECTIONS

_NAME = "{{namespace}}/{{rollout}}"


def _stat(title: str, query: str) -> Panel:
    return Panel(title, {title: query}, kind="stat")


def _top(title: str, query: str, unit: str = "short") -> Panel:
    return Panel(title, {_NAME: f"topk(10, {query})"}, unit, description="The ten highest.")


def fleet_dashboard() -> str:
    phases = FLEET.gauge("phase", by="phase")
    rollouts = {
        "_phase": f"{phases} == 1",
        "_revisions": FLEET.gauge("info", by="revision, candidate"),
        "Held": FLEET.gauge("held", by="reason"),
        "Weight %": f"100 * {FLEET.gauge('weight_ratio')}",
        "Backlog": FLEET.gauge("backlog_tasks"),
        "Dead letters": FLEET.gauge("dead_letters"),
    }
    routed = FLEET.rate("router_tasks_total", by="track")
    moved = FLEET.rate("router_moved_tasks_total", by="to")
    passes = "rate(agentrollout_operator_passes_total[$__rate_interval])"
    waits = "rate(agentrollout_operator_queue_wait_seconds_bucket[$__rate_interval])"
    slowest_waits = f"histogram_quantile(0.99, sum by (priority, le) ({waits}))"
    rows: Rows = [
        [
            _stat("Rollouts", f"count({FLEET.gauge('info')})"),
            _stat("In progress", f"sum({FLEET.gauge('progressing')})"),
            _stat("Held", f"sum({FLEET.gauge('held')})"),
            _stat("Rolled back", f"sum({FLEET.gauge('rolled_back')})"),
            _stat("Router connections", ROUTER_CONNECTIONS),
            _stat("Operators at work", OPERATORS),
        ],
        [Panel("Rollouts", rollouts, kind="table")],
        [
            Panel("Rollouts by phase", {"{{phase}}": f"sum by (phase) ({phases})"}),
            _top("Canary weight", FLEET.gauge("weight_ratio"), "percentunit"),
            _top("Backlog", FLEET.gauge("backlog_tasks")),
        ],
        "Routers and operator",
        [
            Panel("Tasks routed", {"{{track}}": f"sum by (track) ({routed})"}, "ops"),
            Panel(
                "Tasks that took another way",
                {
                    "moved to {{to}}": f"sum by (to) ({moved})",
                    "spilled": f"sum({FLEET.rate('router_spilled_tasks_total')})",
                    "retried": f"sum({FLEET.rate('router_store_failures_total')})",
                },
                "ops",
            ),
            _top(
                "Time since the last pass",
                f"time() - {FLEET.gauge('last_pass_timestamp_seconds')}",
                "s",
            ),
        ],
        [
            Panel("Passes", {"{{result}}": f"sum by (result) ({passes})"}, "ops"),
            Panel("Wait for a pass, 99th percentile", {"{{priority}}": slowest_waits}, "s"),
        ],
    ]
    return dashboard("fleet", "agentrollout: fleet", rows)
