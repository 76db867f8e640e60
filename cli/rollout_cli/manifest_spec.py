"""The spec of the one rollout in a manifest, for commands that need no cluster."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from rollout_api import keys
from rollout_api.metrics import RULE_VIOLATIONS, SHAPES, Metric, MetricLimits
from rollout_api.model import without_nulls
from rollout_api.spec import Spec
from rollout_cli.errors import InputError
from rollout_cli.linting.manifests import ManifestError, objects, sources
from rollout_cli.linting.schema import field_path


def read_spec(path: Path) -> Spec:
    try:
        found = [item for _, content in sources([path]) for item in objects(content)]
    except ManifestError as error:
        raise InputError(f"{path}: {error}.") from None
    rollouts = [item for item in found if item.get("kind") == keys.KIND]
    if len(rollouts) != 1:
        raise InputError(f"{path}: must hold one {keys.KIND}, and holds {len(rollouts)}.")
    try:
        spec = Spec.model_validate(without_nulls(rollouts[0].get("spec")))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{path}: {field_path(('spec', *first['loc']))}: {first['msg']}."
        ) from None
    if problem := next(_limit_problems(spec.canary.analysis.metrics), None):
        raise InputError(f"{path}: spec.canary.analysis.metrics{problem}.")
    canary = spec.canary
    if list(canary.weights) != sorted(set(canary.weights)):
        raise InputError(f"{path}: spec.canary.weights: each must be greater than the one before.")
    for name, stage in (("canary", canary), ("shadow", spec.shadow)):
        if stage and stage.max_duration < stage.min_duration:
            raise InputError(f"{path}: spec.{name}.maxDuration: must be at least minDuration.")
    if canary.analysis.burst.total_seconds() < 1:
        raise InputError(f"{path}: spec.canary.analysis.burst: must be at least 1s.")
    return spec


def _limit_problems(metrics: MetricLimits) -> Iterator[str]:
    """The CRD's rules, which no API server is here to apply. Swapped limits would flip a check."""
    for metric in Metric:
        limits, is_floor = metrics.of(metric), metric == Metric.COMPLETION_RATE
        if limits.guard == limits.tolerance or limits.is_floor != is_floor:
            yield f".{metric}.guard: must be {'less' if is_floor else 'greater'} than tolerance"
    if metrics.rule_violations.guard <= metrics.rule_violations.tolerance:
        yield f".{RULE_VIOLATIONS}.guard: must be greater than tolerance"
    for name, own in metrics.custom.items():
        if name in (*SHAPES, RULE_VIOLATIONS):
            taken = f"one of the six metrics or {RULE_VIOLATIONS}"
            yield f".custom.{name}: cannot take the name of {taken}"
        if not (1 <= own.tolerance < own.guard or own.guard < own.tolerance <= 1):
            yield f".custom.{name}.guard: must be further from 1 than tolerance, on the same side"
    if all(each.limits.advisory for each in metrics.definitions()):
        yield ": at least one metric must be neither advisory nor disabled"
