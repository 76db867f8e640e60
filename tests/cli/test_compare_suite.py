"""`compare --suite`."""

import json
from pathlib import Path

import pytest

from benchmarks.refunds import PAYS_NOTHING, RULES
from rule_trials import KEPT, PAID


def records(every=None):
    results = (PAID if every and n % every == 0 else KEPT for n in range(450))
    return [r.model_dump(exclude_none=True) | {"task_id": n} for n, r in enumerate(results)]


@pytest.mark.parametrize("mode", ["shadow", "canary"])
def test_a_broken_rule_rolls_back_by_name(compare, mode):
    Path("suite.yaml").write_text(json.dumps({"rules": RULES}))
    options = f"--mode {mode} -o json"
    assert compare(records(), records(10), options).exit_code == 0
    assert compare(records(), records(), f"{options} --suite suite.yaml").exit_code == 0
    result = compare(records(), records(10), f"{options} --suite suite.yaml")
    assert result.exit_code == 1
    assert f'"{PAYS_NOTHING}" broken on 45 of 450 tasks' in json.loads(result.stdout)["summary"]


@pytest.mark.parametrize(
    ("suite", "cause"),
    [
        ("rules:\n  a: ouput == 1\n", "suite.yaml:2"),
        ("scenarios: [{name: a, input: b, rules: {c: 'true'}}]", "no rule that applies"),
    ],
)
def test_a_suite_that_cannot_be_used_is_bad_input(compare, suite, cause):
    Path("suite.yaml").write_text(suite)
    result = compare(records(), records(), "--suite suite.yaml")
    assert result.exit_code == 2
    assert cause in result.stderr
