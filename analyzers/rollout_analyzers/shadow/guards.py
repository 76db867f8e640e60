"""Which of the canary's guards the shadow and the control rule out between them."""

from dataclasses import replace
from itertools import accumulate
from operator import add

from rollout_analyzers import sequential
from rollout_analyzers.evalues import SHOWN, log_rarity
from rollout_analyzers.findings import Finding
from rollout_analyzers.shadow.betting import log_inside, log_past, reaches
from rollout_analyzers.shadow.custom import with_custom
from rollout_analyzers.shadow.strata import blocks_of, calm_blocks, design_effect, table_of
from rollout_analyzers.shadow.tally_keys import CONTROL_ERRORS, OWN_ERRORS, custom_name
from rollout_api.metrics import SHAPES, Metric, MetricLimits
from rollout_api.pair_tally import Counts, PairTally

# A control with this multiple of production's errors has trouble that would drown the candidate's.
_TROUBLED = 1.5
_NONE = (0, 0, 0, 0)


def examine_guards(tally: PairTally, limits: MetricLimits) -> list[Finding]:
    """The canary's findings on the two arms. One has `Passed` only if its guard is ruled out."""
    stage = with_custom(tally.arms, tally, limits)
    calm = calm_blocks(tally)
    return [
        replace(finding, state="Passed" if _is_ruled_out(tally, finding, calm) else "Open")
        if finding.state in ("Passed", "Open")
        else finding
        for finding in sequential.examine([stage], limits, sequential.WAIVER_AFTER)
    ]


def _is_ruled_out(tally: PairTally, finding: Finding, calm: list[int]) -> bool:
    metric = finding.comparison.metric
    name = metric if metric in SHAPES else custom_name(metric)
    if not finding.comparison.estimate.is_rate:
        safety = (finding.log_safety or 0) / design_effect(tally, name)
        return finding.state == "Passed" and safety >= SHOWN
    breaches = finding.comparison.estimate.breaches
    if breaches and (finding.state != "Passed" or breaches.has_unfair_pairs):
        return False
    if metric == Metric.ERROR_RATE:
        control = table_of(_cells(tally, CONTROL_ERRORS, calm))
        is_troubled = log_past(control, _TROUBLED, is_floor=False) >= sequential.HARM_SUSPECTED
        return _rate_is_ruled_out(tally, finding, OWN_ERRORS, [] if is_troubled else calm)
    return _rate_is_ruled_out(tally, finding, name, calm)


def _rate_is_ruled_out(tally: PairTally, finding: Finding, name: str, calm: list[int]) -> bool:
    comparison = finding.comparison
    limits, is_floor = comparison.limits, comparison.limits.is_floor
    tolerance, guard = limits.tolerance * comparison.scale, limits.guard * comparison.scale
    cells = _cells(tally, name, calm)
    whole = table_of(cells)
    if (is_floor and not reaches(whole, tolerance)) or not comparison.estimate.is_within(guard):
        return False
    if log_past(whole, tolerance, is_floor=is_floor) >= sequential.HARM_SUSPECTED:
        return False
    clustering = design_effect(tally, name, guard, calm)
    if log_rarity(comparison.estimate, limits) >= SHOWN * clustering:
        return True
    # Evidence may be looked at after any pair. Looking back, a quick replay loses none of those
    # looks to the schedule.
    so_far = accumulate(cells, lambda first, second: tuple(map(add, first, second)))
    return any(
        log_inside(table_of([counts]), guard, is_floor=is_floor) >= SHOWN * clustering
        for counts in so_far
    )


def _cells(tally: PairTally, name: str, blocks: list[int]) -> list[Counts]:
    row = blocks_of(tally, name)
    return [row.get(number, _NONE) for number in blocks]
