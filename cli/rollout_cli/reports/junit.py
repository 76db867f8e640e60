"""Results as JUnit XML, which every CI system shows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from rollout_cli.escaping import printable

CaseState = Literal["passed", "failed", "error", "skipped"]

_ELEMENTS: dict[CaseState, str] = {"failed": "failure", "error": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    state: CaseState
    message: str = ""
    """Its first line is the headline."""
    seconds: float = 0.0


def as_junit(name: str, cases: Iterable[Case]) -> str:
    """One `testsuite` a group. It is ASCII, and valid whatever the text."""
    cases = list(cases)
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.group, []).append(case)
    root = ElementTree.Element("testsuites", _totals(name, cases))
    for group, members in groups.items():
        suite = ElementTree.SubElement(root, "testsuite", _totals(group, members))
        suite.extend(map(_element, members))
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _totals(name: str, cases: Sequence[Case]) -> dict[str, str]:
    states = Counter(case.state for case in cases)
    return {
        "name": printable(name),
        "tests": str(len(cases)),
        "failures": str(states["failed"]),
        "errors": str(states["error"]),
        "skipped": str(states["skipped"]),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }


def _element(case: Case) -> ElementTree.Element:
    # ElementTree writes control characters as they are, and XML allows most of them in no form.
    lines = [printable(line) for line in case.message.splitlines()]
    element = ElementTree.Element(
        "testcase",
        classname=printable(case.group),
        name=printable(case.name),
        time=f"{case.seconds:.3f}",
    )
    if tag := _ELEMENTS.get(case.state):
        headline = lines[0] if lines else case.state
        ElementTree.SubElement(element, tag, message=headline).text = "\n".join(lines)
    elif lines:
        ElementTree.SubElement(element, "system-out").text = "\n".join(lines)
    return element
