import tomllib
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
REPORTS = tomllib.loads((TESTS / "field_reports.toml").read_text())["report"]


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report["threads"][0])
def test_each_lesson_names_tests_that_exist(report):
    assert report["lesson"]
    assert report["tests"]
    for test in report["tests"]:
        file, name = test.split("::")
        assert f"def {name}(" in (TESTS / file).read_text(), test
