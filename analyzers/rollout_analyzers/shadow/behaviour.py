"""Does the shadow behave as production does, and does the control?"""

from rollout_analyzers.evalues import SHOWN
from rollout_analyzers.shadow.betting import log_above, log_below, reaches
from rollout_analyzers.shadow.checks import check, rates, share, weighed
from rollout_analyzers.shadow.tally_keys import CONTROL_TOOLS, TOOLS
from rollout_analyzers.wording import format_multiple
from rollout_api.pair_tally import PairTally, Table
from rollout_api.shadow import ShadowRules
from rollout_api.shadow_verdict import ShadowCheck

ALIGNMENT = "alignment"
LIKENESS = "isolation"

# Alignment must reach its limit, and be shown no further below it than this. To show the limit
# itself would take an agent that aligns with itself on 16% of tasks about 9,000 pairs.
_MARGIN = 0.05
# A control that succeeds less often than this multiple of production does far worse.
_LIKE = 0.8
# A multiple of next to no alignment is a limit that any behaviour would meet.
_LEAST_ALIGNED = 0.1
_LEAST_WITH_TOOLS = 0.5


def compares_tools(tally: PairTally) -> bool:
    return bool(tally.reported.get(TOOLS, Table()).before)


def alignment_table(tally: PairTally) -> Table:
    return tally.alignment if compares_tools(tally) else tally.alignment_without_tools


def alignment(tally: PairTally, rules: ShadowRules) -> ShadowCheck:
    table, least = alignment_table(tally), rules.alignment
    if not table.pairs:
        return check(ALIGNMENT, "Open", "has no result from production to compare with yet")
    if compares_tools(tally) and not tally.reported[TOOLS].after:
        return check(ALIGNMENT, "MissingOnCanary", "needs tool calls, which the candidate omits")
    text = f"{share(table.after, table.pairs)} (limit {100 * least:g}%)"
    if tally.likeness.pairs:
        text = f"{rates(table, 'the control')} (limit {format_multiple(least)}x)"
    within = reaches(table, least)
    if rules.method == "Threshold":
        return check(ALIGNMENT, "Passed" if within else "Failed", text)
    return weighed(
        ALIGNMENT,
        text,
        failed=log_below(table, least) >= SHOWN,
        passed=within and log_above(table, least, less=_MARGIN) >= SHOWN,
        doubt="a change not yet ruled out" if within else "not yet shown to be below the limit",
    )


def likeness(tally: PairTally) -> ShadowCheck:
    """The worst of the ways in which the control may be no measure of production."""
    table, aligned = tally.likeness, alignment_table(tally)
    tools = tally.reported.get(CONTROL_TOOLS, Table())
    checks = (
        _at_least(
            table,
            _LIKE,
            f"lets the control succeed on {rates(table, 'production')} (limit {_LIKE:.2f}x)",
        ),
        _at_least(
            tools,
            _LEAST_WITH_TOOLS,
            f"has a control that reports tool calls on {rates(tools, 'production')}",
        ),
        _at_least(
            Table(both=aligned.before, lost=aligned.pairs - aligned.before),
            _LEAST_ALIGNED,
            f"lets the control align with production on {share(aligned.before, aligned.pairs)} "
            f"(limit {_LEAST_ALIGNED:.0%}; an agent that varies this much needs a looser alignBy)",
        ),
    )
    return min(checks, key=lambda found: ("Failed", "Open", "Passed").index(found.state))


def _at_least(table: Table, multiple: float, text: str) -> ShadowCheck:
    return weighed(
        LIKENESS,
        text,
        failed=log_below(table, multiple) >= SHOWN,
        passed=reaches(table, multiple),
        doubt="not yet shown to be below the limit",
    )
