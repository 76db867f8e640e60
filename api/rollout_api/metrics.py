"""The six metrics, the user's own, and their limits."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PrivateAttr

from agentrollout.contract import MAX_METRIC_NAME_LENGTH, METRIC_NAME
from rollout_api.model import Model, matching, rule, rules


class Metric(StrEnum):
    """What a canary is judged on."""

    # A member's lower-case name is its field in every model that has one field a metric.
    COMPLETION_RATE = "completionRate"
    ERROR_RATE = "errorRate"
    ESCALATION_RATE = "escalationRate"
    TASK_DURATION = "taskDuration"
    TOKEN_USAGE = "tokenUsage"
    CONTEXT_UTILIZATION = "contextUtilization"


Shape = Literal["Rate", "Mean", "Share"]
"""A `Share` is a mean from 0 to 1, whose limits are absolute and not multiples of stable's."""

SHAPES: dict[str, Shape] = {
    Metric.COMPLETION_RATE: "Rate",
    Metric.ERROR_RATE: "Rate",
    Metric.ESCALATION_RATE: "Rate",
    Metric.TASK_DURATION: "Mean",
    Metric.TOKEN_USAGE: "Mean",
    Metric.CONTEXT_UTILIZATION: "Share",
}

RULE_VIOLATIONS = "ruleViolations"

MAX_CUSTOM_METRICS = 8
MetricName = Annotated[
    str,
    matching(
        METRIC_NAME,
        MAX_METRIC_NAME_LENGTH,
        "must be a metric's name: at most 40 letters, digits and _, with a letter first",
    ),
]

_Multiple = Annotated[float, Field(ge=1, le=100)]
_Fraction = Annotated[float, Field(gt=0, le=1)]
_ProperFraction = Annotated[float, Field(gt=0, lt=1)]

# Not docstrings, which a subclass loses when it sets its own default.
_TOLERANCE = Field(description="The harm that is accepted. A canary shown past it is rolled back.")
_GUARD = Field(description="The harm that must be ruled out before promotion.")


def _guard_is(operator: str, words: str) -> ConfigDict:
    message = f"must be {words} than tolerance (if you left one out, its default applies)"
    return ConfigDict(
        json_schema_extra=rules(rule(f"self.guard {operator} self.tolerance", message, ".guard"))
    )


class Limits(Model):
    tolerance: float
    guard: float
    advisory: bool = False
    """Judge it and show the result, but let it neither roll back nor hold up a promotion."""
    disabled: bool = False
    """Do not judge it."""

    @property
    def is_floor(self) -> bool:
        """Less is worse."""
        return self.guard < self.tolerance


class UpperLimits(Limits):
    model_config = _guard_is(">", "greater")


class CompletionLimits(Limits):
    """The share of tasks completed, as a multiple of stable's: at least this."""

    model_config = _guard_is("<", "less")

    tolerance: Annotated[_Fraction, _TOLERANCE] = 0.95
    guard: Annotated[_Fraction, _GUARD] = 0.90


class ErrorLimits(UpperLimits):
    """The share of tasks that errored, as a multiple of stable's: at most this."""

    tolerance: Annotated[_Multiple, _TOLERANCE] = 1.10
    guard: Annotated[_Multiple, _GUARD] = 2.0


class EscalationLimits(UpperLimits):
    """The share of tasks escalated, as a multiple of stable's: at most this."""

    tolerance: Annotated[_Multiple, _TOLERANCE] = 1.25
    guard: Annotated[_Multiple, _GUARD] = 2.0


class DurationLimits(UpperLimits):
    """The mean time a task takes, as a multiple of stable's: at most this."""

    tolerance: Annotated[_Multiple, _TOLERANCE] = 1.20
    guard: Annotated[_Multiple, _GUARD] = 1.5


class TokenLimits(UpperLimits):
    """The mean tokens a task uses, as a multiple of stable's: at most this."""

    tolerance: Annotated[_Multiple, _TOLERANCE] = 1.15
    guard: Annotated[_Multiple, _GUARD] = 1.4


class ContextLimits(UpperLimits):
    """The mean share of the context window that the canary uses: at most this."""

    tolerance: Annotated[_ProperFraction, _TOLERANCE] = 0.85
    guard: Annotated[_ProperFraction, _GUARD] = 0.95


class RuleLimits(UpperLimits):
    """With `checks`: the share of tasks that break a rule, as a multiple of stable's: at most this.

    Where stable never breaks a rule, a rate of `guard` less 1, in percent, must be ruled out.
    """

    tolerance: Annotated[_Multiple, _TOLERANCE] = 1.10
    guard: Annotated[_Multiple, _GUARD] = 2.0


class CustomMetric(Limits):
    """A rate or mean of your own, as a multiple of stable's. Limits below 1 make less worse."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "self.guard > self.tolerance ? self.tolerance >= 1.0 : "
                "self.guard < self.tolerance && self.tolerance <= 1.0",
                "must be further from 1 than tolerance, on the same side: such as 1.1 and 2 where "
                "more is worse, or 0.95 and 0.9 where less is worse",
                ".guard",
            ),
            rule(
                "self.type == oldSelf.type",
                "cannot change, because evidence is kept under the metric's name: rename it",
                ".type",
            ),
        )
    )

    type: Literal["Rate", "Mean"]
    """A `Rate` is true or false for each task. A `Mean` is a number that is never negative."""
    tolerance: Annotated[float, Field(ge=0.01, le=100), _TOLERANCE]
    guard: Annotated[float, Field(ge=0.01, le=100), _GUARD]


@dataclass(frozen=True)
class Rulebook:
    """The rules that real tasks are held to. Empty while they cannot be read."""

    names: tuple[str, ...] = ()
    """Sorted."""
    fingerprint: str = ""


@dataclass(frozen=True)
class Definition:
    """A metric as the analyzers need it."""

    name: str
    shape: Shape
    limits: Limits
    rulebook: Rulebook | None = None
    """Only for `ruleViolations`, whose values come from these rules and never from the agent."""


class MetricLimits(Model):
    """The limits that each metric is held to."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                " && ".join(f"!('{name}' in self.custom)" for name in (*Metric, RULE_VIOLATIONS)),
                "cannot take the name of one of the six metrics or ruleViolations: set its limits "
                "beside `custom`",
                ".custom",
            ),
            rule(
                " || ".join(f"!(self.{m}.advisory || self.{m}.disabled)" for m in Metric)
                + " || !self.custom.all(m, self.custom[m].advisory || self.custom[m].disabled)",
                "at least one metric must be neither advisory nor disabled, or nothing can pass",
            ),
        )
    )

    completion_rate: CompletionLimits = CompletionLimits()
    error_rate: ErrorLimits = ErrorLimits()
    escalation_rate: EscalationLimits = EscalationLimits()
    task_duration: DurationLimits = DurationLimits()
    token_usage: TokenLimits = TokenLimits()
    context_utilization: ContextLimits = ContextLimits()
    rule_violations: RuleLimits = RuleLimits()
    custom: Annotated[dict[MetricName, CustomMetric], Field(max_length=MAX_CUSTOM_METRICS)] = {}
    """Your own, by their names in a result record's `metrics`."""

    _rulebook: Rulebook | None = PrivateAttr(None)

    def with_rules(self, rulebook: Rulebook | None) -> "MetricLimits":
        """The spec alone does not say whether there are rules, so only this copy judges them."""
        if rulebook is None:
            return self
        limits = self.model_copy()
        limits._rulebook = rulebook
        return limits

    def rule_definition(self) -> Definition | None:
        if self._rulebook is None or self.rule_violations.disabled:
            return None
        return Definition(RULE_VIOLATIONS, "Rate", self.rule_violations, self._rulebook)

    def of(self, metric: Metric) -> Limits:
        limits: Limits = getattr(self, metric.name.lower())
        return limits

    def definition(self, metric: Metric) -> Definition:
        return Definition(metric, SHAPES[metric], self.of(metric))

    def custom_definitions(self) -> list[Definition]:
        """Those that are not disabled, by name, and then `ruleViolations` if there are rules."""
        own = sorted(self.custom.items())
        named = [Definition(name, its.type, its) for name, its in own if not its.disabled]
        return [*named, of_rules] if (of_rules := self.rule_definition()) else named

    def definitions(self) -> list[Definition]:
        """Every metric that is judged: the six, then the user's own."""
        six = [self.definition(metric) for metric in Metric if not self.of(metric).disabled]
        return six + self.custom_definitions()
