"""What a rule says of one result."""

import functools

import pytest

from agentrollout.contract import ResultRecord
from rollout_analyzers.rules import MAX_RULE_LENGTH, MAX_RULES, Rule, RuleError, RuleSet

PAID = [{"name": "pay", "arguments": {"amount": 5}}]
OVER_BUDGET = "could take too long"


def check(test, expected=None, **fields):
    record = ResultRecord(**{"task_id": "a", "outcome": "completed"} | fields)
    return RuleSet([Rule("r", test)]).check(record, expected)


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), [])


@pytest.mark.parametrize(
    ("test", "fields"),
    [
        ("output.n == 0", {"output": {"n": 0.0}}),
        ("output.n == 0.0 && output.n in [0.0]", {"output": {"n": 0}}),
        ("output.a * 2 == output.b * 0.5", {"output": {"a": 1.5, "b": 6}}),
        ("output.n * 0.5 > 1 && 2 <= output.n / 1.5", {"output": {"n": 3}}),
        ("output.n % 5 == 0 && output.m % 2 == 1", {"output": {"n": 10.0, "m": 3}}),
        ("!has(output.n) || output.n <= 5", {"output": {"n": None}}),
        ("has (output['a)'].n) // has(\n&& has(output.m)", {"output": {"a)": {"n": 0}, "m": ""}}),
        (r"output == r'\d' + '\'has(a.b)'", {"output": r"\d'has(a.b)"}),
        ({"properties": {"n": {"$id": "https://example.com/n"}}}, {"output": {"n": 1}}),
        ("output.n > 1000", {"output": {"n": 10**400}}),
        ("output.id != 9007199254740992", {"output": {"id": 2**53 + 1}}),
        ("output.n == null && !has(output.m)", {"output": {"n": None}}),
        ("output.n == 1 && input[0] == 2", {"output": ' {"n": 1}\n', "input": "[2]"}),
        ("output == '42' && input == '{oops'", {"output": "42", "input": "{oops"}),
        ("output.endsWith('secret')", {"output": "a\0\ud800 secret"}),
        ("output.lowerAscii().split(' ')[1] == 'b'", {"output": "A B"}),
        ("tools == ['pay'] && calls[0].arguments.amount == 5", {"calls": PAID}),
        ("context.exists(p, output.contains(p))", {"context": ["a"], "output": "cab"}),
        ("kind == 'faq' && metrics.cited", {"kind": "faq", "metrics": {"cited": True}}),
        ("outcome != 'completed' || output.n == 1", {"outcome": "escalated"}),
        ("output == output", {"output": nested(150)}),
        ("expected.n == output.n", {"output": {"n": 1}, "expected": {"n": 1}}),
        ({"required": ["n"]}, {"output": '{"n": 1}'}),
        ({"items": {"$ref": "#"}}, {"output": nested(150)}),
    ],
)
def test_a_rule_holds(test, fields):
    assert check(test, **fields) == ()


@pytest.mark.parametrize(
    ("test", "output", "detail"),
    [
        ("output.n == 1", {"n": 2}, "it is false"),
        ("output.m == 1", {"n": 2}, 'Key not found in map : "m"'),
        ("output.n", {"n": 2}, "it gives int, not true or false"),
        ("output.n == 1", "```json\n{}\n```", "non-message"),
        ("1.5 / output.n > 1.0", {"n": 0}, "division by zero"),
        ("output == 1", nested(5000), "nested more than 200 deep"),
        ("has(output.id)", {"id": None}, "it is false"),
        ({"properties": {"a": {"items": {"type": "string"}}}}, {"a": ["x", 1]}, "at /a/1: 1 is"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_rule_is_broken(test, output, detail):
    [finding] = check(test, output=output)
    assert (finding.rule, finding.state) == ("r", "Broken")
    assert detail in finding.detail


@pytest.mark.parametrize(
    ("test", "output"),
    [
        ("output.all(a, output.all(b, true))", [0] * 200),
        ("output.replace('', output) != ''", "a" * 60_000),
        ("output.split('').join(output) != ''", "a" * 60_000),
        ("output.matches('([ab].?){900}c')", "a" * 60_000),
        ("output.matches('(([)b].?){30}){30}c')", "a" * 60_000),
        ({"pattern": "([ab].?){900}c"}, "a" * 60_000),
        ({"allOf": [{"items": {"$ref": "#"}} for _ in "ab"]}, nested(60)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_that_is_too_large_for_a_rule_does_not_break_it(test, output):
    [finding] = check(test, output=output)
    assert finding.state == "Undecided"
    assert OVER_BUDGET in finding.detail


@pytest.mark.parametrize(
    "test",
    [
        "calls.all(c, c.name != 'pay' || c.arguments.note.size() < 500 && c.name in tools)",
        "calls.filter(c, c.name == 'pay').map(c, c.arguments.note).join(',') != ''",
        "context.all(p, !output.contains(p) && p.lowerAscii().trim() != '')",
        r"!output.matches('(\\d{4}[ -]?){3}\\d{4}') && output.replace('a', 'bb') != ''",
        "output.split(' ').all(w, w.size() < 30 && !w.matches('^https?://[a-z.]+'))",
        "output.split(' ').filter(w, w != '').map(w, w.trim()).join(' ') != ''",
        r"output.matches('^[\\p{L} ]+$')",
        r"!output.matches(r'\b(\d{1,3}\.){3}\d{1,3}\b|(\d[ -]?){13,19}|([A-Z0-9]{4} ?){3,7}')",
        {"type": "string", "pattern": "^[a-z ]{1,100}"},
    ],
)
def test_an_everyday_rule_is_within_the_budget_on_the_largest_record(test):
    calls = [{"name": "pay", "arguments": {"note": "n" * 100}}] * 100
    assert check(test, calls=calls, context=["p" * 1500] * 20, output="word " * 4000) == ()


@pytest.mark.parametrize(
    ("test", "lacking"),
    [("size(calls) == 0", "calls"), ("expected == 1", "expected"), ({}, "output")],
)
def test_a_rule_that_needs_a_missing_field_is_undecided(test, lacking):
    [finding] = check(test)
    assert (finding.state, finding.detail) == ("Undecided", f"the result has no {lacking}")


def doubling_schema(times):
    twice = {
        f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"} for _ in "ab"]} for n in range(times)
    }
    return {"$ref": "#/$defs/d0", "$defs": twice | {f"d{times}": {}}}


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        ("ouput.n == 1", "undeclared reference to 'ouput.n', at column 6 (the variables are"),
        ("output.n ==", "Syntax error"),
        ("size(tools)", "must be true or false, but gives int"),
        ("tools == 'pay'", "no matching overload"),
        ("true" + " " * MAX_RULE_LENGTH, "at most 2,000 characters"),
        ("output == '\ud800'", "surrogate"),
        ("['ab']" + ".map(a, a+a+a+a+a+a+a+a)" * 12 + " == []", OVER_BUDGET),
        ("[[1]]" + ".map(a, [a,a,a,a,a,a,a,a])" * 12 + ".all(a, a == a)", OVER_BUDGET),
        ("tools.all(a, " * 5 + "true" + ")" * 5, "nested at most 4 deep"),
        ({"type": "text"}, "not a usable JSON Schema"),
        ({"$ref": "#a", "$defs": {"a": {"$anchor": "a"}}}, "must be a path from the top"),
        ({"items": {"$id": "urn:a", "items": {"$ref": "#"}}}, "must be a path from the top"),
        (doubling_schema(40), OVER_BUDGET),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_bad_rule_is_refused(test, cause):
    with pytest.raises(RuleError) as refusal:
        RuleSet([Rule("fine", "true"), Rule("bad", test)])
    assert refusal.value.rule == "bad"
    assert cause in str(refusal.value)


def test_too_many_rules_are_refused():
    with pytest.raises(RuleError, match=f"at most {MAX_RULES} rules"):
        RuleSet([Rule(f"r{n}", "true") for n in range(MAX_RULES + 1)])


@pytest.mark.parametrize(
    ("test", "details"),
    [
        ("output.input == 'calls' // context", ()),
        ("tools.all(input, input != '')", ()),
        ("calls.all(input, input.name != '')", ("calls",)),
        ("input.all(input, {'a': [input]} != {}) && context == []", ("input", "context")),
    ],
)
def test_details_are_only_what_is_really_read(test, details):
    assert RuleSet([Rule("r", test)]).details == details


def test_the_fingerprint_follows_the_rules_and_not_their_order():
    first, second = Rule("a", "true"), Rule("b", {"type": "object"})
    assert RuleSet([first, second]).fingerprint == RuleSet([second, first]).fingerprint
    assert RuleSet([first]).fingerprint != RuleSet([Rule("a", "false")]).fingerprint


def test_the_fingerprint_ignores_layout_and_comments_but_not_text():
    plain, spaced, other = (
        RuleSet([Rule("r", test)]).fingerprint
        for test in ("output=='a //b'", "output ==\n 'a //b' // why\n", "output=='a //c'")
    )
    assert plain == spaced != other
