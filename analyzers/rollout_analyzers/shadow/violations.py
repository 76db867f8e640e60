"""Does the shadow break the suite's rules more often than its baseline?"""

from rollout_analyzers.evalues import HARM_SHOWN
from rollout_analyzers.shadow.betting import log_above
from rollout_analyzers.shadow.checks import (
    baseline_name,
    check,
    nothing_yet,
    rates,
    watched,
    weighed,
)
from rollout_analyzers.shadow.strata import blocks_of, design_effect, table_of
from rollout_analyzers.violations.breaches import Breaches
from rollout_analyzers.violations.weighing import with_each_rule
from rollout_analyzers.wording import format_multiple
from rollout_api.evidence import Sums
from rollout_api.metrics import RULE_VIOLATIONS, MetricLimits
from rollout_api.pair_tally import PairTally, Table
from rollout_api.shadow import ShadowRules
from rollout_api.shadow_verdict import ShadowCheck

# `minPairs` counts those under the earlier rules too. This many show a fault on 1% of tasks.
_PAIRS_AFTER_AN_EDIT = 300


def rule_checks(tally: PairTally, limits: MetricLimits, rules: ShadowRules) -> list[ShadowCheck]:
    if not (definition := limits.rule_definition()) or not definition.rulebook:
        return []
    counts = tally.rules
    if not counts or counts.fingerprint != definition.rulebook.fingerprint:
        return [nothing_yet(RULE_VIOLATIONS)]
    names, pairs = definition.rulebook.names, counts.shadow.records
    breaches = Breaches(names, counts.baseline, counts.shadow, pairs)
    found = _compared(tally, breaches, definition.limits.tolerance, rules.method == "Sequential")
    if found.state != "Failed" and breaches.blind_spot:
        return [check(RULE_VIOLATIONS, "MissingOnCanary", f"is unknown: {breaches.blind_spot}")]
    if found.state == "Passed" and pairs < min(tally.pairs, _PAIRS_AFTER_AN_EDIT):
        return [check(RULE_VIOLATIONS, "Open", f"has only {pairs:,} pairs under these rules")]
    return [found]


def _compared(
    tally: PairTally, breaches: Breaches, tolerance: float, allow_chance: bool
) -> ShadowCheck:
    table, baseline = table_of(blocks_of(tally, RULE_VIOLATIONS).values()), baseline_name(tally)
    if not table.pairs and not breaches.canary.completed:
        return nothing_yet(RULE_VIOLATIONS)
    if not table.pairs:
        text = f"is left to the canary, because {baseline}'s results do not decide the rules"
        return check(RULE_VIOLATIONS, "NotReported", text)
    both = Sums(count=table.pairs)
    text = f"{rates(table, baseline)} (limit {format_multiple(tolerance)}x)"
    text += breaches.describe(both, both)
    is_past = table.after > tolerance * table.before
    if not allow_chance:
        return check(RULE_VIOLATIONS, "Failed" if is_past or breaches.has_new else "Passed", text)

    def harm_of(rule: str) -> float:
        # As if never on the same task, which can only understate the evidence.
        before, after = breaches.stable.broken.get(rule, 0), breaches.canary.broken[rule]
        return log_above(Table(lost=before, gained=after), tolerance)

    harm = with_each_rule(log_above(table, tolerance), breaches, harm_of)
    harm /= design_effect(tally, RULE_VIOLATIONS)
    if breaches.has_new:
        doubt = "not yet shown to be more than chance"
        return weighed(RULE_VIOLATIONS, text, failed=harm >= HARM_SHOWN, passed=False, doubt=doubt)
    return watched(RULE_VIOLATIONS, text, harm, HARM_SHOWN, is_past=is_past)
