"""An isolated candidate that takes production's tasks, and telling it from others who do."""

from datetime import timedelta
from typing import TypeVar

from rollout_api.candidate import CheckRun, ShadowRun
from rollout_api.keys import Track
from rollout_api.spec import Tasks
from rollout_api.state import Fault
from rollout_api.status import Status
from rollout_operator.planning.steps import Context, Note, roll_back

# Longer than an idle agent's pull usually stays open.
_LONGEST_PULL = timedelta(seconds=60)
_LISTENING = Note("Starting", "Starting", "Making sure that only routers pull from the consumer.")

_Run = TypeVar("_Run", CheckRun, ShadowRun)


def listening_time(wanted: timedelta) -> timedelta:
    return max(timedelta(seconds=1), min(wanted, _LONGEST_PULL))


def listening_before_probes(tasks: Tasks) -> timedelta:
    """Nothing shows who is in a core queue group."""
    return timedelta(0) if tasks.core else listening_time(tasks.timeout / 10)


def launch(
    context: Context, run: _Run, waiting: Note | None, listen_for: timedelta
) -> tuple[_Run, Note | None]:
    """It listens first, so that someone else's pulls from the consumer are not blamed on it.

    With a note, it has not launched.
    """
    if waiting:
        return run.but(listening_since=None), waiting
    since = run.listening_since or context.now
    if context.now - since < listen_for:
        return run.but(listening_since=since), _LISTENING
    return run.but(launched=True), None


def is_consumer_shared(context: Context, run: CheckRun | ShadowRun) -> bool:
    return run.foreign_pull_at is not None and context.now - run.foreign_pull_at < _LONGEST_PULL


def shared_consumer(context: Context, track: Track) -> Fault:
    message = (
        f"Something other than a router pulls from consumer "
        f"{context.spec.tasks.address[1]}, so a {track} that did could not be told "
        "from it. Stop it: it may be the Deployment that this rollout replaced."
    )
    return Fault(reason="ConsumerShared", message=message)


def stop_trespasser(context: Context, status: Status, track: Track) -> Status:
    message = (
        f"the {track} pulled production's tasks from {context.spec.tasks.address[1]} and "
        "was stopped; any that it acked were not done by production. It must read the stream "
        "and consumer that AGENTROLLOUT_STREAM and AGENTROLLOUT_CONSUMER name"
    )
    return roll_back(context, status, "PulledProduction", message)
