"""Reading what stable has reported since the production validators last looked."""

import dataclasses
from datetime import datetime, timedelta

from rollout_api.connections import ConfigurationError
from rollout_api.series import PrometheusSource
from rollout_api.state import Fault
from rollout_api.status import Validation
from rollout_backends import prometheus
from rollout_backends.errors import BackendError
from rollout_backends.results import Results, Window
from rollout_operator.edge.passes import Pass, fault_of
from rollout_operator.planning.validating import due_validation
from rollout_operator.planning.world import Look, World

# Only the newest are read, so that a look costs the same however busy or long ago the last was.
_MOST_MESSAGES = 5000
_MOST_CATCHING_UP = timedelta(minutes=10)
# Messages from before the look, in which a task's first record is sought.
_RECALL = 200


async def with_production(this: Pass, world: World, now: datetime) -> World:
    validation = due_validation(this.spec, this.status, world, now)
    if not validation or not world.queues:
        return world
    look: Look | Fault
    try:
        if source := this.spec.canary.analysis.prometheus:
            look = await _from_prometheus(this, validation, source, now)
        else:
            look = await _from_records(this, validation, world.queues.results_sequence, now)
    except ConfigurationError as error:
        look = Fault(reason="ConnectionNotFound", message=str(error))
    except BackendError as error:
        look = fault_of(error)
    return dataclasses.replace(world, production=look)


async def _from_records(this: Pass, validation: Validation, last: int, now: datetime) -> Look:
    assert this.broker
    # A stream that was made anew starts again from zero.
    after = max(validation.sequence if validation.sequence <= last else 0, last - _MOST_MESSAGES)
    custom = this.spec.canary.analysis.metrics.custom_definitions()
    window = Window(0, validation.revision, validation.revision, after, now, custom=custom)
    results = Results(this.broker.jetstream, this.owner.names, recall=_RECALL)
    reading = await results.read(window, with_records=True)
    return Look(now, reading.sequence, reading.reported, None)


async def _from_prometheus(
    this: Pass, validation: Validation, source: PrometheusSource, now: datetime
) -> Look:
    names = this.owner.names
    connection = this.connections.prometheus_for(source.connection, names.namespace)
    revision, limits = validation.revision, this.spec.canary.analysis.metrics
    scope = prometheus.Scope(names.namespace, names.rollout, revision, revision, limits)
    end = max(validation.read_until, now - connection.delay)
    reported = await prometheus.read_increase(
        connection,
        source,
        scope,
        max(validation.read_until, end - this.spec.validators.interval - _MOST_CATCHING_UP),
        end,
        needs_counts=False,
        stable_only=True,
    )
    return Look(end, 0, reported, None)
