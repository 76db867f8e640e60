"""Whether a suite's rules apply to real tasks, and the limits that then hold."""

from datetime import datetime, timedelta

from rollout_analyzers.violations.inspecting import Inspector
from rollout_api.metrics import MetricLimits
from rollout_api.spec import Spec
from rollout_backends.results import RULE_SECONDS_A_LOOK
from rollout_operator.planning.world import Look, World

CATCHING_UP = timedelta(seconds=2 * RULE_SECONDS_A_LOOK)
"""Between looks, so that one rollout's rules take at most half of the operator's time."""


def inspector_for(spec: Spec, world: World) -> Inspector | None:
    if spec.canary.analysis.metrics.rule_violations.disabled:
        return None
    if world.suite_fault:
        return Inspector()
    return Inspector.of(world.rules) if world.rules else None


def is_behind(world: World, now: datetime) -> bool:
    """The look ended early, with records left to read."""
    if not world.rules or not isinstance(world.look, Look):
        return False
    return now - world.evidence_delay - world.look.end > timedelta(seconds=1)


def gathered_limits(spec: Spec, world: World) -> MetricLimits:
    """What is known of the rules is kept while the suite cannot be read."""
    inspector = inspector_for(spec, world)
    return spec.canary.analysis.metrics.with_rules(inspector.rulebook if inspector else None)


def judged_limits(spec: Spec, world: World) -> MetricLimits:
    return spec.canary.analysis.metrics if world.suite_fault else gathered_limits(spec, world)
