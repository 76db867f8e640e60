import json
import random
import re
from pathlib import Path

import pytest
import yaml

from rollout_evals.suites.loading import SuiteError, load_suite, load_suite_file

CLEAN = """\
name: refunds
outputSchema:
  type: object
  properties:
    action: {type: string}
rules:
  a rejection pays nothing: output.action != 'reject' || output.amount == 0
judge:
  model: judge-1
  criteria:
    - faithfulness
    - name: tone
      rubric: It is polite.
scenarios:
  - name: late
    input: Can I return it?
    context: [Returns within 30 days.]
    expected: {action: reject}
    rules:
      decides: output.action == expected.action
  - name: early
    input: {order: A-1}
    headers: {Tenant: acme}
repeats: 2
"""
RULE = "output.action != 'reject' || output.amount == 0"
BOMB = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def load(content, **beside):
    files = {"suite.yaml": content} | {f"{name}.json": text for name, text in beside.items()}

    def read(name):
        if name not in files:
            raise FileNotFoundError(name)
        return files[name] if isinstance(files[name], bytes) else files[name].encode()

    return load_suite("suite.yaml", read)


def problems(content, **beside):
    with pytest.raises(SuiteError) as refusal:
        load(content, **beside)
    return str(refusal.value).splitlines()


def test_a_suite_has_its_rules_criteria_and_scenarios():
    suite = load(CLEAN)
    assert [rule.name for rule in suite.rules.rules] == ["outputSchema", "a rejection pays nothing"]
    assert [criterion.name for criterion in suite.criteria] == ["faithfulness", "tone"]
    assert [scenario.input for scenario in suite.file.scenarios][1] == {"order": "A-1"}
    assert (suite.name, suite.file.repeats, list(suite.scenario_rules)) == ("refunds", 2, ["late"])


def test_rules_alone_are_a_suite():
    suite = load("rules: {paid: output.amount > 0}\nscenarios:\n")
    assert (suite.name, suite.file.scenarios) == ("suite", ())


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "  # why\n\n"),
        CLEAN.replace("  ", "\N{NO-BREAK SPACE}" * 2),
        CLEAN.replace("repeats: ", "repeats:\t"),
        f"---\n{CLEAN}---\n",
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    ],
    ids=range(8),
)
def test_a_file_as_people_save_it_reads_the_same(saved):
    assert load(saved).fingerprint == load(CLEAN).fingerprint


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("repeats: 2", "repeat: 2", 24, "repeat is not a field: did you mean repeats?"),
        ("repeats: 2", "min_pass_rate: 1", 24, "did you mean minPassRate?"),
        ("headers:", "heders:", 23, "did you mean headers?"),
        ("repeats: 2", "repeats: 2\nrepeats: 3", 25, "repeats is set twice"),
        ("repeats: 2", "repeats: true", 24, "must be a whole number"),
        ("repeats: 2", "repeats: 101", 24, "less than or equal to 100"),
        ("repeats: 2", "timeout: 30", 24, "must be a duration"),
        ("repeats: 2", "timeout: 0s", 24, "more than 0s"),
        ("repeats: 2", "minPassRate: 90%", 24, "must be a number such as 0.9"),
        ("repeats: 2", "minPassRate: 0", 24, "cannot fail"),
        ("repeats: 2", "prices: {agent: {input: nan, output: 1}}", 24, "prices.agent.input"),
        ("repeats: 2", "---\nrepeats: 2", 25, "a second document"),
        ("name: early", "name: late", 21, "the scenario on line 15 is also named late"),
        ("name: early", 'name: "a\\eb"', 21, "one line of visible text"),
        ("name: tone", "name: faithfulness", 12, "criterion on line 11 is also named"),
        ("      rubric: It is polite.\n", "", 12, "criterion tone needs a rubric"),
        ("polite.", "polite.\n      threshold: 0", 14, "tone cannot fail"),
        ("[Returns within 30 days.]", "[]", 17, "faithfulness has nothing to check"),
        ("context: [Returns within 30 days.]", "criteria: tones", 17, "did you mean tone?"),
        ("context: [Returns within 30 days.]", "outcome: errored", 17, "'escalated'"),
        ("    input: {order: A-1}\n", "", 21, "scenarios.input is missing"),
        ("{order: A-1}", "", 22, "input is empty"),
        ("headers: {Tenant: acme}", "conversation: [{role: user, content: Hi}]", 22, "be text"),
        ("Tenant:", "My Tenant:", 23, "is not a header's name"),
        ("Tenant:", "Nats-Msg-Id:", 23, "is reserved"),
        ("acme", '"a\\r\\nB: c"', 23, "must be one line"),
        ("A-1", "no", 22, "no may be a boolean or text"),
        ("A-1", "1e3", 22, "1e3 may be a number or text"),
        ("A-1", "007", 22, "007 may be a number or text"),
        ("A-1", "red, large", 22, "a comma ends a value"),
        ("A-1", "é" * 40 + "\x1b", 22, "the control character U+001B"),
        ("A-1", ".inf", 22, "may be a number or text"),
        ("A-1", '"\\ud83d"', 22, "half of a surrogate pair"),
        ("return it?", "return order #12?", 16, "YAML drops the text from # on"),
        ("    headers", "\theaders", 23, "indented with a tab"),
        ("{type: string}", "{type: text}", 5, "not a usable JSON Schema"),
        ("decides:", "tone:", 20, "already the name of a criterion"),
        ("decides:", "outcome:", 20, "already the name of a built-in check"),
        ("decides:", "a rejection pays nothing:", 20, "already the name of a suite-wide rule"),
        ("    expected: {action: reject}\n", "", 18, "reads expected, which this scenario"),
        (RULE, "", 7, "is empty"),
        (RULE, "output.a ==", 7, "Syntax error"),
        (RULE, "outptu.a == 1", 7, "undeclared reference to 'outptu"),
        (RULE, "size(tools)", 7, "must be true or false"),
        (RULE, "output == expected", 7, "reads expected, which a real task does not have"),
        (RULE, "!output.paid", 7, "takes a leading ! for a tag"),
        (RULE, "! output.paid", 7, "takes a leading ! for a tag"),
        (RULE, "!(output.a && output.b)", 7, "put the value in quotes"),
        (RULE, "output.id == 'order #1'", 7, "YAML drops the text from # on"),
        (RULE, "output.a ? true : false", 7, "cannot hold a colon and a space"),
        (RULE, "'refund' in tools", 7, "ends where that closes"),
        (RULE, "|\n    output.a &&\n\n    outptu.b &&\n    output.c", 10, "'outptu"),
        (RULE, ">-\n    output.a &&\n    output.b &&\n    outptu.c &&\n    true", 10, "'outptu"),
        (RULE, "output.a &&\n    outptu.b &&\n    output.c", 8, "'outptu"),
        (RULE, '"output.a &&\n    outptu.b &&\n    output.c"', 8, "'outptu"),
        (RULE, "|\n    output.a &&\n    output.b ==", 9, "Syntax error"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_one_mistake_is_one_problem_at_its_line(old, new, line, cause, newline):
    assert CLEAN.count(old) == 1
    [problem] = problems(CLEAN.replace(old, new).replace("\n", newline))
    assert problem.startswith(f"suite.yaml:{line}: ")
    assert cause in problem


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# nothing\n", "it is empty"),
        ("- a", "a suite is a mapping"),
        ("name: a", "the suite checks nothing"),
        ("scenarios: [{name: a, input: b}]", "the suite checks nothing"),
        ("judge: {model: m}\nscenarios: [{name: a, input: b, criteria: []}]", "checks nothing"),
        ("judge: {model: m, criteria: []}", "1 to 20 criteria"),
        ("outputSchema: {}", "must be a JSON Schema"),
        ("outputSchema: ../schema.json", "beside the suite"),
        ("outputSchema: absent.json", "absent.json cannot be read: there is no such file"),
        ("name: Zürich".encode("cp1252"), "not text in UTF-8 or UTF-16"),
        (BOMB, "more than 500,000 values"),
        ("a: &a [*a]", "more than 500,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "more than 500,000 values"),
        ("a: " + "[" * 100_000, "nest"),
        ("- " * 100_000, "nested too deeply"),
        (b"#" * (16 * 2**20 + 1), "limit of 16 MiB"),
        (f"scenarios: [{'a, ' * 10_001}]", "at most 10,000 scenarios"),
        ("rules:\n" + "".join(f"  r{n}: output.a\n" for n in range(51)), "at most 50"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_file_that_cannot_serve_is_refused(content, cause):
    assert cause in problems(content)[0]


def test_every_problem_is_told_at_once_in_order():
    broken = CLEAN.replace("repeats", "repeat").replace("== 0", "==").replace("early", "late")
    assert [problem.split(":")[1] for problem in problems(broken)] == ["7", "21", "24"]


def test_what_yaml_would_guess_at_stays_as_it_was_typed():
    [first, second] = load(
        "scenarios:\n"
        "  - &first\n"
        "    name: no\n"
        "    outcome: escalated\n"
        "    headers: {Version: 1.10, Id: 007}\n"
        '    input: {on: 2026-01-02, at: 12:30, n: 3, x: 1.5, ok: true, e: "\\ud83d\\ude00"}\n'
        "  - {<<: *first, name: 1e3}\n"
    ).file.scenarios
    assert (first.name, second.name) == ("no", "1e3")
    assert second.headers == {"Version": "1.10", "Id": "007"}
    assert second.input == {
        "on": "2026-01-02", "at": "12:30", "n": 3, "x": 1.5, "ok": True, "e": "\N{GRINNING FACE}",
    }  # fmt: skip


def test_a_name_pasted_from_a_page_keeps_its_rules():
    pasted = "scenarios: [{name: a \U0001f469\u200d\U0001f4bb, input: Why?, rules: {r: output.a}}]"
    suite = load(pasted.replace(" ", "\N{NO-BREAK SPACE}"))
    [scenario] = suite.file.scenarios
    assert (scenario.name[:2], scenario.input) == ("a ", "Why?")
    assert list(suite.scenario_rules) == [scenario.name]


def test_a_schema_in_a_file_is_the_same_as_one_inline():
    beside = load("outputSchema: shape.json", shape='\ufeff{\r\n\t"maximum": 1e3\r\n}')
    assert beside.fingerprint == load("outputSchema: {maximum: 1000.0}").fingerprint
    assert beside.fingerprint != load("outputSchema: shape.json", shape="maximum: 1").fingerprint


def test_a_problem_names_the_file_that_has_it(tmp_path):
    (tmp_path / "suite.yaml").write_text("outputSchema: shape.json\n")
    (tmp_path / "shape.json").write_text('{\n  "type": "object",\n  "required": "action"\n}')
    with pytest.raises(SuiteError, match=re.escape(f"{tmp_path / 'shape.json'}:3: ")):
        load_suite_file(tmp_path / "suite.yaml")
    with pytest.raises(SuiteError, match=r"absent\.yaml: it cannot be read: No such file"):
        load_suite_file(tmp_path / "absent.yaml")


def test_a_mangled_suite_loads_or_is_refused_at_a_line_that_it_has():
    chance = random.Random(7)
    scraps = [*"!&*[]{}:#|>'\"-?\t\n", "", "<<: ", "null", "[a]", "{a: b}", "- ", "&a ", "*a"]
    for _ in range(400):
        words = re.split(r"(\s+)", CLEAN)
        for _ in range(chance.randint(1, 3)):
            words[chance.randrange(len(words))] = chance.choice(scraps)
        text, found = "".join(words), ()
        try:
            load(text)
        except SuiteError as error:
            found = error.problems
        assert all(1 <= problem.line <= text.count("\n") + 2 for problem in found), text


def test_the_manuals_example_loads():
    manual = (Path(__file__).parents[2] / "docs/suites.md").read_text(encoding="utf-8")
    assert len(load(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]).file.scenarios) == 3
