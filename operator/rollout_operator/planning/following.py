"""Which revision is tried, given the one that the template is now."""

from rollout_api.state import Fault
from rollout_api.status import Stable, Status
from rollout_operator.planning.steps import Context, begin_attempt, rejection, supersede
from rollout_operator.revisions import digest


def adopt_first_revision(context: Context, status: Status) -> Status:
    world = context.world
    if status.stable or not world.wanted or not world.origin or lack_of_approval(context):
        return status
    return status.but(stable=Stable(revision=world.wanted, skip_analysis=_skip_value(context)))


def lack_of_approval(context: Context) -> Fault | None:
    """Why the template's revision may not be the first. With no stable, nothing could judge it."""
    approved, wanted = context.spec.approved_revision, context.world.wanted
    if approved in (None, wanted):
        return None
    message = (
        f"There is no stable yet, and the template is revision {wanted}, but approvedRevision is "
        f"{approved}. Nothing is started. Apply the template and ConfigMaps of {approved} first, "
        f'or accept this one with no analysis: set approvedRevision to "{wanted}".'
    )
    return Fault(reason="NotApproved", message=message)


def follow_template(context: Context, status: Status) -> Status:
    stable, wanted, skip = status.stable, context.world.wanted, _skip_value(context)
    assert stable
    candidate = status.candidate
    if candidate and candidate.revision == wanted and not status.promotion:
        return status.but(candidate=candidate.but(changes=context.world.changes))
    if wanted is None or (candidate and candidate.revision == wanted):
        return status
    if wanted == stable.revision and not (candidate and candidate.is_undo):
        status = status.but(skip_analysis=skip)
        return supersede(context, status, "Reverted", "the template is stable's again")
    # Going back to stable's value, as the revert of a failed hotfix does, asks for nothing.
    is_hotfix = skip not in (None, status.skip_analysis, stable.skip_analysis)
    if status.promotion and not is_hotfix:
        return status  # What has been judged is finished first.
    status = status.but(skip_analysis=skip)
    status = supersede(context, status, "NewRevision", f"the template is now revision {wanted}")
    if rejection(status, wanted):
        return status
    return begin_attempt(context, status, wanted, skip=is_hotfix)


def _skip_value(context: Context) -> str | None:
    """As a digest, because an annotation can be as large as a whole status."""
    value = context.world.skip_analysis
    return digest(value) if value else None
