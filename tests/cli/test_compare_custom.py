"""`compare` with a manifest's limits, custom metrics, kinds and keys."""

import json
import random
from pathlib import Path

import pytest

RATE = {"type": "Rate", "tolerance": 1.1, "guard": 2}
CUSTOM = {"refunded": RATE, "judge_score": {"type": "Mean", "tolerance": 0.95, "guard": 0.9}}
CANARY = "--mode canary -f rollout.json"


@pytest.fixture
def manifest(compare):
    def write(**metrics):
        tasks = {"jetstream": {"stream": "TASKS", "consumer": "support"}}
        spec = {"template": {}, "tasks": tasks, "canary": {"analysis": {"metrics": metrics}}}
        Path("rollout.json").write_text(json.dumps({"kind": "AgentRollout", "spec": spec}))

    return write


def records(every=10, count=1000):
    return [
        {
            "task_id": n,
            "outcome": "completed",
            "metrics": {"refunded": n % every == 0, "judge_score": 4 + n % 2 / 2},
        }
        for n in range(count)
    ]


def as_csv(header, cells):
    def write(rows):
        lines = (f"{r['task_id']};completed;{cells(**r['metrics'])}" for r in rows)
        return "\n".join([f"task_id;outcome;{header}", *lines])

    return write


FORMS = {
    "nested": list,
    "flat": lambda rows: [{**r, **r["metrics"], "metrics": None} for r in rows],
    "columns": as_csv(
        "Refunded;metrics.judge_score",
        lambda refunded, judge_score: f"{str(refunded).upper()};{judge_score}".replace(".", ","),
    ),
    "a JSON cell": as_csv("metrics", lambda **metrics: json.dumps(metrics)),
}


def checks(result):
    return {
        check["name"].removeprefix("custom."): check
        for check in json.loads(result.stdout)["checks"]
    }


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("mode", ["canary", "shadow"])
def test_a_custom_metric_rolls_back(compare, manifest, form, mode):
    manifest(custom=CUSTOM)
    result = compare(form(records()), form(records(2)), f"--mode {mode} -f rollout.json -o json")
    states = {name: checks(result)[name]["state"] for name in CUSTOM}
    assert (result.exit_code, states) == (1, {"refunded": "Failed", "judge_score": "Passed"})
    assert "unknown fields" not in result.stdout


@pytest.mark.parametrize("form", ["table", "html"])
@pytest.mark.parametrize("mode", ["canary", "shadow"])
def test_advice_is_shown_and_a_disabled_metric_is_not(compare, manifest, form, mode):
    manifest(custom={"refunded": RATE | {"advisory": True}}, tokenUsage={"disabled": True})
    result = compare(records(), records(2), f"--mode {mode} -f rollout.json -o {form}")
    assert result.exit_code == 0
    assert "failed (advisory)" in result.stdout
    assert "50.0%" in result.stdout
    assert "tokenUsage" not in result.stdout


def test_a_misspelt_metric_is_named_in_the_summary(compare, manifest):
    manifest(custom={"refnuded": RATE})
    assert (
        "refnuded"
        in json.loads(compare(records(), records(), f"{CANARY} -o json").stdout)["summary"]
    )


@pytest.mark.parametrize(
    ("column", "cell"), [("refunded", "3"), ("refunded", "maybe"), ("judge_score", "-1")]
)
def test_a_wrong_value_is_refused_only_if_it_is_judged(compare, manifest, column, cell):
    manifest(custom=CUSTOM)
    text = f"task_id,outcome,kind,key,metrics,{column}\n1,completed,,-,junk,{cell}\n"
    assert f"old, line 2: {column} '{cell}' is not" in compare(text, text, CANARY).stderr
    assert compare(text, text, "--mode canary").exit_code == 3


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ({"errorRate": {"tolerance": 3}}, "errorRate.guard: must be greater"),
        ({"completionRate": {"guard": 0.99}}, "completionRate.guard: must be less"),
        ({"custom": {"m": RATE | {"guard": 0.5}}}, "m.guard: must be further"),
        ({"custom": {"errorRate": RATE}}, "one of the six"),
        ({"errorsRate": {}}, "metrics.errorsRate"),
    ],
)
def test_limits_that_the_cluster_refuses_are_refused(compare, manifest, metrics, cause):
    manifest(**metrics)
    result = compare(records(count=1), records(count=1), CANARY)
    assert result.exit_code == 2
    assert cause in result.stderr


def durations(seed, slower, **labels):
    chance = random.Random(seed)
    return [
        {
            "task_id": n,
            "outcome": "completed",
            "duration_ms": slower * (30_000 if n % 10 == 0 else 1000) * chance.uniform(0.9, 1.1),
            **{field: f"label-{n % count}" for field, count in labels.items()},
        }
        for n in range(200)
    ]


def test_kinds_show_a_slowdown_that_the_mix_hides(compare):
    options = "--mode canary --concurrent"
    assert compare(durations(1, 1), durations(2, 1.5), options).exit_code == 3
    assert compare(durations(1, 1, kind=10), durations(2, 1.5, kind=10), options).exit_code == 1


def test_tasks_of_few_keys_count_as_few(compare):
    result = compare(durations(1, 1, key=5), durations(2, 1, key=5), "--mode canary -o json")
    assert checks(result)["taskDuration"]["clustering"] > 10
