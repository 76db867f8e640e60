import json

import pytest

from rollout_cli.errors import InputError
from rollout_cli.records.reading import MAX_LINE, RecordFile

HEADER = "task_id,outcome,tools,duration_ms,input_tokens,output_valid\n"
CSV = HEADER + "1,completed,a|b,1234.5,8100,true\n2,failed,,20,,\n"
FIRST = {"task_id": "1", "outcome": "completed", "tools": ["a", "b"], "duration_ms": 1234.5}
FIRST |= {"input_tokens": 8100, "output_valid": True}
SECOND = {"task_id": "2", "outcome": "failed", "tools": [], "duration_ms": 20}
JSONL = f"{json.dumps(FIRST)}\n{json.dumps(SECOND)}\n"
SEMICOLONS = CSV.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def run(content, decimal=None):
        path = tmp_path / "results"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [
            record.model_dump(mode="json", exclude_defaults=True) | {"task_id": task_id}
            for task_id, record in RecordFile(path, decimal)
        ]

    return run


@pytest.mark.parametrize(
    "content",
    [
        *(
            variant
            for clean in (CSV, JSONL)
            for variant in (
                clean,
                "\ufeff" + clean,
                clean.encode("utf-16"),
                clean.replace("\n", "\r\n"),
                clean.replace("\n", "\r"),
                "\n" + clean.replace("\n", "\n \n"),
                clean.rstrip(),
                clean + clean,
                clean.replace("completed", " Completed"),
                clean.replace("task_id", "Task ID"),
                clean.replace("duration_ms", "durationMs"),
                clean.replace("8100", "8100.0"),
                clean.replace("8100", '"8,100"'),
            )
        ),
        JSONL.replace('"1"', "1").replace('"2"', "2.0"),
        JSONL.replace("1234.5", '"1234.5"').replace("20}", '20, "delivery": null}'),
        "Results, March\n\n" + CSV + ",,,,,\n",
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace("1234.5", "1.234,5").replace("8100", "8.100"),
        SEMICOLONS.replace("1234.5", "1\u202f234,5").replace("a|b", "a, b"),
        CSV.replace(",", "\t").replace("true", "TRUE").replace("20\t", "20\tN/A"),
        CSV.replace("a|b", '"[""a"", ""b""]"'),
        CSV.replace("a|b", "\"['a', 'b']\""),
        CSV.replace("a|b", "a -> b"),
        CSV.replace("\n", ",café\n").encode("cp1252"),
    ],
)
def test_files_as_people_export_them_read_as_clean_ones(read, content):
    assert read(content) == [FIRST, SECOND]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "results: has no records"),
        (HEADER, "results: has no records"),
        ("id,outcome\n1,completed\n", "line 1: the header has no task_id column"),
        ("task_id,outcome,Outcome\n", "line 1: outcome is given twice"),
        (CSV.replace("failed", "ok"), "line 3: outcome should be 'completed', .* not 'ok'"),
        (CSV.replace("2,f", ",f"), "line 3: task_id is missing"),
        (CSV.replace("20", "-20"), "line 3: duration_ms should be greater than or equal to 0"),
        (CSV.replace("20", "NaN"), "line 3: duration_ms 'NaN' is not a finite number"),
        (CSV.replace("20", "1e999"), "line 3: duration_ms '1e999' is not a finite number"),
        (CSV.replace("8100", "81.5"), "line 2: input_tokens should be a valid integer"),
        (CSV.replace("1234.5", "1234,5"), "line 2: the header has 6 cells, and this row has 7"),
        (CSV[:-4], "line 3: the header has 6 cells, and this row has 4"),
        (CSV.replace("a|b", '"a'), "line 2: the row is not CSV"),
        (CSV.replace("a|b", "[a"), "line 2: tools '\\[a' is not a list of names"),
        (CSV.replace("1234.5", '"1,234"'), "line 2: duration_ms '1,234' may be 1234 or 1.234"),
        (SEMICOLONS.replace("1234.5", "1.234"), "line 2: .* with --decimal"),
        (SEMICOLONS.replace("20", "20,5"), "line 3: .* not a number with a decimal point"),
        (CSV.replace("2,f", "é,f").encode("cp1252"), "line 3: task_id is not UTF-8"),
        ("task_id,outcome,context_utilization\n1,failed,41", "line 2: .* a share such as 0.41"),
        (JSONL.replace("20", "Infinity"), "line 2: duration_ms should be a finite number"),
        (JSONL.replace("20", "true"), "line 2: duration_ms should be a valid number"),
        ("Results\n" + JSONL, "line 1: the line is not a JSON record, and no CSV header"),
        (JSONL[:-5], "line 2: the line is not JSON"),
        (JSONL + "7\n", "line 3: the line is not a JSON object"),
        (json.dumps([FIRST], indent=2), "line 1: .* with jq"),
        (b"PK\x03\x04\x14\x00", "line 1: this is not text"),
        pytest.param(JSONL + "x" * (MAX_LINE + 1), "line 3: .* longer than 16 MiB", id="long"),
    ],
)
def test_a_file_that_cannot_be_read_names_its_line_and_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(("decimal", "expected"), [("point", 1.234), ("comma", 1234)])
def test_the_decimal_mark_can_be_given(read, decimal, expected):
    assert read(SEMICOLONS.replace("1234.5", "1.234"), decimal)[0]["duration_ms"] == expected


def test_files_with_no_id_in_common_are_never_a_verdict(compare):
    result = compare([FIRST], [SECOND])
    assert (result.exit_code, result.stdout) == (2, "")
    assert "old and new have no task id in common: theirs look like '1' and '2'" in result.stderr


DETAILED = {"task_id": "1", "outcome": "completed", "input": {"order": 7}, "retries": 2}
DETAILED |= {"calls": [{"name": "pay", "arguments": {"to": 7}}], "context": ["A, b"], "model": "m"}
DETAILS_HEADER = "task_id,outcome,input,retries,calls,context,model\n"


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(DETAILED),
        json.dumps(DETAILED).replace("task_id", "Task ID"),
        json.dumps(DETAILED | {"context": "A, b", "calls": json.dumps(DETAILED["calls"])}),
        DETAILS_HEADER + '1,completed,"{""order"": 7}",2,'
        '"[{""name"": ""pay"", ""arguments"": {""to"": 7}}]","[""A, b""]",m\n',
        DETAILS_HEADER + '1,completed,"{""order"": 7}",2.0,'
        "\"[{'name': 'pay', 'arguments': {'to': 7}}]\",\"A, b\",m\n",
    ],
)
def test_the_details_that_rules_and_judges_read_are_carried(read, content):
    assert read(content) == [DETAILED]


def test_columns_that_mean_something_else_by_those_names_are_dropped(read):
    content = "task_id,outcome,calls,retries,context\n1,completed,3,never,\n"
    assert read(content) == [{"task_id": "1", "outcome": "completed"}]
