"""Adding pairs of answers to a tally."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rollout_analyzers.samples import SampleBuilder
from rollout_analyzers.shadow.answers import Answer, Digester
from rollout_analyzers.shadow.cells import Cells, index_of_larger, to_cells, to_table
from rollout_analyzers.shadow.custom_tally import CustomTally
from rollout_analyzers.shadow.disagreements import Disagreements
from rollout_analyzers.shadow.ratios import RatiosBuilder
from rollout_analyzers.shadow.strata import StrataBuilder
from rollout_analyzers.shadow.tally_keys import (
    CONTROL_ERRORS,
    CONTROL_TOOLS,
    OWN_ERRORS,
    TOOLS,
    VALIDITY,
)
from rollout_analyzers.violations.inspecting import Inspector
from rollout_api.evidence import Stage
from rollout_api.metrics import Definition, Metric
from rollout_api.pair_tally import Cost, PairTally, Table
from rollout_api.shadow import ShadowRules

# Plain strings, which are quicker keys than an enum's members.
_COMPLETION = Metric.COMPLETION_RATE.value
_ERRORS = Metric.ERROR_RATE.value
_ESCALATION = Metric.ESCALATION_RATE.value
_DURATION = Metric.TASK_DURATION.value
_TOKENS = Metric.TOKEN_USAGE.value


class Pairing:
    """Adds each task once: the caller sees to that. Resuming from a tally loses nothing."""

    def __init__(
        self,
        rules: ShadowRules,
        tally: PairTally | None = None,
        custom: Sequence[Definition] = (),
        inspector: Inspector | None = None,
    ) -> None:
        """A metric in `custom` that is new to the tally, or of another type, starts afresh.

        So does `ruleViolations` under other rules. It needs `inspector`.
        """
        start = tally or PairTally()
        self.answer = Digester(rules, custom, inspector).answer
        self._uses_control = rules.has_control
        self._controlled = start.controlled
        self._outcomes: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for outcome, row in start.outcomes.items():
            self._outcomes[outcome].update(row)
        measurements = (Metric.TASK_DURATION, Metric.TOKEN_USAGE, Metric.CONTEXT_UTILIZATION)
        self._reported = {
            str(name): to_cells(start.reported.get(name, Table()))
            for name in (*measurements, VALIDITY, TOOLS, CONTROL_TOOLS)
        }
        self._measured = tuple(self._reported[name] for name in (*measurements, VALIDITY))
        self._validity = to_cells(start.validity)
        self._lone_validity = to_cells(start.lone_validity)
        self._shadow_changes = to_cells(start.shadow_changes)
        self._control_changes = to_cells(start.control_changes)
        self._borrowed = start.borrowed
        self._alignment = to_cells(start.alignment)
        self._alignment_without_tools = to_cells(start.alignment_without_tools)
        self._likeness = to_cells(start.likeness)
        self._duration = _builders(start.duration)
        self._tokens = _builders(start.tokens)
        self._control_arm = SampleBuilder(start.arms.stable)
        self._shadow_arm = SampleBuilder(start.arms.canary)
        self._disagreements = Disagreements(start.kinds, start.kinds_overflowed)
        self._custom = CustomTally(start, custom, inspector)
        self._strata = StrataBuilder(start.strata, self._custom.dropped)

    def add(
        self,
        task_id: str,
        production: Answer | None,
        shadow: Answer,
        control: Answer | None,
        *,
        replayed: bool = False,
        position: int = 0,
    ) -> None:
        """A task with neither production's answer nor the control's is no pair, and is left out.

        `position` is the task's place in the order in which the tasks were worked, if known.
        """
        control = control if self._uses_control else None
        if control is not None:
            self._controlled += 1
            self._control_arm.add(control)
            self._shadow_arm.add(shadow)
            baseline = _filled_in(control, production)
            self._borrowed += baseline is not control
            self._add_harm(baseline, shadow, timed=control.duration_ms is not None or not replayed)
        elif production is not None:
            self._add_harm(production, shadow, timed=not replayed)
        if compared := control or production:
            indices = _indices(compared, shadow, production)
            if self._custom.is_in_use:
                self._custom.add(compared, shadow, indices)
            self._strata.add(indices, position, shadow.key or compared.key)
        if (before := production or control) and before.outcome != shadow.outcome:
            _add_change(self._shadow_changes, before, shadow)
        if production is not None:
            self._add_behaviour(task_id, production, shadow, control)

    def tally(self) -> PairTally:
        reported = self._reported | self._custom.reported
        return PairTally(
            outcomes={outcome: dict(row) for outcome, row in self._outcomes.items()},
            controlled=self._controlled,
            reported={name: to_table(cells) for name, cells in reported.items()},
            validity=to_table(self._validity),
            lone_validity=to_table(self._lone_validity),
            shadow_changes=to_table(self._shadow_changes),
            control_changes=to_table(self._control_changes),
            borrowed=self._borrowed,
            duration=_cost(self._duration),
            tokens=_cost(self._tokens),
            alignment=to_table(self._alignment),
            alignment_without_tools=to_table(self._alignment_without_tools),
            likeness=to_table(self._likeness),
            arms=Stage(stable=self._control_arm.build(), canary=self._shadow_arm.build()),
            custom=self._custom.sums(),
            rules=self._custom.rule_tally(),
            strata=self._strata.build(),
            kinds=self._disagreements.build(),
            kinds_overflowed=self._disagreements.overflowed,
        )

    def _add_harm(self, baseline: Answer, shadow: Answer, timed: bool) -> None:
        if not (baseline.answered and shadow.answered):
            self._outcomes[baseline.label][shadow.label] += 1
            return
        outcome = baseline.outcome
        self._outcomes[outcome][shadow.outcome] += 1
        group = 2 if outcome != shadow.outcome else 0 if outcome == "completed" else 1
        duration, tokens, context, validity = self._measured
        before, after = baseline.duration_ms, shadow.duration_ms
        duration[before is not None][after is not None] += 1
        if timed and before is not None and after is not None:
            self._duration[group].add(before / 1000, after / 1000)
        before, after = baseline.tokens, shadow.tokens
        if baseline.input_tokens is None or baseline.output_tokens is None:
            after = _same_part(baseline, shadow)
        elif shadow.input_tokens is None or shadow.output_tokens is None:
            after = None
        tokens[before is not None][after is not None] += 1
        if before is not None and after is not None:
            self._tokens[group].add(before, after)
        context[baseline.context_used is not None][shadow.context_used is not None] += 1
        validity[baseline.valid is not None][shadow.valid is not None] += 1
        if baseline.valid is not None and shadow.valid is not None:
            self._validity[baseline.valid][shadow.valid] += 1
        elif baseline.valid is not shadow.valid:
            silent = baseline if baseline.valid is None else shadow
            if silent.outcome == "completed":
                self._lone_validity[baseline.valid is not False][shadow.valid is not False] += 1

    def _add_behaviour(
        self, task_id: str, production: Answer, shadow: Answer, control: Answer | None
    ) -> None:
        aligned, but_for_tools = self._disagreements.compare(production, shadow, task_id)
        expected = expected_but_for_tools = True
        if control is not None:
            expected, expected_but_for_tools = self._disagreements.compare(
                production, control, None
            )
            self._likeness[_is_good(production)][_is_good(control)] += 1
            _add_change(self._control_changes, production, control)
            if production.outcome == control.outcome == "completed":
                has_tools = control.tools is not None
                self._reported[CONTROL_TOOLS][bool(production.tools)][has_tools] += 1
        self._alignment[expected][aligned] += 1
        self._alignment_without_tools[expected_but_for_tools][but_for_tools] += 1
        if production.answered and shadow.answered:
            self._reported[TOOLS][production.tools is not None][shadow.tools is not None] += 1


def _indices(baseline: Answer, shadow: Answer, production: Answer | None) -> dict[str, int]:
    """By metric, where the pair belongs in `Counts`."""
    before, after = baseline.outcome, shadow.outcome
    errors = 2 * (before == "errored") + (after == "errored")
    errs_in_production = production is not None and production.outcome == "errored"
    indices = {
        _COMPLETION: 2 * (before == "completed") + (after == "completed"),
        _ESCALATION: 2 * (before == "escalated") + (after == "escalated"),
        _ERRORS: errors,
        OWN_ERRORS: 0 if before == after and not errs_in_production else errors,
        _DURATION: index_of_larger(baseline.duration_ms, shadow.duration_ms),
        _TOKENS: index_of_larger(baseline.tokens, shadow.tokens),
    }
    if production is not None:
        indices[CONTROL_ERRORS] = 2 * errs_in_production + (before == "errored")
    return indices


def _filled_in(control: Answer, production: Answer | None) -> Answer:
    """With production's measurements for those that it lacks, so that no check is turned off."""
    if production is None or production.label != control.label:
        return control
    lacking = {
        name: value
        for name in ("valid", "duration_ms", "context_used")
        if getattr(control, name) is None and (value := getattr(production, name)) is not None
    }
    if (control.input_tokens is None and production.input_tokens is not None) or (
        control.output_tokens is None and production.output_tokens is not None
    ):
        lacking |= {n: getattr(production, n) for n in ("tokens", "input_tokens", "output_tokens")}
    return replace(control, **lacking) if lacking else control


def _same_part(baseline: Answer, shadow: Answer) -> int | None:
    """The shadow's tokens of the one kind that the baseline reports."""
    if baseline.input_tokens is not None:
        return shadow.input_tokens
    return shadow.tokens if baseline.output_tokens is None else shadow.output_tokens


def _add_change(cells: Cells, before: Answer, after: Answer) -> None:
    if before.outcome != after.outcome and "escalated" not in (before.outcome, after.outcome):
        cells[before.outcome == "completed"][after.outcome == "completed"] += 1


def _is_good(answer: Answer) -> bool:
    return answer.outcome == "completed" and answer.valid is not False


def _builders(cost: Cost) -> list[RatiosBuilder]:
    return [RatiosBuilder(ratios) for ratios in (cost.completed, cost.alike, cost.different)]


def _cost(builders: list[RatiosBuilder]) -> Cost:
    completed, alike, different = (builder.build() for builder in builders)
    return Cost(completed=completed, alike=alike, different=different)
