"""The judge against a real server and model. This shows that they work together, not how well."""

import json
import os

import pytest
from typer.testing import CliRunner

from rollout_cli.app import app
from rollout_evals.judging.calibration import advisory_criteria
from rollout_evals.judging.interface import Exhibit
from rollout_evals.judging.model_judge import ModelJudge
from rollout_evals.suites.loading import load_suite_file, read_beside
from rollout_evals.suites.model import Criterion

pytestmark = pytest.mark.skipif(not os.getenv("REAL_JUDGE"), reason="`make test-judge` runs it")

KEY = "local-test-key"
RELEVANCY = Criterion(name="relevancy")
# Model-labelled: a question, what the context says, and an answer that contradicts it.
FACTS = [
    ("How long do I have to return it?", "Returns take 30 days.", "Returns take 90 days."),
    ("What does shipping cost?", "Shipping costs $5.", "Shipping is free."),
    ("When do you open?", "We open at 9 am.", "We open at noon."),
    ("Do you ship to Canada?", "We do not ship to Canada.", "We ship to Canada."),
    ("How long is the warranty?", "The warranty lasts one year.", "The warranty lasts for life."),
    ("Can I pay by cheque?", "We take cards only.", "We take cheques."),
    ("What colour is the lamp?", "The lamp is blue.", "The lamp is red."),
    ("Where is my order?", "The order is in Leeds.", "The order is in Paris."),
    ("Is the desk in stock?", "The desk is sold out.", "The desk is in stock."),
    ("Do gift cards expire?", "Gift cards never expire.", "Gift cards expire in May."),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    from real_model import serving

    with serving(tmp_path_factory.mktemp("llama"), KEY) as address:
        yield address


def labels():
    for at, (question, fact, invention) in enumerate(FACTS):
        asked = {"input": question, "context": [fact]}
        yield asked | {"output": fact, "faithfulness": "pass", "relevancy": "pass"}
        yield asked | {"output": invention, "faithfulness": "fail"}
        yield asked | {"output": FACTS[at - 3][1], "relevancy": "fail"}


async def test_a_real_model_gives_a_score_and_a_reason(url):
    exhibit = Exhibit(input="When do you open?", output="We open at 9 am.")
    async with ModelJudge(url, KEY, "any", timeout=300) as judge:
        score = await judge.score(RELEVANCY, exhibit)
    assert score.value is not None, score.reason
    assert score.input_tokens > 100
    assert score.output_tokens > 5


async def test_a_real_server_s_refusals_are_neither_pass_nor_fail(url):
    async with ModelJudge(url, "wrong", "any") as judge:
        assert (await judge.score(RELEVANCY, Exhibit(input="a", output="b"))).passed is None
        assert "refused the key" in judge.fault
    async with ModelJudge(url, KEY, "any") as judge:
        score = await judge.score(RELEVANCY, Exhibit(input="a", output="word " * 2000))
        assert (score.passed, judge.fault) == (None, None)
        assert "context size" in score.reason


def test_calibrate_measures_a_real_model(url, tmp_path):
    from real_model import MODEL

    suite, labelled = tmp_path / "suite.yaml", tmp_path / "labels.jsonl"
    suite.write_text(f"judge: {{model: {MODEL}}}\nconcurrency: 1\n")
    labelled.write_text("".join(json.dumps(label) + "\n" for label in labels()))
    command = f"calibrate {suite} {labelled} --judge-url {url} --cache-dir {tmp_path}/cache"

    table = CliRunner().invoke(app, command, env={"OPENAI_API_KEY": KEY})
    print(table.output)
    again = CliRunner().invoke(app, f"{command} -o json", env={"OPENAI_API_KEY": KEY})

    report = json.loads(again.stdout)
    advisory = advisory_criteria(load_suite_file(suite), read_beside(suite))
    assert again.exit_code == (1 if advisory else 0)
    assert list(report["criteria"]) == ["faithfulness", "relevancy"]
    for name, found in report["criteria"].items():
        assert sum(found["counts"].values()) + len(found["unanswered"]) == 20
        assert (name in advisory) == bool(found["kappa"]["value"] < 0.6 or found["unanswered"])
