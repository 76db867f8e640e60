"""The part of a tally that the user defines: their own metrics, and a suite's rules."""

from collections.abc import Sequence

from rollout_analyzers.samples import SumsBuilder
from rollout_analyzers.shadow.answers import Answer
from rollout_analyzers.shadow.cells import Cells, index_of_larger, to_cells
from rollout_analyzers.shadow.tally_keys import custom_name
from rollout_analyzers.violations.inspecting import Inspector, RuleCountsBuilder
from rollout_api.metrics import RULE_VIOLATIONS, Definition
from rollout_api.pair_tally import CustomSums, PairTally, RuleTally, Table


class CustomTally:
    def __init__(
        self, start: PairTally, custom: Sequence[Definition], inspector: Inspector | None
    ) -> None:
        counts = _rule_tally(start, inspector)
        self._rules = counts and _RuleTallyBuilder(counts)
        self._sums: list[tuple[Definition, SumsBuilder, SumsBuilder]] = []
        self.is_in_use = bool(custom or inspector)
        self.reported: dict[str, Cells] = {}
        self.dropped = set(map(custom_name, start.custom))
        """Those of `start` that are gone, or start afresh."""
        for own in custom:
            name, sums = custom_name(own.name), start.custom.get(own.name)
            if sums and sums.shape == own.shape and (not own.rulebook or counts is start.rules):
                self.dropped.remove(name)
                self.reported[name] = to_cells(start.reported[name])
            else:
                sums, self.reported[name] = CustomSums(shape=own.shape), to_cells(Table())
            self._sums.append((own, SumsBuilder(sums.baseline), SumsBuilder(sums.shadow)))

    def add(self, baseline: Answer, shadow: Answer, indices: dict[str, int]) -> None:
        """Each metric that both sides report is also put into `indices`, for the strata."""
        if baseline.answered and shadow.answered:
            self._add_values(baseline, shadow, indices)
        if self._rules:
            self._rules.add(baseline, shadow, is_compared=RULE_VIOLATIONS in indices)

    def sums(self) -> dict[str, CustomSums]:
        return {
            own.name: CustomSums(shape=own.shape, baseline=before.build(), shadow=after.build())
            for own, before, after in self._sums
        }

    def rule_tally(self) -> RuleTally | None:
        return self._rules.build() if self._rules else None

    def _add_values(self, baseline: Answer, shadow: Answer, indices: dict[str, int]) -> None:
        for own, baseline_sums, shadow_sums in self._sums:
            name = custom_name(own.name)
            before, after = (_value(side, own) for side in (baseline, shadow))
            self.reported[name][before is not None][after is not None] += 1
            if before is not None and after is not None:
                baseline_sums.add(before)
                shadow_sums.add(after)
                is_rate = own.shape == "Rate"
                indices[name] = (
                    int(2 * before + after) if is_rate else index_of_larger(before, after)
                )


class _RuleTallyBuilder:
    def __init__(self, start: RuleTally) -> None:
        self._fingerprint = start.fingerprint
        self._baseline, self._shadow = map(RuleCountsBuilder, (start.baseline, start.shadow))

    def add(self, baseline: Answer, shadow: Answer, *, is_compared: bool) -> None:
        self._baseline.add(baseline.inspection, is_compared=is_compared)
        self._shadow.add(shadow.inspection, is_compared=is_compared)

    def build(self) -> RuleTally:
        baseline, shadow = self._baseline.build(), self._shadow.build()
        return RuleTally(fingerprint=self._fingerprint, baseline=baseline, shadow=shadow)


def _rule_tally(start: PairTally, inspector: Inspector | None) -> RuleTally | None:
    """What was counted stays while the rules are the same, or cannot be read."""
    if not inspector:
        return None
    fingerprint = inspector.rulebook.fingerprint
    if start.rules and fingerprint in ("", start.rules.fingerprint):
        return start.rules
    return RuleTally(fingerprint=fingerprint)


def _value(answer: Answer, own: Definition) -> float | None:
    return answer.inspection.violates if own.rulebook else (answer.metrics or {}).get(own.name)
