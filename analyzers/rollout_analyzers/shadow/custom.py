"""Is the shadow worse on a metric of the user's own?"""

import math

from rollout_analyzers.comparisons import Comparison, compare
from rollout_analyzers.estimates import mean
from rollout_analyzers.evalues import HARM_SHOWN, log_harm
from rollout_analyzers.shadow.betting import log_past
from rollout_analyzers.shadow.checks import (
    baseline_name,
    completions,
    not_comparable,
    nothing_yet,
    unreported,
    watched,
)
from rollout_analyzers.shadow.strata import blocks_of, design_effect, table_of
from rollout_analyzers.shadow.tally_keys import custom_name
from rollout_analyzers.wording import format_multiple, format_value
from rollout_api.evidence import Sample, Stage
from rollout_api.metrics import RULE_VIOLATIONS, Definition, Metric, MetricLimits
from rollout_api.pair_tally import CustomSums, PairTally
from rollout_api.shadow_verdict import ShadowCheck


def custom_checks(tally: PairTally, limits: MetricLimits) -> list[ShadowCheck]:
    definitions = [own for own in limits.custom_definitions() if not own.rulebook]
    if not definitions:
        return []
    # Completion says whether the candidate repairs a broken baseline, which changes the terms.
    stable, canary = (
        Sample(tasks=tally.pairs, sums={Metric.COMPLETION_RATE: sums})
        for sums in completions(tally)
    )
    stage = with_custom(Stage(stable=stable, canary=canary), tally, limits)
    # Together they take as much risk as one other check.
    shown = HARM_SHOWN + math.log(max(1, sum(not own.limits.advisory for own in definitions)))
    comparisons = (c for c in compare([stage], limits) if c.metric in limits.custom)
    return [_check(tally, comparison, shown) for comparison in comparisons]


def with_custom(stage: Stage, tally: PairTally, limits: MetricLimits) -> Stage:
    found = {own.name: sums for own in limits.custom_definitions() if (sums := _sums(tally, own))}

    rules = tally.rules if RULE_VIOLATIONS in found else None

    def joined(sample: Sample, side: str) -> Sample:
        sums = {name: getattr(its, side) for name, its in found.items()}
        counts = getattr(rules, side, None)
        return sample.model_copy(update={"sums": sample.sums | sums, "rules": counts})

    return Stage(stable=joined(stage.stable, "baseline"), canary=joined(stage.canary, "shadow"))


def _sums(tally: PairTally, own: Definition) -> CustomSums | None:
    """None for one that was added, or given another type, since the last pair."""
    if own.rulebook and own.rulebook.fingerprint != (tally.rules and tally.rules.fingerprint):
        return None
    sums = tally.custom.get(own.name)
    return sums if sums and sums.shape == own.shape else None


def _check(tally: PairTally, comparison: Comparison, shown: float) -> ShadowCheck:
    estimate, limits, name = comparison.estimate, comparison.limits, custom_name(comparison.metric)
    if not _sums(tally, estimate.definition):
        return nothing_yet(name)
    if absent := unreported(name, tally):
        return absent
    if not estimate.has_data:
        return nothing_yet(name)
    if comparison.unjudged_state:
        return not_comparable(name, tally)
    tolerance = limits.tolerance * comparison.scale
    if estimate.is_rate:
        table = table_of(blocks_of(tally, name).values())
        harm = log_past(table, tolerance, is_floor=limits.is_floor)
    else:
        harm = log_harm(estimate, limits, comparison.scale)
    harm /= design_effect(tally, name)
    after, before = (
        format_value(name, mean(sums) or 0, estimate.definition.shape)
        for sums in (estimate.canary, estimate.stable)
    )
    limit = format_multiple(round(tolerance, 4))
    return watched(
        name,
        f"{after} against {before} on {baseline_name(tally)} (limit {limit}x)",
        harm,
        shown if comparison.may_fail else math.inf,
        is_past=not comparison.is_within_tolerance,
    )
