from xml.etree import ElementTree

from rollout_cli.reports.junit import Case, as_junit


def test_cases_are_grouped_and_counted():
    cases = [
        Case("a", "one", "passed", seconds=1.5),
        Case("b", "two", "failed", "headline\nmore", 0.25),
        Case("a", "three", "error"),
        Case("a", "four", "skipped", "why"),
    ]
    root = ElementTree.fromstring(as_junit("all", cases))
    totals = ("name", "tests", "failures", "errors", "skipped", "time")
    assert [tuple(map(each.get, totals)) for each in (root, *root)] == [
        ("all", "4", "1", "1", "1", "1.750"),
        ("a", "3", "0", "1", "1", "1.500"),
        ("b", "1", "1", "0", "0", "0.250"),
    ]
    assert [[inner.tag for inner in case] for case in root[0]] == [[], ["error"], ["skipped"]]
    failure = root.find(".//failure")
    assert (failure.get("message"), failure.text) == ("headline", "headline\nmore")


def test_any_text_gives_valid_xml_and_stays_text():
    markup = "</testcase>]]>&\"'\u00e9\U0001f600"
    text = markup + "".join(map(chr, (*range(0x100), 0xD800, 0xDFFF, 0xFFFE, 0xFFFF)))
    root = ElementTree.fromstring(
        as_junit(text, [Case(text, text, "failed", text)]).encode("ascii")
    )
    (case,) = root.iter("testcase")
    assert case.get("name").startswith(markup + "\\x00")
    assert case[0].text.startswith(markup)
