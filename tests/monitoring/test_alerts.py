"""Each alert under promtool: when it fires, and when it must not."""

import math
import random
import re
from dataclasses import dataclass

import pytest
import yaml

from monitoring_files import FOLDER, rules_of
from rollout_sandbox.processes import run
from rollout_sandbox.programs import PROMTOOL, locate

RULES = rules_of("prometheus-rules.yaml")
WHO = {"namespace": "acme", "rollout": "support"}
MINUTES = 90
SCRAPES = {
    "honorLabels": 'namespace="acme", rollout="support"',
    "clash": 'namespace="system", exported_namespace="acme", rollout="support"',
}


@dataclass
class Case:
    series: dict[str, str]
    """One value a minute, by a name that lacks its prefix and the rollout's labels."""
    fires: dict[str, str] | None = None
    """The labels of the one alert at the end, less the rule's own."""


def level(value):
    return f"{value}+0x{MINUTES}"


def rising(step):
    return f"0+{step}x{MINUTES}"


def changing(before, after, at):
    return f"{before}+0x{at - 1} {after}+0x{MINUTES - at}"


def attempt(reason="Draining", held=0, seconds=0, trials=0):
    return {
        f'progressing{{reason="{reason}"}}': level(1),
        "held": level(held),
        "attempt_seconds": rising(seconds),
        "attempt_trials": rising(trials),
    }


def lane(waiting, taken, track="stable", state="at_origin"):
    return {
        f'lane_tasks{{track="{track}", state="{state}"}}': waiting,
        f'lane_tasks{{track="{track}", state="in_hand"}}': level(500),
        f'lane_deliveries_total{{track="{track}"}}': rising(taken),
    }


def split(stable, canary, *, spilled=0, weight=None, sticky=0):
    return {
        'router_tasks_total{track="stable"}': rising(stable),
        'router_tasks_total{track="canary"}': rising(canary),
        "router_spilled_tasks_total": rising(spilled),
        "weight_ratio": weight or level(0.1),
        "sticky": level(sticky),
    }


@dataclass
class Work:
    """What a revision does in a minute."""

    tasks: float = 100
    errored: float = 0.02
    escalated: float = 0.02
    failed: float = 0
    seconds: float = 5
    tokens: float = 1000
    spread: float = 0.5
    """The standard deviation of a task's time and tokens, over their mean."""

    def steps(self):
        shares = {"errored": self.errored, "escalated": self.escalated, "failed": self.failed}
        shares["completed"] = 1 - sum(shares.values())
        for outcome, share in shares.items():
            yield "tasks_total", f', outcome="{outcome}"', self.tasks * share
        for name, mean in (("task_duration_seconds", self.seconds), ("task_tokens", self.tokens)):
            yield f"{name}_count", "", self.tasks
            yield f"{name}_sum", "", self.tasks * mean
            yield f"{name}_squares_total", "", self.tasks * mean**2 * (1 + self.spread**2)


def promotion(before, after, *, at=40 * 60, error_tolerance=1.1, track="stable"):
    tolerances = {
        "completionRate": 0.95,
        "errorRate": error_tolerance,
        "escalationRate": 1.25,
        "taskDuration": 1.2,
        "tokenUsage": 1.15,
    }
    series = {
        'info{revision="new"}': level(1),
        'last_conclusion_timestamp_seconds{result="Promoted"}': level(at),
    }
    for metric, tolerance in tolerances.items():
        series[f'check_limit{{metric="{metric}", limit="tolerance"}}'] = level(tolerance)
    for name, labels, step in before.steps():
        series[f'{name}{{track="stable", revision="old"{labels}}}'] = f"0+{step}x40"
    for name, labels, step in after.steps():
        series[f'{name}{{track="{track}", revision="new"{labels}}}'] = f"_x40 0+{step}x50"
    return series


def regressed(metric, **change):
    return Case(promotion(Work(), Work(**change)), WHO | {"metric": metric})


def beside_guard(values):
    errors = promotion(Work(), Work(errored=0.05))
    return errors | {'past_guard{metric="completionRate"}': values, "past_guard": level(0)}


def drilled(**states):
    return {f'drill_result{{drill="{d}", state="{s}"}}': level(1) for d, s in states.items()}


DAY = 86400
ROUTED = {"router_tasks_total": rising(1)}
CASES = {
    "RolledBack": {
        "at once": Case(
            {'rolled_back{reason="ErrorRate"}': f"_x{MINUTES - 1} 1 1"},
            WHO | {"reason": "ErrorRate"},
        ),
        "fixed": Case({'rolled_back{reason="ErrorRate"}': "1x80 stale", "rolled_back": "_x81 0x9"}),
    },
    "PastGuard": {
        "at once": Case(
            {'past_guard{metric="errorRate"}': f"_x{MINUTES - 1} 1 1"},
            WHO | {"metric": "errorRate"},
        ),
        "not": Case({"past_guard": level(0)}),
        "recovered": Case({'past_guard{metric="errorRate"}': "1x80 stale"}),
    },
    "Held": {
        "for long": Case(
            {'held{reason="Inconclusive"}': level(1)}, WHO | {"reason": "Inconclusive"}
        ),
        "briefly": Case({'held{reason="Inconclusive"}': "_x85 1x5"}),
        "not": Case({"held": level(0)}),
        "for no data": Case({'held{reason="NoData"}': level(1), "evidence_gap": level(1)}),
    },
    "Stuck": {
        "standing still": Case(attempt(), WHO),
        "served": Case(attempt("Analyzing", seconds=60)),
        "checking": Case(attempt("Checking", trials=1)),
        "check hangs": Case(attempt("Checking"), WHO),
        "held": Case(attempt(held=1)),
        "paused": Case(attempt("Paused")),
        "no slot": Case(attempt("WaitingForSlot")),
        "no replicas": Case(attempt("ScaledToZero")),
    },
    "NoData": {
        "outage": Case({'evidence_gap{reason="NoRouter"}': level(1)}, WHO | {"reason": "NoRouter"}),
        "blip": Case({'evidence_gap{reason="NoRouter"}': "_x85 1x5"}),
        "none": Case({"evidence_gap": level(0)}),
    },
    "LaneBackingUp": {
        "growing": Case(lane(rising(40), 10), WHO | {"track": "stable"}),
        "stalled": Case(lane(level(3), 0, "canary", "queued"), WHO | {"track": "canary"}),
        "busy": Case(lane(level(1000), 100)),
        "a burst": Case(lane(changing(0, 100_000, 60), 10)),
        "one long task": Case(lane(level(1), 0)),
    },
    "DeadLetters": {
        "some": Case({"dead_letters": level(2)}, WHO),
        "purged": Case({"dead_letters": changing(2, 0, 80)}),
    },
    "ShareOffTarget": {
        "too few": Case(split(98, 2), WHO),
        "a hot key": Case(split(40, 60, sticky=1), WHO),
        "on target": Case(split(90, 10)),
        "by chance": Case(split(0.75, 0.25)),
        "by chance, in conversations": Case(split(82, 18, sticky=1)),
        "slightly, in a flood": Case(split(895_000, 105_000)),
        "a new weight": Case(split(90, 10, weight=changing(0.1, 0.5, 45))),
        "no canary": Case(split(100, 0, weight=level(0))),
        "no tasks": Case(split(0, 0)),
    },
    "CanarySpilling": {
        "half": Case(split(95, 5, spilled=5), WHO),
        "a little": Case(split(91, 9, spilled=1)),
        "a handful": Case(split(1, 0, spilled=0.1)),
        "rolled back": Case(split(95, 5, spilled=5, weight=changing(0.1, 0, 88))),
    },
    "DrillFailed": {
        "one": Case(drilled(a="Passed", b="Failed", c="NotRun"), WHO | {"drill": "b"}),
        "none": Case(drilled(a="Passed", c="NotRun")),
        "since passed": Case({'drill_result{drill="b", state="Failed"}': "1x80 stale"}),
    },
    "DrillNotRun": {
        "one alert for all": Case(drilled(a="Passed", b="NotRun", c="NotRun"), WHO),
        "none": Case(drilled(a="Passed", b="Failed")),
        "run again soon": Case({'drill_result{drill="b", state="NotRun"}': "_x60 1x30"}),
    },
    "DrillsOverdue": {
        "a month missed": Case({"drills_timestamp_seconds": level(-36 * DAY)}, WHO),
        "a long month": Case({"drills_timestamp_seconds": level(-32 * DAY)}),
        "caught up": Case({"drills_timestamp_seconds": changing(-36 * DAY, 0, 80)}),
        "no drills": Case({"held": level(0)}),
    },
    "NotReconciled": {
        "stale": Case({"last_pass_timestamp_seconds": level(0)}, WHO),
        "never": Case(ROUTED | {"operator_rollouts": level(3)}, WHO),
        "fresh": Case(ROUTED | {"last_pass_timestamp_seconds": rising(60)}),
        "no operator": Case(ROUTED),
    },
    "RouterDown": {
        "gone": Case({"router_connections": "1x80 stale"}, {}),
        "cut off": Case({"router_connections": level(0)}, {}),
        "one left": Case({"router_connections": level(1), 'router_connections{pod="b"}': level(0)}),
    },
    "OperatorDown": {
        "gone": Case({"operator_rollouts": "1x80 stale"}, {}),
        "only a standby": Case(ROUTED | {"operator_rollouts": level(0)}, {}),
        "at work": Case(ROUTED | {"operator_rollouts": level(1)}),
        "nothing to do": Case({"operator_rollouts": level(0)}),
    },
    "Regression": {
        "failures": regressed("completionRate", failed=0.15),
        "errors": regressed("errorRate", errored=0.05),
        "escalations": regressed("escalationRate", escalated=0.06),
        "slower": regressed("taskDuration", seconds=7),
        "costlier": regressed("tokenUsage", tokens=1400),
        "the guard's alert has it": Case(beside_guard("_x60 1x30")),
        "the guard's alert had it": Case(beside_guard("_x55 1x10 stale")),
        "the former revision's guard": Case(
            beside_guard("1x40 stale"), WHO | {"metric": "errorRate"}
        ),
        "the same": Case(promotion(Work(), Work())),
        "better": Case(promotion(Work(), Work(errored=0, escalated=0, seconds=1, tokens=10))),
        "tolerated": Case(promotion(Work(1e6), Work(1e6, errored=0.0215, tokens=1140))),
        "its own tolerance": Case(promotion(Work(), Work(errored=0.05), error_tolerance=3)),
        "few tasks": Case(promotion(Work(2, errored=0), Work(2, errored=0.05))),
        "heavy tails": Case(promotion(Work(2, spread=3), Work(2, tokens=2000, spread=3))),
        "long ago": Case(promotion(Work(), Work(errored=0.5), at=-86400)),
        "only as a canary": Case(promotion(Work(), Work(errored=0.5), track="canary")),
    },
}


def inputs(series, whose):
    for name, values in series.items():
        name, _, labels = name.partition("{")
        selector = f"agentrollout_{name}{{{whose}, {labels or '}'}"
        yield {"series": selector, "values": values}


def expected(name, labels):
    own = (r for r in RULES if r["alert"] == name)
    rule = next(r for r in own if r["labels"].get("metric") in (None, labels.get("metric")))
    annotations = {
        key: re.sub(r"\{\{ \.Labels\.(\w+) \}\}", lambda match: labels[match[1]], text)
        for key, text in rule["annotations"].items()
    }
    return {"exp_labels": labels | rule["labels"], "exp_annotations": annotations}


def promtool(*args):
    result = run([*locate(PROMTOOL), *args], {}, 240)
    assert result.returncode == 0, result.stdout + result.stderr


def check(folder, name, scenes):
    """`scenes` has, by title, the input series and the labels of the alerts at the end."""
    rules = {"groups": [{"name": name, "rules": [r for r in RULES if r["alert"] == name]}]}
    tests = [
        {
            "name": title,
            "interval": "1m",
            "input_series": series,
            "alert_rule_test": [
                {
                    "eval_time": f"{MINUTES}m",
                    "alertname": name,
                    "exp_alerts": [expected(name, labels) for labels in alerts],
                }
            ],
        }
        for title, (series, alerts) in scenes.items()
    ]
    document = {"rule_files": ["rules.yaml"], "evaluation_interval": "3m", "tests": tests}
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    (folder / "tests.yaml").write_text(yaml.safe_dump(document))
    promtool("test", "rules", folder / "tests.yaml")


def test_the_rules_are_valid_and_each_is_tested_both_ways():
    promtool("check", "rules", "--lint-fatal", FOLDER / "prometheus-rules.yaml")
    for rule in RULES:
        outcomes = [c.fires for c in CASES[rule["alert"].removeprefix("AgentRollout")].values()]
        assert None in outcomes
        fired, own = [o for o in outcomes if o is not None], rule["labels"].get("metric")
        assert any(own in (None, labels.get("metric")) for labels in fired)


@pytest.mark.parametrize("alert", CASES)
def test_an_alert_fires_when_it_should_and_only_then(alert, tmp_path):
    scenes = {
        f"{title} ({scrape})": (
            list(inputs(case.series, whose)),
            [] if case.fires is None else [case.fires],
        )
        for title, case in CASES[alert].items()
        for scrape, whose in SCRAPES.items()
        if scrape == "honorLabels" or case.fires
    }
    check(tmp_path, f"AgentRollout{alert}", scenes)


def sampled(chance, tasks):
    """What a revision whose nature never changes happens to do, in `tasks` tasks."""
    amounts = [chance.lognormvariate(0, 1.2) for _ in range(tasks)]
    mean = sum(amounts) / tasks
    errored, escalated = (sum(chance.random() < p for _ in amounts) / tasks for p in (0.03, 0.2))
    spread = math.sqrt(sum(amount**2 for amount in amounts) / tasks / mean**2 - 1)
    return Work(tasks / 40, errored, escalated, 0, 5 * mean, 1000 * mean, spread)


def test_an_unchanged_agent_is_never_called_a_regression(tmp_path):
    chance, series = random.Random(0), []
    for tenant in range(40):
        before, after = (sampled(chance, chance.choice([40, 100, 1000])) for _ in range(2))
        series += inputs(promotion(before, after), f'namespace="t{tenant}", rollout="support"')
    check(tmp_path, "AgentRolloutRegression", {"noise": (series, [])})
