"""Leaving: stable goes on as a plain Deployment, on the user's own consumer.

Nothing is taken away until that Deployment has been seen to pull, and no router is needed.
"""

from rollout_api.keys import ANNOTATION_REQUEST
from rollout_api.state import Fault
from rollout_api.status import Release, Status
from rollout_operator.planning.steps import Context, Note, Step


def call_off_release(context: Context, status: Status) -> Status:
    is_withdrawn = status.release and not status.release.works and not context.world.request
    return status.but(release=None) if is_withdrawn else status


def leftover(context: Context, status: Status) -> Note | None:
    """The Deployment of a release that was called off. It is the user's, so it is not deleted."""
    released, owner = context.world.released, context.world.owner
    is_anothers = released.refusal and released.refusal.reason == "NameTaken"
    if status.release or released.revision is None or is_anothers:
        return None
    message = (
        f"Deployment {owner.released_name} is left from a release that was called off. Any task "
        "that it takes bypasses stable and the canary. Run: kubectl delete deployment -n "
        f"{owner.names.namespace} {owner.released_name}"
    )
    return Note("ReleaseCalledOff", "", message)


def hand_back(context: Context, status: Status) -> Step:
    world, release = context.world, status.release
    assert release
    # If it stops working before the lanes have drained, the router takes over again.
    works = world.released.is_working and (release.works or world.has_foreign_pull)
    release = release.but(works=works or release.drained or not status.stable)
    queues, route = world.queues, world.queues.route if world.queues else None
    # Tasks that have used up their deliveries on stable stay in the lane, which is then kept.
    is_empty = queues and not (queues.stable.work or queues.stored_on_canary)
    is_closed = not route or not route.stable_pods
    release = release.but(
        drained=release.works and bool(not status.stable or (is_empty and is_closed))
    )
    is_removed = not route and world.stable.revision is None and world.canary.revision is None
    status = status.but(release=release.but(done=release.drained and is_removed))
    if release.drained and is_removed:
        return Step(status, Note("Released", "Released", describe_release(status)))
    return Step(
        status, _draining(context, release) if release.works else _starting(context, release)
    )


def describe_release(status: Status) -> str:
    assert status.release
    if not status.stable:
        return "Released: it never ran an agent. The rollout can be deleted."
    return (
        f"Released: revision {status.stable.revision} runs as Deployment "
        f"{status.release.deployment}, on your own consumer. The rollout can be deleted."
    )


def _starting(context: Context, release: Release) -> Note:
    world, names = context.world, context.world.owner.names
    cause = world.released.problem
    if world.released.is_working:
        cause = "it has not pulled from your consumer, which its NATS user must be allowed to do"
    if world.source_fault:
        cause = world.source_fault.message.removesuffix(".")
    message = f"Waiting for Deployment {release.deployment}: {cause}."
    is_failing = world.released.refusal or any(pod.crash_loop for pod in world.released.active)
    if not is_failing and not context.is_overdue(release.since):
        return Note("Releasing", "Releasing", message)
    message += (
        " Meanwhile stable serves as before. To stay, delete that Deployment after running: "
        f"kubectl annotate -n {names.namespace} aro {names.rollout} {ANNOTATION_REQUEST}-"
    )
    return Note.holding(Fault(reason="ReleaseFailed", message=message))


def _draining(context: Context, release: Release) -> Note:
    queues, fault = context.world.queues, context.world.source_fault
    if not queues and fault:
        return Note.holding(fault)
    message = (
        f"Deployment {release.deployment} works. Finishing the {queues.stored if queues else 0} "
        "tasks in the lanes."
    )
    is_stuck = context.is_overdue(release.since, context.spec.tasks.timeout)
    return Note("Draining", "Releasing", message, held=is_stuck)
