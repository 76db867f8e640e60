"""Whether an attempt goes through a shadow, or straight to the canary."""

from rollout_api.candidate import ShadowRun
from rollout_api.status import Status
from rollout_operator.planning.pods import forget_pods
from rollout_operator.planning.stable import is_broken
from rollout_operator.planning.steps import Context, is_checking, is_shadowing, shadow_of
from rollout_operator.planning.world import Change

NO_SHADOW = "Straight to the canary: the spec has no shadow."
_REPAIR = "Straight to the canary: stable is down, so there is no production to compare with."
_MAX_WHY = 1000


def choose_path(context: Context, status: Status) -> Status:
    """Chosen anew on each pass, until the shadow is passed or the canary has started."""
    candidate = status.candidate
    if not candidate or status.promotion or (candidate.shadow and candidate.shadow.passed):
        return status
    if is_checking(candidate):
        return status
    # A repair's canary gets no tasks, so if stable recovers it is not too late for a shadow.
    if candidate.launched and status.path != _REPAIR:
        return status
    is_shadowed, path = _choose(context, status)
    if is_shadowed != (candidate.shadow is not None):
        candidate = forget_pods(candidate).but(shadow=ShadowRun() if is_shadowed else None)
        status = status.but(candidate=candidate, weight=0, comparison=None, analysis=None)
    return status.but(path=path)


def known_change(context: Context, status: Status) -> Change | None:
    """None in a pass that began with another stable revision, or another candidate."""
    candidate, stable, change = status.candidate, status.stable, context.world.change
    if not (candidate and stable and change):
        return None
    is_ours = (change.stable, change.candidate) == (stable.revision, candidate.revision)
    return change if is_ours else None


def go_on_to_canary(status: Status, why: str) -> Status:
    candidate, run = shadow_of(status)
    # Where the control does far worse than production, what the shadow showed is not to be trusted.
    verdict = status.comparison.verdict if status.comparison else None
    cleared = verdict.cleared if verdict and verdict.decision != "Unlike" else ()
    if run.hidden:
        hidden = ", ".join(run.hidden)
        why += f". No guard carries over, because isolation.overrides hid the change to {hidden}"
        cleared = ()
    run = run.but(passed=True, hold=None, cleared=cleared)
    return status.but(
        candidate=forget_pods(candidate).but(shadow=run),
        path=f"{(status.path or '').removesuffix('.')}. It went on to the canary: {why}.",
    )


def _choose(context: Context, status: Status) -> tuple[bool, str | None]:
    """With no path, the canary waits."""
    candidate, stable = status.candidate, status.stable
    assert candidate
    assert stable
    if not context.spec.shadow:
        return False, NO_SHADOW
    if candidate.skips_analysis:
        return False, "No shadow and no canary: its skip-analysis annotation has a new value."
    is_down = is_broken(context, status) or (context.could_work and not stable.started)
    if candidate.fixes_broken_stable and is_down:
        return False, _REPAIR
    if not (change := known_change(context, status)):
        if status.path == _REPAIR:
            return True, "Shadow first: its risk is not known."
        return (True, status.path) if is_shadowing(candidate) else (False, None)
    way = "Shadow first" if change.risk.is_high else "Straight to the canary"
    return change.risk.is_high, f"{way}: {change.risk.why[:_MAX_WHY]}."
