"""Compiling a suite's rules, with each fault at its own line."""

from itertools import islice
from typing import Any

from rollout_analyzers.rules import MAX_RULES, Rule, RuleError, RuleSet
from rollout_evals.suites.coherence import mapping, parts
from rollout_evals.suites.document import Document
from rollout_evals.suites.problems import Place
from rollout_evals.suites.suite import SCHEMA_RULE


class RuleCompiler:
    def __init__(self, document: Document) -> None:
        self._document = document
        # Generated suites give thousands of scenarios the same few rules.
        self._compiled: dict[tuple[Rule, ...], RuleSet | RuleError] = {}

    def suite_wide(self, schema: Rule | None) -> RuleSet:
        rules = self._sound_rules((), self._document.data)
        for rule in rules:
            if self._reads_expected((rule,)):
                self._document.report(
                    ("rules", rule.name),
                    f"rule {rule.name} reads expected, which a real task does not have: "
                    "move it to the rules of each scenario",
                )
        try:
            return RuleSet([schema, *rules] if schema else rules)
        except RuleError as error:
            if error.rule != SCHEMA_RULE:
                self._document.report(("rules", error.rule), f"rule {error.rule}: {error}")
            return RuleSet(())

    def by_position(self) -> dict[int, RuleSet]:
        found = {}
        for place, scenario in parts(self._document.data.get("scenarios"), "scenarios"):
            rules = self._sound_rules(place, scenario)
            if rules and isinstance(compiled := self._compile(rules), RuleSet):
                found[int(place[-1])] = compiled
            if scenario.get("expected") is None and self._reads_expected(rules):
                self._document.report(
                    (*place, "rules"), "a rule reads expected, which this scenario does not have"
                )
        return found

    def _sound_rules(self, place: Place, part: dict[str, Any]) -> tuple[Rule, ...]:
        written = islice(mapping(part.get("rules")).items(), MAX_RULES)  # More are refused anyway.
        rules = tuple(Rule(name, test) for name, test in written if isinstance(test, str))
        if isinstance(self._compile(rules), RuleSet):
            return rules
        return tuple(rule for rule in rules if self._is_sound((*place, "rules", rule.name), rule))

    def _is_sound(self, place: Place, rule: Rule) -> bool:
        error = self._compile((rule,))
        if isinstance(error, RuleSet):
            return True
        cause = str(error)
        if error.is_syntax and self._document.is_cut_by_comment(place):
            cause = f"YAML drops the text from # on, so put the rule in quotes. {cause}"
        self._document.report(place, f"rule {rule.name}: {cause}", error.offset)
        return False

    def _reads_expected(self, rules: tuple[Rule, ...]) -> bool:
        compiled = self._compile(rules)
        return isinstance(compiled, RuleSet) and "expected" in compiled.reads

    def _compile(self, rules: tuple[Rule, ...]) -> RuleSet | RuleError:
        if rules not in self._compiled:
            try:
                self._compiled[rules] = RuleSet(rules)
            except RuleError as error:
                self._compiled[rules] = error
        return self._compiled[rules]
