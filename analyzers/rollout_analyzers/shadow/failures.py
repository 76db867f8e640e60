"""Does the shadow fail more: complete fewer tasks, error on more, or break its output?"""

import math

from rollout_analyzers.evalues import HARM_SHOWN, SHOWN
from rollout_analyzers.shadow.betting import log_above, log_below, log_wealth, reaches, scored
from rollout_analyzers.shadow.checks import (
    COMPLETED,
    ERRORS,
    FAILURES,
    baseline_name,
    check,
    doubt_about,
    moves,
    nothing_yet,
    outcome_table,
    rates,
    unreported,
    watched,
    weighed,
)
from rollout_analyzers.shadow.strata import design_effect
from rollout_analyzers.shadow.tally_keys import VALIDITY
from rollout_analyzers.wording import format_count, format_multiple
from rollout_api.metrics import Limits, Metric
from rollout_api.pair_tally import PairTally, Table
from rollout_api.shadow_verdict import ShadowCheck

# Mostly all in, so that seven breaks and no repair are enough: chance does that once in 128 times.
_VALIDITY_BETS = ((0.8, 1.0), (0.08, 0.6), (0.07, 0.3), (0.05, 0.1))
# An excess of breaks over repairs that chance explains, in standard deviations.
_CHANCE = 1.5
# Or as a share of the repairs, so that a long run with flaky output does not stay open for good.
_SLIGHT = 0.2


def success(tally: PairTally, limits: Limits) -> ShadowCheck:
    table = outcome_table(tally, COMPLETED)
    within = reaches(table, limits.tolerance)
    clustering = design_effect(tally, Metric.COMPLETION_RATE)
    return weighed(
        "success",
        _against_limit(table, tally, limits),
        failed=log_below(table, limits.tolerance) >= HARM_SHOWN * clustering,
        passed=within and log_above(table, limits.guard) >= SHOWN * clustering,
        doubt=doubt_about(limits, within),
    )


def errors(tally: PairTally, limits: Limits) -> ShadowCheck:
    table = outcome_table(tally, ERRORS)
    harm = log_above(table, limits.tolerance) / design_effect(tally, Metric.ERROR_RATE)
    is_past = table.after > limits.tolerance * table.before
    text = _against_limit(table, tally, limits)
    return watched("errors", text, harm, HARM_SHOWN, is_past=is_past)


def new_failures(tally: PairTally, most: int) -> ShadowCheck:
    completed = outcome_table(tally, COMPLETED)
    if not completed.before and not completed.after:
        return check("newFailures", "Open", "cannot be judged: neither side completed a task")
    count = moves(tally, COMPLETED, FAILURES)
    text = f"{count:,} of {format_count(tally.pairs, 'task')} (limit {most:,})"
    return check("newFailures", "Failed" if count > most else "Passed", text)


def validity(tally: PairTally, *, allow_chance: bool, has_schema: bool) -> ShadowCheck:
    compared, lone = _compared_validity(tally, allow_chance), tally.lone_validity
    baseline = baseline_name(tally)
    if compared.state == "Failed":
        return compared
    if has_schema and tally.reported.get(VALIDITY, Table()).both and not tally.validity.before:
        text = f"cannot be judged: outputSchema matches none of {baseline}'s outputs"
        return check(VALIDITY, "MissingOnCanary", text)
    if lone.lost and not _is_chance(lone):
        text = f"is false on {format_count(lone.lost, 'task')} where {baseline} does not report it"
        return check(VALIDITY, "MissingOnCanary", text)
    if lone.lost and not tally.validity.pairs:  # an agent that reports validity only when it fails
        text = (
            f"is false on {format_count(lone.lost, 'task')} against {lone.gained:,} on {baseline}"
        )
        return check(VALIDITY, "Passed", text)
    return compared


def _is_chance(table: Table) -> bool:
    broke, repaired = table.lost, table.gained
    explained = max(_CHANCE * math.sqrt(broke + repaired), _SLIGHT * repaired)
    return repaired > 0 and broke - repaired <= explained


def _compared_validity(tally: PairTally, allow_chance: bool) -> ShadowCheck:
    if absent := unreported(VALIDITY, tally):
        return absent
    table, baseline = tally.validity, baseline_name(tally)
    if not table.before and not table.after:
        if not table.pairs:
            return nothing_yet(VALIDITY)
        return check(VALIDITY, "NotReported", "is skipped: neither side has a valid output")
    broke, repaired = table.lost, table.gained
    text = f"broke on {broke:,} of {format_count(table.before, 'task')} valid on {baseline}"
    if not allow_chance or not broke:
        return check(VALIDITY, "Failed" if broke else "Passed", text)
    evidence = log_wealth(scored(table, lambda before, after: before - after), _VALIDITY_BETS)
    return weighed(
        VALIDITY,
        f"{text}, and the reverse on {repaired:,}",
        failed=evidence >= HARM_SHOWN,
        passed=_is_chance(table),
        doubt="unexplained but not yet shown to be more than chance",
    )


def _against_limit(table: Table, tally: PairTally, limits: Limits) -> str:
    return f"{rates(table, baseline_name(tally))} (limit {format_multiple(limits.tolerance)}x)"
