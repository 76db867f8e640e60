import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from judge_server import JudgeServer, failure
from rollout_cli.app import app
from rollout_cli.errors import InputError
from rollout_cli.records.labels import LabelFile
from rollout_evals.suites.model import Criterion

SUITE = "judge:\n  model: big\n  criteria: [{name: relevancy}]\n"
SAVED = Path("suite.calibration.json")
CRITERIA = [Criterion(name="faithfulness"), Criterion(name="No promises", rubric="None.")]


def labelled(good=10, bad=10, criterion="relevancy"):
    outputs = [*(f"good {n}" for n in range(good)), *(f"bad {n}" for n in range(bad))]
    common = {"input": "Secret question", "context": "A passage"}
    return [common | {"id": text, "output": text, criterion: "good" in text} for text in outputs]


@pytest.fixture
def server():
    with JudgeServer(lambda asked: int("good" in asked.output), api_key="sk-right") as running:
        yield running


@pytest.fixture
def calibrate(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(labels, options="--no-cache", suite=SUITE, key="sk-right"):
        Path("suite.yaml").write_text(suite)
        Path("labels").write_text("".join(json.dumps(label) + "\n" for label in labels))
        environment = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": key}
        return CliRunner().invoke(app, f"calibrate suite.yaml labels {options}", env=environment)

    return run


def test_it_reports_agreement_and_lists_disagreements_but_saves_no_payload(server, calibrate):
    odd = {"bad 3": (0.8, "Looks\x1b[2J fine."), "good 1": (0.2, "Curt."), "good 2": "Hm."}
    server.decide = lambda asked: odd.get(asked.output, int("good" in asked.output))

    table = calibrate(labelled(11, 10), "--cache-dir cache")
    report = json.loads(calibrate(labelled(11, 10), "--cache-dir cache -o json").stdout)

    assert table.exit_code == 0
    words = " ".join(table.stdout.split())
    assert "relevancy 20 1 90% (70% to 97%) 0.80 (0.44 to 1.00) 10% (2% to 40%)" in words
    assert r"bad 3 false pass 0.80 Looks\x1b[2J fine. good 1 false fail 0.20 Curt." in words
    assert "relevancy may stop a rollout." in words
    found = report["criteria"]["relevancy"]
    assert [each["example"] for each in found["disagreements"]] == ["bad 3", "good 1"]
    assert [each["example"] for each in found["unanswered"]] == ["good 2"]
    assert report["input_tokens"] == 100, "only the unanswered one is asked again"
    assert not any(text in SAVED.read_text() for text in ("Secret", "good", "Curt", "sk-"))


def test_copies_do_not_make_up_for_too_few_examples(calibrate):
    result = calibrate(labelled(5, 5) * 2, suite=f"{SUITE}agentModel: big\n")
    assert result.exit_code == 1
    assert "relevancy is advisory: calibrated on 10 examples, and needs 20." in result.stdout
    assert "Left out 10 repeated labels" in result.stdout
    assert "same model" in result.stdout


def test_criteria_can_be_calibrated_one_at_a_time(calibrate):
    both = "judge: {model: big}\n"
    first = calibrate(labelled(), suite=both)
    assert (first.exit_code, "faithfulness is advisory" in first.stdout) == (1, True)
    second = calibrate(labelled(criterion="faithfulness"), suite=both)
    assert (second.exit_code, "has no labels for relevancy" in second.stdout) == (0, True)


def test_an_outage_or_a_bad_key_leaves_the_calibration_alone(server, calibrate):
    calibrate(labelled())
    before = SAVED.read_bytes()
    server.decide = lambda asked: failure(503) if asked.output[-1] in "012" else 1
    assert calibrate(labelled(), suite=f"{SUITE}concurrency: 1\n").exit_code == 3
    server.requests.clear()
    refused = calibrate(labelled(100, 100), key="sk-wrong")
    assert (refused.exit_code, "sk-wrong" in refused.output) == (2, False)
    assert "refused the key" in refused.stderr
    assert len(server.requests) <= 4
    assert SAVED.read_bytes() == before


@pytest.mark.parametrize(
    ("suite", "cause"),
    [("rules: {always: 'true'}", "has no judge"), ("judge:\n  modle: big", "suite.yaml")],
)
def test_a_suite_that_cannot_be_calibrated_is_refused(calibrate, suite, cause):
    result = calibrate(labelled(), suite=suite)
    assert (result.exit_code, cause in result.stderr) == (2, True)


def read(tmp_path, content):
    path = tmp_path / "labels"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return LabelFile(path, CRITERIA).examples


@pytest.mark.parametrize(
    "content",
    [
        "input,output,context,faithfulness,No promises\nq,a,c,pass,fail\nq,b,c,,\n",
        "\ufeffMine\r\n\r\nInput;Output;Context;Faithfulness;no_promises\r\nq;a;c; TRUE ;0,0\r\n",
        "input\toutput\tcontext\tlabels.faithfulness\tnoPromises label\n"
        "q\ta\t['c']\t1.0\tNo\n".encode("utf-16"),
        '{"input": "q", "output": "a", "context": ["c"], "faithfulness": 1, "No promises": false}',
        '{"input": "q", "output": "a", "context": "c", "labels": '
        '{"faithfulness": "Pass", "no-promises": "FAIL"}, "note": 3}\n\n',
    ],
)
def test_labels_are_read_as_people_write_them(tmp_path, content):
    examples = read(tmp_path, content)
    assert [(each.criterion.name, each.should_pass) for each in examples] == [
        ("faithfulness", True),
        ("No promises", False),
    ]
    exhibit = examples[0].exhibit
    assert (exhibit.input, exhibit.output, exhibit.context) == ("q", "a", ("c",))


HEADER = "input,output,context,faithfulness\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{HEADER}q,a,c,0.7\n", "line 2: faithfulness '0.7' is no label"),
        (f"{HEADER}q,a,,pass\n", "line 2: faithfulness needs a context"),
        (f"{HEADER}q,a,c,1\nq,a,c,0\n", "line 3: line 2 has this example with the other"),
        (f"{HEADER}q,caf\xe9,c,1\n".encode("latin-1"), "line 2: output is not UTF-8"),
        (f"{HEADER}q,a,c\n", "line 2: the header has 4 cells"),
        ("input,answer,faithfulness\n", "line 1: the header has no output column"),
        ("input,output,label\nq,a,pass\n", "has no labels"),
        ("input,output,No promises,no_promises\nq,a,1,0\n", "No promises is given twice"),
        ('{"input": "q", "No promises": 1}', "line 1: output is missing"),
        ('{"input": "q", "output": "a", "conversation": "hi", "No promises": 1}', "conversation"),
    ],
)
def test_a_bad_file_of_labels_is_refused_with_its_line(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)
