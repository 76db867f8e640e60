"""What every check of a shadow shares: its states, its words, and the tally's outcomes."""

from collections.abc import Container

from rollout_analyzers.omissions import is_omitted
from rollout_analyzers.sequential import HARM_SUSPECTED
from rollout_analyzers.wording import format_count, format_multiple, format_value
from rollout_api.evidence import Sums
from rollout_api.metrics import Limits, Metric
from rollout_api.pair_tally import PairTally, Table
from rollout_api.shadow_verdict import ShadowCheck
from rollout_api.verdict import CheckState

UNPROVEN = "not yet shown to be past the limit"

COMPLETED = ("completed",)
ERRORS = ("errored", "unanswered")
FAILURES = ("failed", *ERRORS)


def check(name: str, state: CheckState, text: str) -> ShadowCheck:
    return ShadowCheck(name=name, state=state, summary=f"{name} {text}")


def nothing_yet(name: str) -> ShadowCheck:
    return check(name, "Open", "has nothing to compare yet")


def not_comparable(name: str, tally: PairTally) -> ShadowCheck:
    text = f"is not comparable, because {baseline_name(tally)} completes next to nothing"
    return check(name, "NotReported", text)


def weighed(name: str, text: str, *, failed: bool, passed: bool, doubt: str) -> ShadowCheck:
    if failed or passed:
        return check(name, "Failed" if failed else "Passed", text)
    return check(name, "Open", f"{text}, {doubt}")


def watched(name: str, text: str, harm: float, shown: float, *, is_past: bool) -> ShadowCheck:
    """Only looks for harm. Ruling it out may take far more tasks, and can be left to the canary."""
    if harm < HARM_SUSPECTED:
        return check(name, "Passed", f"{text}, which chance explains" if is_past else text)
    return weighed(name, text, failed=harm >= shown, passed=False, doubt=UNPROVEN)


def doubt_about(limits: Limits, within: bool) -> str:
    return f"{format_multiple(limits.guard)}x not yet ruled out" if within else UNPROVEN


def unreported(name: str, tally: PairTally) -> ShadowCheck | None:
    """The check of a measurement that one side never reports."""
    reported = tally.reported.get(name, Table())
    if not reported.pairs:
        return nothing_yet(name)
    if not reported.before:
        by = f" by {baseline_name(tally)}" if reported.after else ""
        return check(name, "NotReported", f"is not reported{by}")
    if not reported.after:
        return omitted(name, tally)
    return None


def omitted(name: str, tally: PairTally) -> ShadowCheck | None:
    """The check of a measurement that the candidate leaves out, always or too often."""
    reported = tally.reported.get(name, Table())
    text = f"is reported by {baseline_name(tally)} but not by the candidate"
    if name == Metric.TOKEN_USAGE:
        text = f"lacks input_tokens or output_tokens that {baseline_name(tally)} reports"
    if reported.before and not reported.after:
        return check(name, "MissingOnCanary", text)
    # A task that no longer completes may have nothing to report. Other checks count those.
    excused = moves(tally, COMPLETED, ("failed", "errored", "escalated"))
    shortfall = reported.lost - max(reported.gained, excused)
    if not is_omitted(shortfall, reported.before, reported.lost + reported.gained):
        return None
    tasks = f"{reported.lost:,} of {format_count(reported.before, 'task')}"
    return check(name, "MissingOnCanary", f"{text}, on {tasks}")


def baseline_name(tally: PairTally) -> str:
    return "the control" if tally.controlled and not tally.borrowed else "the baseline"


def share(count: float, total: float) -> str:
    return format_value(Metric.COMPLETION_RATE, count / total if total else 0)


def rates(table: Table, baseline: str) -> str:
    after, before = share(table.after, table.pairs), share(table.before, table.pairs)
    return f"{after} against {before} on {baseline}"


def moves(tally: PairTally, source: Container[str], target: Container[str]) -> int:
    """Pairs with one of these outcomes on the baseline, and one of those on the shadow."""
    rows = (row for outcome, row in tally.outcomes.items() if outcome in source)
    return sum(count for row in rows for outcome, count in row.items() if outcome in target)


def completions(tally: PairTally) -> tuple[Sums, Sums]:
    """The baseline's, and the shadow's."""
    table = outcome_table(tally, COMPLETED)
    return Sums(count=table.pairs, total=table.before), Sums(count=table.pairs, total=table.after)


def outcome_table(tally: PairTally, outcomes: Container[str]) -> Table:
    others = {o for row in tally.outcomes.values() for o in row} | set(tally.outcomes)
    others = {outcome for outcome in others if outcome not in outcomes}
    return Table(
        both=moves(tally, outcomes, outcomes),
        lost=moves(tally, outcomes, others),
        gained=moves(tally, others, outcomes),
        neither=moves(tally, others, others),
    )
