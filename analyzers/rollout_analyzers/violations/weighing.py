"""Evidence on each rule by itself, so that one that is often broken cannot hide another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from rollout_analyzers.estimates import Estimate, Pair
from rollout_analyzers.evalues import log_harm, log_rarity, log_weighted_mean
from rollout_analyzers.violations.breaches import Breaches
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import RULE_VIOLATIONS


def with_each_rule(whole: float, breaches: Breaches, harm_of: Callable[[str], float]) -> float:
    """Half the bet is on the tasks that break any rule, and the rules share the rest."""
    share = 0.5 / max(1, len(breaches.names))
    each = [(share, harm_of(rule)) for rule in breaches.canary.broken]
    return log_weighted_mean([(0.5, whole), *each]) if each else whole


def log_harm_of_rule(estimate: Estimate, stages: Sequence[Stage], rule: str) -> float:
    def sums(sample: Sample) -> Sums:
        whole = sample.of(RULE_VIOLATIONS)
        broken = sample.rules.broken.get(rule, 0) if sample.rules else 0
        # The whole may have lost the time of an outage.
        return Sums(count=whole.count, total=min(broken, whole.total))

    pairs = (Pair(sums(stage.canary), sums(stage.stable)) for stage in stages)
    own = replace(estimate, pairs=tuple(p for p in pairs if p.canary.count and p.stable.count))
    return log_harm(own, estimate.definition.limits)


def log_still_spotless(estimate: Estimate, breaches: Breaches) -> float:
    """The evidence that the rules which stable keeps are kept by the canary too."""
    if breaches.is_unexcused:
        return -math.inf
    if not breaches.has_spotless:
        return math.inf
    clean = replace(estimate, canary=Sums(count=estimate.canary.count))
    return log_rarity(clean, estimate.definition.limits)
