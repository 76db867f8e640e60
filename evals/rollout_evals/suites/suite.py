"""A suite that is ready to run."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rollout_analyzers.rules import RuleSet
from rollout_evals.suites.model import Criterion, SuiteFile

SCHEMA_RULE = "outputSchema"


@dataclass(frozen=True)
class Suite:
    name: str
    file: SuiteFile
    rules: RuleSet
    """The suite-wide ones, with the output schema."""
    scenario_rules: Mapping[str, RuleSet] = field(default_factory=dict)
    """By scenario, for those that have their own."""
    file_name: str = "suite.yaml"
    """Its calibration is named after it."""

    @cached_property
    def fingerprint(self) -> str:
        """Follows the suite's meaning and its schema's file, but not comments or line ends."""
        meaning = self.file.model_dump_json(exclude_defaults=True)
        return hashlib.sha256(meaning.encode()).hexdigest()[:16]

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return self.file.judge.criteria if self.file.judge else ()
