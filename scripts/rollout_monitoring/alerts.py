"""Every alert: one query, and the threshold past which it fires."""

from dataclasses import dataclass
from typing import Literal

from rollout_api.metrics import Metric
from rollout_monitoring.promql import FLEET, OPERATORS, ROLLOUT, ROUTER_CONNECTIONS
from rollout_monitoring.regression import PAST_GUARD_SINCE_PROMOTION, STANDARD_ERRORS

# Not `$labels`, which some versions of Grafana take for an environment variable.
_WHO = "{{ .Labels.namespace }}/{{ .Labels.rollout }}"
_REASON = "{{ .Labels.reason }}"
_DRILLS_DUE_DAYS = 35  # The chart's schedule is monthly.


@dataclass(frozen=True)
class Alert:
    name: str
    """Also the heading of its section in the runbook."""
    summary: str
    query: str
    threshold: float
    lasting: str
    severity: Literal["warning", "critical"] = "warning"
    side: Literal[">", "<"] = ">"
    metric: Metric | None = None


@dataclass(frozen=True)
class Group:
    name: str
    interval: str
    alerts: tuple[Alert, ...]


def _flag(name: str) -> str:
    return FLEET.gauge(name, by="reason")


def _held() -> str:
    """A hold for lack of results has an alert of its own."""
    return f"({_flag('held')} unless on ({ROLLOUT}) {FLEET.gauge('evidence_gap')} > 0)"


def _since_last_pass() -> str:
    """Without end for a rollout that routers serve and a working operator has never got through."""
    routed = FLEET.gauge("router_tasks_total")
    never = f"({routed} + Inf and on () sum(agentrollout_operator_rollouts) > 0)"
    return f"(time() - {FLEET.gauge('last_pass_timestamp_seconds')} or {never})"


def _stuck() -> str:
    """1 for an attempt that waits for no person or slot, and whose clock and check stand still."""
    waits_by_choice = 'reason!~"Paused|ScaledToZero|WaitingForSlot"'
    ticks = " + ".join(
        FLEET.over("max", FLEET.window("changes", name, "15m"))
        for name in ("attempt_seconds", "attempt_trials")
    )
    return (
        f"{FLEET.gauge('progressing', waits_by_choice)} * (1 - {FLEET.gauge('held')}) "
        f"* ({ticks} == bool 0)"
    )


def _waiting_over_taken() -> str:
    """The fewest tasks that waited in half an hour, over those that were taken in that time."""
    fewest = FLEET.window("min_over_time", "lane_tasks", "30m", 'state!="in_hand"')
    waiting = f"sum by ({ROLLOUT}, track) ({FLEET.over('max', fewest, 'track, state')})"
    return f"{waiting} / ({FLEET.increase('lane_deliveries_total', '30m', by='track')} + 1)"


def _routed_to_canary() -> str:
    return FLEET.increase("router_tasks_total", "30m", 'track="canary"')


def _share_error() -> str:
    """The canary's surplus or lack of tasks, over the most that chance would explain."""
    tasks, weight = FLEET.increase("router_tasks_total", "30m"), FLEET.gauge("weight_ratio")
    lowest, highest = (
        FLEET.over(end, FLEET.window(f"{end}_over_time", "weight_ratio", "30m"))
        for end in ("min", "max")
    )
    expected = f"{tasks} * {weight}"
    # A sticky key's tasks all go one way. This allows for 25 of them a key.
    variance = f"{expected} * (1 - {weight}) * (1 + 24 * {FLEET.gauge('sticky')})"
    allowed = f"5 * sqrt({variance}) + 0.1 * {expected} + 5"
    return f"(abs({_routed_to_canary()} - {expected}) / ({allowed}) and {lowest} == {highest} > 0)"


def _spilled_share() -> str:
    """Exact, so it needs no allowance for chance. The 20 keeps a handful of tasks quiet."""
    spilled = FLEET.increase("router_spilled_tasks_total", "30m")
    share = f"{spilled} / ({spilled} + {_routed_to_canary()} + 20)"
    return f"({share} and {FLEET.gauge('weight_ratio')} > 0)"


def _drills_in(state: str) -> str:
    return FLEET.gauge("drill_result", f'state="{state}"', by="drill")


_ALERTS = (
    Alert(
        "AgentRolloutRolledBack",
        f"{_WHO} was rolled back: {_REASON}.",
        _flag("rolled_back"),
        0,
        "0s",
    ),
    Alert(
        "AgentRolloutPastGuard",
        f"In production, {_WHO} is past its guard for {{{{ .Labels.metric }}}}.",
        FLEET.gauge("past_guard", by="metric"),
        0,
        "0s",
        severity="critical",
    ),
    Alert("AgentRolloutHeld", f"{_WHO} needs a person: {_REASON}.", _held(), 0, "10m"),
    Alert("AgentRolloutStuck", f"{_WHO} has made no progress for an hour.", _stuck(), 0, "45m"),
    Alert(
        "AgentRolloutNoData",
        f"{_WHO} cannot be judged, for lack of results: {_REASON}.",
        _flag("evidence_gap"),
        0,
        "10m",
    ),
    Alert(
        "AgentRolloutLaneBackingUp",
        f"{_WHO} has over half an hour of work waiting for {{{{ .Labels.track }}}}.",
        _waiting_over_taken(),
        1,
        "30m",
    ),
    Alert(
        "AgentRolloutDeadLetters",
        f"{_WHO} has tasks that used up their deliveries.",
        FLEET.gauge("dead_letters"),
        0,
        "5m",
    ),
    Alert(
        "AgentRolloutShareOffTarget",
        f"The canary of {_WHO} does not get the share that its weight says.",
        _share_error(),
        1,
        "30m",
    ),
    Alert(
        "AgentRolloutCanarySpilling",
        f"The canary of {_WHO} cannot keep up, and stable takes part of its share.",
        _spilled_share(),
        0.25,
        "15m",
    ),
    Alert(
        "AgentRolloutDrillFailed",
        f"{_WHO} failed the drill {{{{ .Labels.drill }}}}.",
        _drills_in("Failed"),
        0,
        "0s",
    ),
    Alert(
        "AgentRolloutDrillNotRun",
        f"Some drills of {_WHO} could not be carried out.",
        f"count by ({ROLLOUT}) ({_drills_in('NotRun')})",
        0,
        "1h",
    ),
    Alert(
        "AgentRolloutDrillsOverdue",
        f"{_WHO} has had no drills for {_DRILLS_DUE_DAYS} days, or never.",
        f"(time() - {FLEET.gauge('drills_timestamp_seconds')})",
        _DRILLS_DUE_DAYS * 24 * 3600,
        "1h",
    ),
    Alert(
        "AgentRolloutNotReconciled",
        f"The operator has not finished a pass over {_WHO} lately.",
        _since_last_pass(),
        600,
        "5m",
    ),
    Alert(
        "AgentRolloutRouterDown",
        "No router is connected to NATS. No agent gets new tasks.",
        f"({ROUTER_CONNECTIONS})",
        1,
        "2m",
        severity="critical",
        side="<",
    ),
    Alert(
        "AgentRolloutOperatorDown",
        "No operator is at work. Tasks flow to stable, and no rollout advances.",
        f"({OPERATORS})",
        1,
        "5m",
        severity="critical",
        side="<",
    ),
)

_REGRESSIONS = tuple(
    Alert(
        "AgentRolloutRegression",
        f"Since its promotion, {_WHO} is past its tolerance for {metric}.",
        f"({query} unless on ({ROLLOUT}) {PAST_GUARD_SINCE_PROMOTION})",
        4,
        "15m",
        metric=metric,
    )
    for metric, query in STANDARD_ERRORS.items()
)

GROUPS = (
    Group("agentrollout", "30s", _ALERTS),
    # These read two days of samples.
    Group("agentrollout-regressions", "3m", _REGRESSIONS),
)
