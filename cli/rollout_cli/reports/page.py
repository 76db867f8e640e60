"""What a report says, before it is given a form. Any string in it may come from an agent."""

from dataclasses import dataclass
from typing import Any, Literal

from rollout_api.pair_tally import Disagreement
from rollout_api.shadow_verdict import ShadowCheck
from rollout_api.verdict import Check, CheckState

Conclusion = Literal["promote", "rollback", "inconclusive", "hold", "passed", "failed"]

STATE_WORDS: dict[CheckState, str] = {
    "Passed": "passed",
    "Failed": "failed",
    "Open": "open",
    "NotReported": "not reported",
    "MissingOnCanary": "missing",
}


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class CheckRow:
    name: str
    state: CheckState
    summary: str
    advisory: bool = False

    @property
    def detail(self) -> str:
        """The summary, less what the name and the state already say."""
        detail = self.summary.removeprefix(self.name).lstrip(": ").removeprefix("is ")
        return "" if detail == STATE_WORDS[self.state] else detail


@dataclass(frozen=True)
class Bar:
    value: float
    text: str
    is_candidate: bool = True


@dataclass(frozen=True)
class BarGroup:
    label: str
    bars: tuple[Bar, ...]


@dataclass(frozen=True)
class Chart:
    title: str
    groups: tuple[BarGroup, ...]
    against: str | None = None
    """What the bars that are not the candidate's stand for."""
    full: float | None = None
    """The value of a bar of full length. Without it, the largest."""


@dataclass(frozen=True)
class Entry:
    name: str
    state: CheckState
    state_word: str
    numbers: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Listing:
    title: str
    headings: tuple[str, ...]
    """Of the name, the state, each number and the lines."""
    entries: tuple[Entry, ...]

    @property
    def has_lines(self) -> bool:
        return any(entry.lines for entry in self.entries)


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    verdict: Conclusion
    summary: str
    figures: tuple[Figure, ...]
    checks: tuple[CheckRow, ...]
    charts: tuple[Chart, ...]
    notes: tuple[str, ...]
    document: dict[str, Any]
    """The same for programs."""
    disagreements: tuple[Disagreement, ...] = ()
    has_control: bool = False
    listings: tuple[Listing, ...] = ()


AnyCheck = Check | ShadowCheck | CheckRow


def state_in_words(check: AnyCheck) -> str:
    return STATE_WORDS[check.state] + (" (advisory)" if check.advisory else "")


def counts(kind: Disagreement) -> tuple[str, str]:
    """The candidate's and the control's."""
    more = "+" if kind.at_least else ""
    return f"{kind.count:,}{more}", f"{kind.control_count:,}{more}"
