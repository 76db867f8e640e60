"""The canary's weight: the step that it is at, and when it rises to the next."""

from rollout_analyzers import ramp
from rollout_api.candidate import Candidate
from rollout_api.verdict import Verdict
from rollout_operator.planning.coverage import is_covered
from rollout_operator.planning.steps import Context


def step_weight(context: Context, candidate: Candidate) -> int:
    weights = context.spec.canary.weights
    return weights[min(candidate.step, len(weights) - 1)]


def step_up(context: Context, candidate: Candidate, verdict: Verdict) -> Candidate:
    canary = context.spec.canary
    seconds = candidate.evidence.served_seconds - candidate.step_began_seconds
    tasks = verdict.canary_tasks - candidate.step_began_tasks
    # Under Threshold the verdict is open until the soak ends, whatever it would be just now.
    is_open = verdict.decision == "Open" or canary.analysis.method == "Threshold"
    is_vouched_for = bool(candidate.shadow and candidate.shadow.cleared)
    if (
        candidate.step + 1 < len(canary.weights)
        and seconds >= canary.step_duration.total_seconds()
        and tasks >= ramp.tasks_to_step_up(candidate.step, is_vouched_for=is_vouched_for)
        and (is_open or verdict.canary_tasks < canary.min_tasks)
        and verdict.may_raise_weight
        and is_covered(candidate.evidence)
    ):
        return at_step(candidate, candidate.step + 1, verdict)
    return candidate


def at_step(candidate: Candidate, step: int, verdict: Verdict) -> Candidate:
    return candidate.but(
        step=step,
        step_began_seconds=candidate.evidence.served_seconds,
        step_began_tasks=verdict.canary_tasks,
    )
