import json

import pytest
import yaml
from typer.testing import CliRunner

from rollout_cli.app import app
from rollout_cli.plans import quantities
from sandbox_rollout import merged
from simulated_rollout import MINIMAL_SPEC

DAY = 86_400
GROUNDED = {"grounded": {"type": "Rate", "tolerance": 0.97, "guard": 0.9}}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(options, spec=None, records=None):
        if spec is not None:
            rollout = {"kind": "AgentRollout", "spec": merged(MINIMAL_SPEC, spec)}
            (tmp_path / "rollout.yaml").write_text(yaml.safe_dump(rollout))
            options += " -f rollout.yaml"
        if records is not None:
            lines = (json.dumps({"task_id": str(n)} | record) for n, record in enumerate(records))
            (tmp_path / "results").write_text("\n".join(lines))
            options += " --results results"
        return CliRunner().invoke(app, f"plan {options}")

    return invoke


@pytest.fixture
def plan(run):
    def as_json(options, spec=None, records=None):
        result = run(f"{options} -o json", spec, records)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return as_json


def by_metric(rows):
    return {row["metric"]: row for row in rows}


@pytest.mark.parametrize(
    ("text", "per_day"),
    [
        ("150/day", 150),
        ("150 tasks per Day", 150),
        ("1,500 a day", 1500),
        ("40/min", 57_600),
        ("1.5k/h", 36_000),
        (".5/s", 43_200),
        ("700 / week", 100),
    ],
)
def test_a_rate_is_read_as_people_type_it(text, per_day):
    assert quantities.rate(text) * DAY == pytest.approx(per_day)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--rate 150", "--rate '150': write a number and a unit"),
        ("--rate 0/day", "from 1/month"),
        ("--rate 0,500/min", "decimal mark"),
        ("--rate 5/min --errored 2", "--errored '2': write a percentage"),
        ("--rate 5/min --errored 20% --completed 90%", "more than 100%"),
        ("--rate 5/min --duration 30", "must be a duration"),
        ("--rate 5/min --tokens 0", "above zero"),
        ("--rate 5/min --metric cost=3", "custom metric of the manifest (it has none)"),
        ("--rate 5/min --results absent", "absent: No such file"),
    ],
)
def test_bad_input_is_named(run, options, cause):
    result = run(options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"canary": {"weights": [50, 10]}}, "greater than the one before"),
        ({"canary": {"maxDuration": "1h"}}, "at least minDuration"),
        ({"isolation": {}, "shadow": {"schedule": "often"}}, "shadow.schedule 'often'"),
    ],
)
def test_a_manifest_that_would_be_refused_is_not_forecast(run, spec, cause):
    result = run("--rate 5/min", spec)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_busy_fleet_catches_every_guard_and_needs_no_remedy(run, plan):
    made = plan("--rate 500/min")
    assert (made["typical"]["seconds"], made["remedies"]) == (7200, [])
    assert [row["smallest"] for row in made["regressions"]] == [0.9, 2, 2, 1.5, 1.4]
    assert made == plan("--rate 500/min")
    assert run("--rate 500/min").stdout.startswith("A good version is proven in about 2 hours")


def test_each_remedy_once_pasted_gives_the_time_that_it_promised(plan):
    made = plan("--rate 150/day")
    assert made["typical"]["seconds"] > 10 * DAY
    assert by_metric(made["regressions"])["errorRate"]["smallest"] > 10
    *proving, forced = made["remedies"]
    assert [r["change"].split()[0] for r in proving] == ["Replay", "Widen", "Start", "Wait"]
    for remedy in proving:
        after = plan("--rate 150/day", yaml.safe_load(remedy["yaml"])["spec"])["typical"]
        assert (after["seconds"], after["fits"]) == (remedy["seconds"], remedy["fits"])
    assert proving[0]["seconds"] < 1.2 * DAY
    assert "tokens a rollout" in proving[0]["givesUp"]
    assert (forced["seconds"], "PromoteIfNoHarm" in forced["yaml"]) == (DAY, True)


def test_custom_metrics_count_and_advisory_or_disabled_ones_do_not(plan):
    metrics = {
        "errorRate": {"advisory": True},
        "tokenUsage": {"disabled": True},
        "custom": GROUNDED,
    }
    spec = {"canary": {"analysis": {"metrics": metrics}}}
    often, seldom = (plan(f"--rate 50/min --metric grounded={n}%", spec) for n in (95, 30))
    caught = {"completionRate", "escalationRate", "taskDuration", "grounded"}
    assert set(by_metric(often["regressions"])) == caught
    assert seldom["typical"]["canaryTasks"] > 2 * often["typical"]["canaryTasks"]


def test_a_results_file_gives_the_baseline_and_its_kinds_and_a_flag_overrides_it(plan):
    def records(*, named):
        for n in range(400):
            kind, size = ("report", 20) if n % 5 == 0 else ("faq", 1)
            record = {"outcome": "completed", "duration_ms": size * (900 + n % 7 * 50)}
            yield record | ({"kind": kind} if named else {})

    mixed, known = (plan("--rate 50/min --errored 4%", None, records(named=n)) for n in (0, 1))
    baseline = by_metric(known["baseline"])
    assert [baseline[m]["value"] for m in ("completionRate", "errorRate")] == [0.96, 0.04]
    assert (baseline["taskDuration"]["kinds"], "tokenUsage" in baseline) == (2, False)
    alike, whole = (by_metric(made["regressions"])["taskDuration"] for made in (known, mixed))
    assert alike["tasks"] < whole["tasks"] / 2


def test_threshold_is_told_its_risks_and_not_a_proof(run, plan):
    spec = {"canary": {"analysis": {"method": "Threshold"}}}
    made = plan("--rate 50/min", spec)
    assert made["typical"]["seconds"] == made["slow"]["seconds"] == 7200
    assert 0.3 < made["chanceOfFalseAlarm"] < 0.7
    assert "Threshold judges after 2 hours" in run("--rate 50/min", spec).stdout


def test_a_stable_that_is_past_an_absolute_limit_is_promised_no_promotion(run):
    records = [{"outcome": "completed", "context_utilization": 0.9}] * 5
    text = run("--rate 5/min", None, records).stdout
    assert text.startswith("No promotion is in sight")
    assert "contextUtilization is past the tolerance" in text


def test_only_changes_that_help_are_suggested(plan):
    remedies = plan("--rate 1/min", {"canary": {"minTasks": 5000}})["remedies"]
    assert remedies[0]["change"] == "Lower minTasks"
    assert not [remedy for remedy in remedies if "Replay" in remedy["change"]]
    assert all(remedy["seconds"] for remedy in plan("--rate 40/min --completed 0%")["remedies"])
