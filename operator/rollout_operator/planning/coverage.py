"""Checking what the tracks report against the routers' own counts."""

from datetime import timedelta

from rollout_api.candidate import Evidence
from rollout_api.state import Fault
from rollout_operator.planning.steps import Context

MIN_COVERAGE = 0.95

# Fewer missing results hold a promotion back, but more tasks will outweigh them: nobody is needed.
_MANY_TASKS = 20


def coverage(evidence: Evidence) -> tuple[float, float]:
    """Stable's and the canary's results, as a fraction of the tasks that routers gave them."""
    stable, canary = (got / routed if routed else 1.0 for got, routed in _counts(evidence))
    return stable, canary


def is_covered(evidence: Evidence) -> bool:
    return min(coverage(evidence)) >= MIN_COVERAGE


def note_coverage(context: Context, evidence: Evidence) -> Evidence:
    queues = context.world.queues
    assert queues
    is_short = any(
        routed - got - lane.work >= max(_MANY_TASKS, (1 - MIN_COVERAGE) * routed)
        for (got, routed), lane in zip(
            _counts(evidence), (queues.stable, queues.canary), strict=True
        )
    )
    is_uneven = min(coverage(evidence)) < MIN_COVERAGE * max(coverage(evidence))
    served = evidence.served_seconds
    return evidence.but(
        short_since_seconds=(evidence.short_since_seconds or served) if is_short else None,
        uneven_since_seconds=(evidence.uneven_since_seconds or served) if is_uneven else None,
    )


def shortfall(context: Context, evidence: Evidence) -> Fault | None:
    """Many results are missing, and are neither in hand nor on their way."""
    since = evidence.short_since_seconds
    patience = context.answer_time if coverage(evidence)[0] else context.report_lag
    return low_coverage(evidence) if since and _served_since(evidence, since) > patience else None


def is_catching_up(context: Context, evidence: Evidence) -> bool:
    """Pods are scraped at different moments. After a burst, the track that was scraped earlier
    shows only its quick tasks and failures, and cannot yet be compared with the other."""
    since = evidence.uneven_since_seconds
    if not since or not context.scrape_lag:
        return False
    return _served_since(evidence, since) <= context.answer_time


def _served_since(evidence: Evidence, seconds: float) -> timedelta:
    return timedelta(seconds=evidence.served_seconds - seconds)


def low_coverage(evidence: Evidence) -> Fault:
    stable, canary = coverage(evidence)
    malformed = evidence.malformed_records
    message = (
        f"Results cover {canary:.1%} of the tasks routed to the canary and {stable:.1%} of "
        f"stable's; promotion needs {MIN_COVERAGE:.0%} of both. Report every task, failed ones "
        "too, with a result record or in the Prometheus series that the spec names."
    ) + (f" {malformed} result records were malformed." if malformed else "")
    return Fault(reason="LowCoverage" if stable else "NoData", message=message)


def _counts(evidence: Evidence) -> tuple[tuple[int, int], tuple[int, int]]:
    counted, routed = evidence.counted, evidence.routed
    return (counted.stable, routed.stable), (counted.canary, routed.canary)
