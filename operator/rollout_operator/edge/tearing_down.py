"""The end of a rollout that was deleted or released, once it has drained."""

from datetime import datetime

from rollout_api.keys import ISOLATED_TRACKS, TRACKS
from rollout_backends.claims import Source
from rollout_backends.routes import Routes
from rollout_backends.shadow.collecting import end_run
from rollout_backends.sources import lanes_of
from rollout_operator.edge.checking import end_check
from rollout_operator.edge.drill_streams import delete_drill_stream
from rollout_operator.edge.kube import DEPLOYMENTS
from rollout_operator.edge.observing import Observation
from rollout_operator.edge.passes import Pass
from rollout_operator.edge.publishing import record_event
from rollout_operator.planning.events import Event


async def tear_down(this: Pass, observation: Observation, now: datetime) -> bool:
    """Remove what the rollout owns. False if a task arrived first, and must be finished."""
    names, queues = this.owner.names, observation.world.queues
    if this.broker and queues:
        await Routes(this.broker.jetstream).delete(names)
        await end_run(this.broker.jetstream, names)
        await end_check(this, keep_reasons=False)
        await delete_drill_stream(this)
        # A released agent still publishes its results, and may wait for them to be stored.
        lanes = lanes_of(this.broker.jetstream, names, this.spec.tasks)
        if not await lanes.delete_if_empty(keep_results=this.status.release is not None):
            if not queues.stored:
                return False
            message = (
                f"{queues.stored} tasks could not be finished, and stay in the stream "
                f"{names.lanes_stream}. A rollout of the same name would take them up."
            )
            await record_event(this, Event("LanesKept", message, is_warning=True), now)
        for track in (*TRACKS, *ISOLATED_TRACKS):
            await this.broker.listener.forget(names, track)
        await this.broker.trespass.forget(names)
        await this.memory.claimant.give_up(
            this.broker.jetstream,
            names,
            Source.of(this.spec.tasks),
            *Source.all_of_route(queues.route),
        )
        this.stores.keep_up(this.broker.jetstream, names, None)
    for track in observation.deployments:
        await this.kube.delete(DEPLOYMENTS, this.owner.deployment_name(track))
    return True
