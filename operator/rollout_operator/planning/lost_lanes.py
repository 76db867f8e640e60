"""A task in a lane is already acked on the user's consumer, so only the user can run it again."""

from datetime import timedelta

from rollout_api.status import Status
from rollout_operator.planning.steps import Context, Note

_SHOWN_FOR = timedelta(hours=24)


def lost_lanes(context: Context, status: Status) -> Note | None:
    world = context.world
    had_lanes = status.stable and status.stable.bound and context.spec.tasks.jetstream
    is_leaving = world.deleted_at or status.release
    if had_lanes and not is_leaving and world.queues and not world.queues.has_lanes:
        message = (
            f"The stream {world.owner.names.lanes_stream} was deleted, or NATS lost its store. Any "
            "tasks in it were already acked on your consumer, and will not run. Publish again "
            "those from just before then that have no result."
        )
        return Note("LanesLost", "", message)
    told = status.raised("LanesLost")
    if not told or context.now - told.last_transition_time > _SHOWN_FOR:
        return None
    return Note("MadeAgain" if world.queues else told.reason, "", told.message)
