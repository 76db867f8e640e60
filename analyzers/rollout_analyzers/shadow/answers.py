"""What is kept of one result until its pair is complete."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from agentrollout.contract import ResultRecord
from rollout_analyzers.rules.output_schema import OutputSchema
from rollout_analyzers.samples import own_value
from rollout_analyzers.violations.inspecting import UNINSPECTED, Inspection, Inspector
from rollout_api.metrics import Definition
from rollout_api.shadow import ShadowRules

Tools = tuple[str, ...]

OUTCOMES = ("completed", "failed", "errored", "escalated", "unanswered")
# Raise it when a tally's meaning changes, so that a running shadow starts its tally again.
_TALLY_FORMAT = 2


# Not frozen, which would make the millions that a comparison builds several times dearer.
@dataclass(slots=True)
class Answer:
    outcome: str
    answered: bool = True
    tools: Tools | None = None
    """The calls that must agree, in the form in which they must."""
    valid: bool | None = None
    over_budget: bool | None = None
    duration_ms: float | None = None
    tokens: int | None = None
    context_used: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    metrics: dict[str, bool | float | None] | None = None
    key: str | None = None
    inspection: Inspection = UNINSPECTED

    @property
    def label(self) -> str:
        return self.outcome if self.answered else "unanswered"


UNANSWERED = Answer("errored", answered=False)


class Digester:
    def __init__(
        self, rules: ShadowRules, custom: Sequence[Definition], inspector: Inspector | None = None
    ) -> None:
        self._custom = [own for own in custom if not own.rulebook]
        self._inspector = inspector
        self._align_by = rules.align_by
        self._budget = rules.task_token_budget
        self._read_only = frozenset(rules.read_only_tools)
        schema = rules.output_schema
        self._satisfies = None if schema is None else OutputSchema(schema).accepts

    def answer(self, record: ResultRecord) -> Answer:
        if self._satisfies is None:
            valid = record.output_valid
        elif record.output is None:
            valid = False if record.outcome == "completed" else None
        else:
            valid = self._satisfies(record.output)
        tokens = record.tokens
        return Answer(
            record.outcome,
            True,
            record.tools if self._align_by == "Strict" else self._calls(record),
            valid,
            None if tokens is None or self._budget is None else tokens > self._budget,
            record.duration_ms,
            tokens,
            record.context_used,
            record.input_tokens,
            record.output_tokens,
            self._own_metrics(record) if record.metrics else None,
            record.key,
            self._inspector.inspect(record) if self._inspector else UNINSPECTED,
        )

    def _own_metrics(self, record: ResultRecord) -> dict[str, bool | float | None]:
        return {
            own.name: value for own in self._custom if (value := own_value(record, own)) is not None
        }

    def _calls(self, record: ResultRecord) -> Tools | None:
        if self._align_by == "WritingTools" and record.writing_tools is not None:
            return record.writing_tools
        if self._align_by == "Outcome" or record.tools is None:
            return None
        if self._align_by == "Unordered":
            return tuple(sorted(record.tools))
        return tuple(tool for tool in record.tools if tool not in self._read_only)


def fingerprint(rules: ShadowRules) -> str:
    """Changes only when a tally that was made under the old rules can no longer be used."""
    read_only = sorted(set(rules.read_only_tools)) if rules.align_by == "WritingTools" else []
    alignment = [rules.align_by, read_only, rules.task_token_budget, rules.output_schema]
    text = json.dumps([_TALLY_FORMAT, rules.method, *alignment], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
