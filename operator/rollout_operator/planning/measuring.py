"""Turning looks into fair evidence.

Time is cut into periods, in each of which the canary is served one weight without a break. A look
counts only if all of it lies in a period, after that period's warm-up.
"""

from datetime import datetime, timedelta

from rollout_analyzers import staging
from rollout_api.candidate import Candidate, Counts, Evidence, Period
from rollout_api.evidence import Stage, pooled
from rollout_api.spec import Analysis
from rollout_api.state import Fault
from rollout_backends.results import HEARTBEAT_SECONDS, Tally
from rollout_operator.planning import silence, warming
from rollout_operator.planning.coverage import note_coverage
from rollout_operator.planning.outright import fails_outright
from rollout_operator.planning.rules import inspector_for
from rollout_operator.planning.steps import Context
from rollout_operator.planning.world import Look, World
from rollout_operator.revisions import digest

MAX_STAGES = 16
MAX_LOOK = timedelta(hours=1)

_MIN_STAGE_TASKS = 20
_ROUTER_PATIENCE = timedelta(seconds=5 * HEARTBEAT_SECONDS)
# After these the same window is read again. After any other gap, counting starts anew.
_OUTAGES = ("PrometheusUnreachable", "NatsUnreachable")


def source_of(analysis: Analysis) -> str:
    prometheus = analysis.prometheus
    return digest([analysis.method, prometheus.to_wire()]) if prometheus else "records"


def on_current_source(context: Context, candidate: Candidate) -> Candidate:
    """Evidence from two sources, or under two sets of rules, is never mixed: it starts again."""
    data, _, rules = candidate.evidence.source.partition("/")
    inspector = inspector_for(context.spec, context.world)
    # Rules that cannot be read are taken to be the same, so that an outage discards nothing.
    new_rules = (inspector.rulebook.fingerprint or rules) if inspector else ""
    new_data = source_of(context.spec.canary.analysis)
    source = f"{new_data}/{new_rules}" if new_rules else new_data
    if candidate.evidence.source == source:
        return candidate
    if data == new_data and not new_rules:
        return candidate.but(evidence=candidate.evidence.but(source=source))
    return candidate.but(
        evidence=Evidence(source=source),
        step=0,
        step_began_seconds=0.0,
        step_began_tasks=0,
        judged_at_seconds=None,
    )


def unbroken_period(world: World, evidence: Evidence, now: datetime) -> Period | None:
    """The period, if by the route that routers see it has been served until now."""
    period, queues = evidence.period, world.queues
    if not period or not queues or not queues.route:
        return None
    is_served = queues.route.weight_at(now) == period.weight
    is_readable = period.sequence <= queues.results_sequence and (
        now - world.evidence_delay - period.read_until <= MAX_LOOK
    )
    same_lanes = (
        queues.stable.deliveries >= period.deliveries_before.stable
        and queues.canary.deliveries >= period.deliveries_before.canary
    )
    return period if is_served and is_readable and same_lanes else None


def continue_at(context: Context, evidence: Evidence, weight: int) -> Evidence:
    queues = context.world.queues
    if not weight or not queues:
        return evidence.but(period=None)
    if evidence.period and evidence.period.weight == weight:
        return evidence
    period = Period(
        weight=weight,
        since=context.now,
        read_until=context.now,
        sequence=queues.results_sequence,
        inherited=queues.stable.work,
        deliveries_before=Counts(
            stable=queues.stable.deliveries - queues.stable.in_hand,
            canary=queues.canary.deliveries - queues.canary.in_hand,
        ),
    )
    return evidence.but(period=_watch(context, period))


def take_in_look(context: Context, evidence: Evidence) -> Evidence:
    period, look = unbroken_period(context.world, evidence, context.now), context.world.look
    if not period:
        return evidence.but(period=None)
    period = _watch(context, period)
    if isinstance(look, Fault):
        return evidence.but(gap=look, period=period if look.reason in _OUTAGES else None)
    return _read(context, evidence, period, look) if look else evidence.but(period=period)


def _watch(context: Context, period: Period) -> Period:
    return silence.note_stopping_pods(context, warming.note_idle_lanes(context, period))


def _read(context: Context, evidence: Evidence, period: Period, look: Look) -> Evidence:
    # Only a router's word shows that the share was served.
    unconfirmed = look.end - (period.router_seen_at or period.since)
    if not look.routed and unconfirmed > _ROUTER_PATIENCE:
        message = "No router is serving the canary's share. Start one: agentrollout router"
        return evidence.but(gap=Fault(reason="NoRouter", message=message), period=None)
    is_warm = warming.is_warm(context, evidence, period)
    period = _advance(context, silence.note_answers(context, period, look), look)
    period = silence.note_stopping_pods(context, period)  # A pod may still be stopping after it.
    if overcount := _overcount(context.world, period):
        return _without_this_period(evidence, period).but(gap=overcount)
    served = unconfirmed.total_seconds() if look.routed else 0
    evidence = evidence.but(
        gap=evidence.gap if _is_unsettled(evidence.gap, period, look) else None,
        served_seconds=round(evidence.served_seconds + served, 3),
        malformed_records=evidence.malformed_records + look.malformed,
    )
    take_in = _count if is_warm else _set_aside
    evidence = take_in(evidence, period, look.reported, look.routed or Tally())
    return note_coverage(context, _count_outright_failure(context, evidence))


def _advance(context: Context, period: Period, look: Look) -> Period:
    stable, canary = look.reported.stable, look.reported.canary
    is_own = period.read_until - period.since >= context.scrape_lag
    return period.but(
        read_until=look.end,
        sequence=look.sequence,
        router_seen_at=look.end if look.routed else period.router_seen_at,
        reported=period.reported.plus(stable.tasks, canary.tasks) if is_own else period.reported,
    )


def _overcount(world: World, period: Period) -> Fault | None:
    assert world.queues
    before, reported = period.deliveries_before, period.reported
    for track, results, deliveries in (
        ("stable", reported.stable, world.queues.stable.deliveries - before.stable),
        ("canary", reported.canary, world.queues.canary.deliveries - before.canary),
    ):
        if results > 1.1 * deliveries + _MIN_STAGE_TASKS:
            message = (
                f"The {track} track reported {results} tasks but was delivered {deliveries}, so "
                "those results are not used. Check that its pods are scraped once, and that the "
                "series count no other agent's tasks."
            )
            return Fault(reason="TooManyResults", message=message)
    return None


def _is_unsettled(gap: Fault | None, period: Period, look: Look) -> bool:
    """One more look does not show that these gaps are over."""
    if gap and gap.reason == "TooManyResults":
        return period.reported.stable + period.reported.canary < 10 * _MIN_STAGE_TASKS
    return bool(gap and gap.reason == "NoRouter" and not look.routed)


def _without_this_period(evidence: Evidence, period: Period) -> Evidence:
    if not period.counting:
        return evidence.but(period=None)
    stages = evidence.stages[:-1]
    routed = evidence.routed.plus(-period.routed.stable, -period.routed.canary)
    return evidence.but(period=None, stages=stages, routed=routed)


def _set_aside(evidence: Evidence, period: Period, reported: Stage, routed: Tally) -> Evidence:
    counts = period.routed.plus(routed.stable, routed.canary)
    return evidence.but(
        period=period.but(warm_up=pooled([period.warm_up, reported]), routed=counts)
    )


def _count_outright_failure(context: Context, evidence: Evidence) -> Evidence:
    """A new canary that fails outright is not left to do so until its warm-up ends."""
    period, analysis = evidence.period, context.spec.canary.analysis
    if not period or evidence.stages or not fails_outright(analysis, period.warm_up, period.routed):
        return evidence
    routed = Tally(stable=period.routed.stable, canary=period.routed.canary)
    return _count(evidence, period, period.warm_up, routed)


def _count(evidence: Evidence, period: Period, reported: Stage, routed: Tally) -> Evidence:
    spilling = routed.withheld > 0.1 * (routed.withheld + routed.canary)
    *earlier, last = evidence.stages or (Stage(),)
    # While tasks spill, the share wanders. But a stage too small to hold both tracks is useless.
    share_moved = (spilling or period.spilling) and last.canary.tasks >= _MIN_STAGE_TASKS
    if not period.counting or share_moved:
        earlier, last = list(evidence.stages), Stage()
        period = period.but(counting=True, warm_up=Stage(), spilling=False, routed=Counts())
    return evidence.but(
        stages=_bounded([*earlier, last + reported]),
        routed=evidence.routed.plus(routed.stable, routed.canary),
        period=period.but(
            spilling=period.spilling or spilling,
            routed=period.routed.plus(routed.stable, routed.canary),
        ),
    )


def _bounded(stages: list[Stage]) -> tuple[Stage, ...]:
    """Pooling is unfair only across different shares, so pool the neighbours most alike."""
    while len(stages) > MAX_STAGES:
        at = min(range(len(stages) - 2), key=lambda n: _cost_of_pooling(stages[n], stages[n + 1]))
        stages[at : at + 2] = [stages[at] + stages[at + 1]]
    return staging.compacted(stages)


def _cost_of_pooling(first: Stage, second: Stage) -> float:
    sizes = [stage.stable.tasks + stage.canary.tasks for stage in (first, second)]
    if not all(sizes):
        return 0
    return abs(first.canary.tasks / sizes[0] - second.canary.tasks / sizes[1]) * min(sizes)
