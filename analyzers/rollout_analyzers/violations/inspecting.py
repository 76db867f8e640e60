"""What the rules say of one real task, and of many."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from agentrollout.contract import ResultRecord
from rollout_analyzers.rules import RuleSet
from rollout_analyzers.rules.cel.values import has_field
from rollout_api.evidence import RuleCounts
from rollout_api.metrics import Rulebook


class Inspection(NamedTuple):
    violates: bool | None = None
    """None if the task is not counted."""
    broken: tuple[str, ...] = ()
    """As keys of `RuleCounts.broken`."""
    is_due: bool = False
    """The task was completed, so its result should have what the rules read."""
    lacking: tuple[str, ...] = ()


UNINSPECTED = Inspection()


@dataclass(frozen=True)
class Inspector:
    """With no arguments, it stands for rules that cannot be read just now."""

    rulebook: Rulebook = field(default_factory=Rulebook)
    rules: RuleSet | None = field(default=None, compare=False)

    @classmethod
    def of(cls, rules: RuleSet) -> "Inspector | None":
        """From a suite's own rules, none of which reads `expected`. None if it has none."""
        names = tuple(sorted(rule.name for rule in rules.rules))
        return cls(Rulebook(names, rules.fingerprint), rules) if names else None

    def inspect(self, record: ResultRecord) -> Inspection:
        if not self.rules or (record.outcome == "errored" and record.output is None):
            return UNINSPECTED
        findings = self.rules.check(record)
        is_completed = record.outcome == "completed"
        # Any other task's output may be an error's text or a note, and not what rules assume.
        broken = tuple(
            str(self.rulebook.names.index(finding.rule))
            for finding in findings
            if finding.is_false or (is_completed and finding.state == "Broken")
        )
        return Inspection(
            True if broken else None if findings else False,
            broken,
            is_completed,
            tuple(name for name in self.rules.reads if not has_field(record, name)),
        )


class RuleCountsBuilder:
    def __init__(self, start: RuleCounts | None = None) -> None:
        start = start or RuleCounts()
        self._records, self._due, self._undecided = start.records, start.completed, start.undecided
        self._broken, self._lacking = Counter(start.broken), Counter(start.lacking)

    def add(self, inspection: Inspection, *, is_compared: bool = True) -> None:
        self._records += 1
        if inspection.broken and is_compared:
            self._broken.update(inspection.broken)
        if inspection.is_due:
            self._due += 1
            self._undecided += inspection.violates is None
            if inspection.lacking:
                self._lacking.update(inspection.lacking)

    def build(self) -> RuleCounts:
        return RuleCounts(
            records=self._records,
            completed=self._due,
            undecided=self._undecided,
            broken=dict(self._broken),
            lacking=dict(self._lacking),
        )
