import json
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from typer.testing import CliRunner

from judge_server import JudgeServer, failure, good_calibration
from rollout_cli.app import app
from rollout_evals.suites.model import Judging
from rollout_sandbox.nats_server import NatsServer

EXAMPLE = Path(__file__).parents[2] / "examples/evals"
RULE = "a rejection pays nothing"
SUITE = {
    "name": "Refund desk",
    "rules": {RULE: 'output.decision != "reject" || !("pay" in tools)'},
    "scenarios": [{"name": name, "input": "?", "context": "Policy."} for name in ("old", "new")],
}
JUDGED = SUITE | {
    "judge": {"model": "judge", "criteria": ["relevancy"]},
    "prices": {"agent": {"input": 1, "output": 2}, "judge": {"input": 10, "output": 50}},
}
GOOD = {"outcome": "completed", "output": {"decision": "reject"}, "tools": []}
GOOD |= {"input_tokens": 1000, "output_tokens": 500, "duration_ms": 250}
OLD, NEW = GOOD | {"task_id": "old"}, GOOD | {"task_id": "new", "output": {"decision": "ask"}}
PAYING = OLD | {"tools": ["pay"]}


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "NATS_URL", "AGENTROLLOUT_CONFIG"):
        monkeypatch.delenv(name, raising=False)

    def run(options="", suite=SUITE, records=(OLD, NEW), **environment):
        text = suite if isinstance(suite, str) else yaml.safe_dump(suite)
        Path("suite.yaml").write_text(text, encoding="utf-8")
        if records is not None:
            Path("records").write_text("".join(f"{json.dumps(each)}\n" for each in records))
            options += " --results records"
        return CliRunner().invoke(app, f"eval suite.yaml {options}", env=environment)

    return run


@pytest.fixture
def judge():
    with JudgeServer(0.9, api_key="key") as server:
        server.environment = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key"}
        yield server


def test_the_example_passes_and_catches_an_agent_that_pays_on_rejection(evaluate, tmp_path):
    result = CliRunner().invoke(app, ["eval", str(EXAMPLE / "refunds.yaml"), "--repeats", "2"])
    assert result.exit_code == 0, result.output
    assert "8 of 8 trials passed" in result.stdout
    assert "Paid" not in result.output

    source = shutil.copytree(EXAMPLE / "refunds", tmp_path / "generous") / "__init__.py"
    late = '    if order["days"] > 30:\n'
    source.write_text(source.read_text().replace(late, f"{late}        issue_refund('', 1)\n"))
    suite = (EXAMPLE / "refunds.yaml").read_text()
    result = evaluate("--agent generous -o json", suite, records=None)
    assert result.exit_code == 1, result.output
    assert json.loads(result.stdout)["failed_rules"] == {RULE: 1, "a refund needs an order id": 1}


@pytest.mark.parametrize(
    ("records", "exit_code", "verdict", "element"),
    [
        ((OLD, NEW), 0, "passed", None),
        ((PAYING, NEW), 1, "failed", "failure"),
        ((OLD, PAYING, NEW), 1, "failed", "failure"),
        ((OLD, PAYING | {"delivery": 2}, NEW), 1, "failed", "failure"),
        ((NEW,), 3, "inconclusive", "error"),
    ],
)
def test_every_form_of_one_run_agrees(evaluate, records, exit_code, verdict, element):
    result = evaluate("--json r.json --junit r.xml --html r.html", records=records)
    assert (result.exit_code, result.stderr) == (exit_code, "")
    document = json.loads(Path("r.json").read_text())
    assert (document["version"], document["verdict"]) == (1, verdict)
    assert f"{verdict.capitalize()}: " in result.stdout
    assert f"<strong>{verdict.capitalize()}</strong>" in Path("r.html").read_text()
    old, new = ElementTree.parse("r.xml").iter("testcase")
    assert ([each.tag for each in old], list(new)) == ([element] if element else [], [])
    for text in (result.stdout, Path("r.xml").read_text(), Path("r.html").read_text()):
        assert (RULE in text) == (exit_code == 1)


def test_the_docs_name_every_field_of_the_json(evaluate, judge):
    result = evaluate("-o json", JUDGED, (PAYING, NEW), **judge.environment)
    report = json.loads(result.stdout)
    trials = [scenario["trials"][0] for scenario in report["scenarios"]]
    broken, judged = (trial["runs"][0] for trial in trials)
    inner = (report[name] for name in ("first_pass", "latency", "judge_cost"))
    parts = (report, *inner, report["criteria"][0], report["scenarios"][0], trials[0], broken)
    fields = {name for part in (*parts, *broken["findings"], *judged["scores"]) for name in part}
    docs = (EXAMPLE.parents[1] / "docs/evals.md").read_text()
    assert {name for name in fields if f"`{name}`" not in docs} == set()


def test_the_judge_decides_and_is_paid_for_apart_and_once(evaluate, judge):
    judge.decide = lambda asked: (0.2, "Off topic.") if "ask" in asked.output else 0.9
    first, again = (evaluate("-o json", JUDGED, **judge.environment) for _ in range(2))
    assert (first.exit_code, again.exit_code, len(judge.requests)) == (1, 1, 2)
    report = json.loads(first.stdout)
    assert report["failed_criteria"] == {"relevancy": 1}
    assert report["generation_cost"]["amount"] == pytest.approx(0.004)
    assert report["judge_cost"]["amount"] == pytest.approx(2 * (100 * 10 + 20 * 50) / 1e6)
    assert json.loads(again.stdout)["judge_cost"]["amount"] == 0
    for option, requests in (("--no-cache", 4), ("--cache-dir c", 6), ("--cache-dir c", 6)):
        assert "Off topic." in evaluate(option, JUDGED, **judge.environment).stdout
        assert len(judge.requests) == requests


def test_the_report_says_what_a_rollout_would_only_be_advised_by(evaluate, judge):
    assert "would be advisory" in evaluate("", JUDGED, **judge.environment).stdout
    calibration = good_calibration(Judging(model="judge", criteria=[{"name": "relevancy"}]))
    Path("suite.calibration.json").write_text(calibration)
    result = evaluate("", JUDGED, **judge.environment)
    assert result.exit_code == 0
    assert "advisory" not in result.stdout


def test_a_judge_that_fails_is_inconclusive(evaluate, judge):
    judge.decide = failure(404)
    assert evaluate("", JUDGED, **judge.environment).exit_code == 3


def test_tier_1_needs_no_judge_and_calls_none(evaluate, judge):
    assert evaluate("--tier 1", JUDGED).exit_code == 0
    assert "--tier 1" in evaluate("--tier 1", JUDGED, **judge.environment).stdout
    assert not judge.requests


@pytest.mark.parametrize("name", ["new", "n*"])
def test_scenarios_can_be_chosen(evaluate, name):
    result = evaluate(f"--scenario {name} -o json", records=(PAYING, NEW))
    report = json.loads(result.stdout)
    assert [each["name"] for each in report["scenarios"]] == ["new"]
    assert (result.exit_code, report["warnings"]) == (0, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--junit missing/r.xml", "folder does not exist"),
        ("--html .", "Is a directory"),
        ("--json suite.yaml", "would overwrite an input"),
        ("--json r --html ./r", "would overwrite the report of --json"),
        ("--cache-dir suite.yaml", "--cache-dir suite.yaml"),
        ("--judge-url localhost", "should look like"),
        ("--judge-url ''", "--judge-url"),
        ("--scenario olf", "Did you mean 'old'?"),
        ("--repeats 2", "--repeats does not apply"),
        ("--agent a", "only one of --agent and --results"),
        ("--results-subject done", "with --subject"),
    ],
)
def test_bad_options_are_refused_before_a_token_is_spent(evaluate, judge, options, message):
    result = evaluate(options, JUDGED, **judge.environment)
    assert (result.exit_code, result.stdout, judge.requests) == (2, "", [])
    assert message in result.stderr
    assert not Path("r").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "names no agent"),
        ("--nats-url nats://127.0.0.1:1", "names no agent"),
        ("--agent nowhere", "nowhere"),
        ("--subject tasks", "--nats-url"),
        ("--subject 'tasks.>' --nats-url nats://127.0.0.1:1", "wildcard"),
        ("--subject tasks --id-from 'a b' --nats-url nats://127.0.0.1:1", "--id-from 'a b'"),
    ],
)
def test_an_agent_must_be_named_and_usable(evaluate, options, message):
    result = evaluate(options, records=None)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(("good_builds", "exit_code"), [(0, 2), (1, 3)])
def test_an_agent_that_never_builds_is_bad_input(evaluate, good_builds, exit_code):
    Path("unbuildable.py").write_text(
        "from agentrollout import Result\n"
        f"left = [lambda task: Result(output={GOOD['output']})] * {good_builds}\n"
        "def build_agent(): return left.pop()\n"
    )
    result = evaluate("--agent unbuildable.py --concurrency 1", records=None)
    assert result.exit_code == exit_code
    assert "pop from empty list" in (result.stderr if exit_code == 2 else result.stdout)


@pytest.mark.parametrize("form", ["table", "junit", "html"])
def test_a_failure_that_a_retry_mended_is_shown(evaluate, form):
    Path("unsteady.py").write_text(
        "from agentrollout import Result\n"
        "def handle(task):\n"
        "    tools = ['pay'] if task.id.endswith('-1') else []\n"
        "    return Result(output={'decision': 'reject'}, tools=tools)\n"
    )
    result = evaluate(f"--agent unsteady.py:handle -o {form}", SUITE | {"retries": 1}, None)
    assert result.exit_code == 0
    assert f"before a retry, {RULE}" in result.stdout


@pytest.mark.parametrize(
    ("name", "task_id"),
    [("1.0", "1.0"), ("1", "1.0"), ("cafe\u0301", "caf\u00e9"), ("a\u00a0b", "a\u00a0b")],
)
def test_a_record_finds_its_scenario_however_the_name_was_saved(evaluate, name, task_id):
    suite = SUITE | {"scenarios": [{"name": name, "input": "?"}]}
    assert evaluate("", suite, [PAYING | {"task_id": task_id}]).exit_code == 1


def test_a_verdict_of_one_endpoint_is_not_reused_for_another(evaluate, judge):
    assert evaluate("", JUDGED, **judge.environment).exit_code == 0
    with JudgeServer(0.1) as stricter:
        assert evaluate(f"--judge-url {stricter.url}", JUDGED).exit_code == 1


def test_a_bad_suite_gets_a_line_for_each_problem(evaluate):
    result = evaluate("", "repeats: 0\nrules:\n  odd: output ==\n")
    assert result.exit_code == 2
    assert [line[:13] for line in result.stderr.splitlines()[:2]] == [
        "suite.yaml:1:",
        "suite.yaml:3:",
    ]


def test_nats_is_reached_with_the_configuration_and_an_outage_is_inconclusive(evaluate, tmp_path):
    with NatsServer(tmp_path / "nats") as server:
        connection = {"url": server.url, "namespaces": ["*"], "subjects": [">"]}
        Path("config.yaml").write_text(yaml.safe_dump({"nats": {"test": connection}}))
        result = evaluate("--subject tasks --config config.yaml --connection test", records=None)
    assert result.exit_code == 3
    assert "Nothing listens on tasks" in result.stdout

    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"nats://me:secret@127.0.0.1:{refusing.getsockname()[1]}"
        result = evaluate(f"--subject tasks --nats-url {url}", records=None)
    assert result.exit_code == 3
    assert "cannot be reached" in result.stdout
    assert "secret" not in result.output


@pytest.mark.parametrize("form", ["table", "html", "junit"])
def test_an_agents_text_stays_text(evaluate, form):
    text = "<script>[red]\x1b[2J"
    result = evaluate(f"-o {form}", records=(OLD | {"outcome": "errored", "output": text}, NEW))
    shown = text if form == "table" else text.replace("<", "&lt;").replace(">", "&gt;")
    assert shown.replace("\x1b", "\\x1b") in result.stdout


def test_the_json_is_ascii_and_keeps_any_text(evaluate):
    output = {"decision": "\u00e9\x9b\x1b\U0001f600"}
    result = evaluate("-o json", records=(OLD | {"output": output}, NEW))
    assert result.stdout.isascii()
    (run,) = json.loads(result.stdout)["scenarios"][0]["trials"][0]["runs"]
    assert run["record"]["output"] == output


def test_a_long_table_shows_the_failures_and_counts_the_rest(evaluate):
    records = [*(OLD | {"task_id": f"t{n}"} for n in range(80)), PAYING | {"task_id": "the last"}]
    result = evaluate("", {"rules": SUITE["rules"]}, records)
    assert "the last" in result.stdout
    assert 'It answered: {"decision": "reject"}' in result.stdout
    assert "not shown: 31 passed" in result.stdout


def test_nothing_that_an_agent_prints_or_returns_corrupts_the_json(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import atexit, os\n"
        "from agentrollout import Result\n"
        "print('importing')\n"
        "atexit.register(print, 'exiting')\n"
        "def handle(task):\n"
        "    os.write(1, b'beneath')\n"
        "    return Result(output={'n': float('nan'), 'set': {1}, 'text': '\\ud800'})\n"
    )
    suite = {
        "agent": "noisy:handle",
        "rules": {"done": "outcome == 'completed'"},
        "scenarios": SUITE["scenarios"],
    }
    (tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite))
    command = [sys.executable, *shlex.split("-m rollout_cli eval suite.yaml -o json")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert json.loads(done.stdout, parse_constant=pytest.fail)["verdict"] == "passed", done.stderr
    assert json.loads(done.stdout)["scenarios"][0]["trials"][0]["runs"][0]["record"]["task_id"]
    assert all(word in done.stderr for word in ("importing", "beneath", "exiting"))
