"""What code can decide about one result. The same in a suite, a shadow and a canary."""

from rollout_analyzers.rules.expressions import MAX_RULE_LENGTH, VARIABLES
from rollout_analyzers.rules.findings import Finding, RuleError
from rollout_analyzers.rules.ruleset import MAX_RULES, Rule, RuleSet

__all__ = ["MAX_RULES", "MAX_RULE_LENGTH", "VARIABLES", "Finding", "Rule", "RuleError", "RuleSet"]
