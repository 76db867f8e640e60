"""Reading the evidence that has come since the last look, from Prometheus or result records."""

import dataclasses
from datetime import datetime, timedelta

from rollout_api.candidate import Period
from rollout_api.connections import ConfigurationError, PrometheusConnection
from rollout_api.evidence import pooled
from rollout_api.state import Fault
from rollout_backends import prometheus
from rollout_backends.alarm import Alarm
from rollout_backends.errors import BackendError
from rollout_backends.results import Results, Window
from rollout_operator.edge.passes import Pass, fault_of
from rollout_operator.planning.measuring import unbroken_period
from rollout_operator.planning.outright import fails_outright
from rollout_operator.planning.rules import gathered_limits, inspector_for
from rollout_operator.planning.world import Look, World


async def with_look(this: Pass, world: World, now: datetime) -> World:
    analysis, status, names = this.spec.canary.analysis, this.status, this.owner.names
    # `now` is cut to milliseconds, and must not seem earlier than the ring that it follows.
    has_rung = await _has_alarm_rung(this, now + timedelta(milliseconds=1))
    connection = None
    if analysis.prometheus:
        try:
            connection = this.connections.prometheus_for(
                analysis.prometheus.connection, names.namespace
            )
        except ConfigurationError as error:
            fault = Fault(reason="ConnectionNotFound", message=str(error))
            return dataclasses.replace(world, analysis_fault=fault)
    if not status.stable or not status.candidate or status.promotion:
        this.memory.results = None
        return world

    scope = prometheus.Scope(
        names.namespace,
        names.rollout,
        status.stable.revision,
        status.candidate.revision,
        analysis.metrics,
    )
    subjects = (
        names.results_subject("stable", scope.stable_revision),
        names.results_subject("canary", scope.canary_revision),
    )
    if analysis.prometheus and connection:
        queries = prometheus.queries(connection, analysis.prometheus, scope)
        queries += subjects if inspector_for(this.spec, world) else ()
        world = dataclasses.replace(world, evidence_delay=connection.delay, queries=queries)
    else:
        world = dataclasses.replace(world, queries=subjects)

    period = unbroken_period(world, status.candidate.evidence, now)
    end = now - world.evidence_delay
    if not period or end <= period.read_until:
        return world
    # A little early is on time: otherwise a pass that is timed for it could just miss it.
    is_due = end - period.read_until >= 0.9 * min(analysis.interval, timedelta(minutes=10))
    if not is_due and not has_rung:
        return world
    try:
        look = await _look(this, world, connection, scope, period, end)
    except BackendError as error:
        return dataclasses.replace(world, look=fault_of(error)) if is_due else world
    # Otherwise an early look is dropped, so that failures do not choose where evidence is cut.
    if is_due or _shows_outright_failure(this, period, look):
        return dataclasses.replace(world, look=look)
    return world


async def _has_alarm_rung(this: Pass, now: datetime) -> bool:
    """Keeps an alarm for as long as a canary may be condemned on its records."""
    analysis, candidate, memory = this.spec.canary.analysis, this.status.candidate, this.memory
    may_condemn = analysis.method == "Sequential" and not analysis.prometheus
    is_tried = candidate and candidate.launched and not this.status.promotion
    broker = this.broker if may_condemn and is_tried else None
    if memory.alarm and memory.alarm[0] != (broker, candidate and candidate.attempt):
        await memory.alarm[1].close()
        memory.alarm = None
    if not broker or not candidate:
        return False
    if not memory.alarm:
        subject = this.owner.names.results_subject("canary", candidate.revision)
        alarm = Alarm(broker.jetstream.client, subject, this.wake)
        memory.alarm = ((broker, candidate.attempt), alarm)
    await memory.alarm[1].listen()
    return memory.alarm[1].answer(now)


def _shows_outright_failure(this: Pass, period: Period, look: Look) -> bool:
    assert this.status.candidate
    evidence = this.status.candidate.evidence
    if not look.routed:
        return False
    seen, routed = evidence.stages, evidence.routed
    if not seen:
        seen, routed = (period.warm_up,), period.routed
    routed = routed.plus(look.routed.stable, look.routed.canary)
    return fails_outright(this.spec.canary.analysis, pooled([*seen, look.reported]), routed)


async def _look(
    this: Pass,
    world: World,
    connection: PrometheusConnection | None,
    scope: prometheus.Scope,
    period: Period,
    end: datetime,
) -> Look:
    assert this.broker
    assert this.status.candidate
    if not this.memory.results or this.memory.results[0] != (this.broker, period.since):
        this.memory.results = (
            (this.broker, period.since),
            Results(this.broker.jetstream, this.owner.names),
        )
    window = Window(
        this.status.candidate.attempt,
        scope.stable_revision,
        scope.canary_revision,
        period.sequence,
        end,
        gathered_limits(this.spec, world).custom_definitions(),
        inspector_for(this.spec, world),
    )
    reading = await this.memory.results[1].read(window, with_records=connection is None)
    end = max(period.read_until, to_milliseconds(reading.end))
    reported, analysis = reading.reported, this.spec.canary.analysis
    if connection and analysis.prometheus:
        reported += await prometheus.read_increase(
            connection,
            analysis.prometheus,
            scope,
            period.read_until,
            end,
            needs_counts=analysis.method == "Sequential",
        )
    return Look(end, reading.sequence, reported, reading.routed, reading.malformed)


def to_milliseconds(moment: datetime) -> datetime:
    """Prometheus keeps no finer time, and windows must adjoin exactly."""
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)
