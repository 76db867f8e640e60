"""What a plan is made from: the rate, the rollout's settings and stable's baseline."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rollout_analyzers.forecasts.baseline import Baseline, Measure, measured, typical
from rollout_analyzers.forecasts.outlook import Outlook
from rollout_analyzers.staging import StageBuilder
from rollout_analyzers.wording import format_count
from rollout_api.metrics import SHAPES, Metric, MetricLimits
from rollout_api.shadow import Shadow
from rollout_api.spec import Canary, Tasks
from rollout_cli.errors import InputError
from rollout_cli.plans import quantities
from rollout_cli.records.cells import DecimalMark
from rollout_cli.records.fields import shown
from rollout_cli.records.reading import RecordFile

GIVEN, ASSUMED, MEASURED = "given", "assumed", "measured"

_FLAGS = {
    "--completed": Metric.COMPLETION_RATE,
    "--errored": Metric.ERROR_RATE,
    "--escalated": Metric.ESCALATION_RATE,
    "--duration": Metric.TASK_DURATION,
    "--tokens": Metric.TOKEN_USAGE,
}
_OUTCOMES = (Metric.COMPLETION_RATE, Metric.ERROR_RATE, Metric.ESCALATION_RATE)
_FEW_RECORDS = 300
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Inputs:
    outlook: Outlook
    shadow: Shadow | None
    has_isolation: bool
    sources: Mapping[str, str]
    """Where each metric's baseline came from."""
    notes: Sequence[str]


def read(
    rate: str,
    manifest: Path | None,
    results: Path | None,
    decimal: DecimalMark | None,
    flags: Mapping[str, str],
    custom: Sequence[str],
) -> Inputs:
    with _naming("--rate", rate):
        tasks_a_second = quantities.rate(rate)
    spec, notes = None, []
    if manifest:
        from rollout_cli.manifest_spec import read_spec

        spec = read_spec(manifest)
    canary = spec.canary if spec else Canary()
    limits = canary.analysis.metrics
    baseline = typical(limits)
    if results:
        file = RecordFile(results, decimal, limits.custom_definitions())
        baseline = _from_records(file, canary)
        if file.tasks < _FEW_RECORDS:
            records = format_count(file.tasks, "record")
            notes.append(f"{results} has only {records}, so its rare rates are mostly luck.")
    given = _from_flags(flags, custom, limits, baseline)
    sources = dict.fromkeys(baseline, MEASURED if results else ASSUMED) | dict.fromkeys(
        given, GIVEN
    )
    if spec and spec.tasks.sticky_header:
        notes.append("Tasks that share a sticky key count as fewer, so expect it to take longer.")
    timeout = spec.tasks.timeout if spec else Tasks.model_fields["timeout"].default
    outlook = Outlook(canary, tasks_a_second, _fitted(baseline, given), timeout.total_seconds())
    if not outlook.deciding:
        raise InputError(f"{results}: reports none of the metrics that decide the verdict.")
    has_isolation = bool(spec and spec.isolation is not None)
    return Inputs(outlook, spec.shadow if spec else None, has_isolation, sources, notes)


@contextlib.contextmanager
def _naming(option: str, text: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{option} {shown(text)}: {error}.") from None


def _from_records(file: RecordFile, canary: Canary) -> Baseline:
    limits = canary.analysis.metrics
    builder = StageBuilder(limits.custom_definitions())
    for _, record in file:
        if record.is_first_attempt:
            builder.add("stable", record)
    stage = builder.build()
    if not stage.stable.tasks:
        raise InputError(f"{file.path}: has no first attempts, and only those are evidence.")
    # Prometheus has only sums.
    has_kinds = not canary.analysis.prometheus
    return measured([stage if has_kinds else stage.model_copy(update={"by_kind": None})], limits)


def _from_flags(
    flags: Mapping[str, str], custom: Sequence[str], limits: MetricLimits, known: Baseline
) -> dict[str, Measure]:
    shapes = SHAPES | {own.name: own.shape for own in limits.custom_definitions()}
    typed: list[tuple[str, str, str]] = [(flag, _FLAGS[flag], text) for flag, text in flags.items()]
    for pair in custom:
        name, _, text = (part.strip() for part in pair.partition("="))
        if name not in shapes or name in SHAPES:
            own = ", ".join(name for name in shapes if name not in SHAPES) or "it has none"
            raise InputError(
                f"--metric {shown(pair)}: write NAME=VALUE, for a custom metric of the manifest "
                f"({own})."
            )
        typed.append((f"--metric {name}", name, text))
    given, known = {}, {**typical(limits), **known}
    for option, metric, text in typed:
        with _naming(option, text):
            if shapes[metric] == "Rate":
                given[metric] = Measure(quantities.share(text))
                continue
            amount = quantities.seconds if metric == Metric.TASK_DURATION else quantities.number
            mean, spread = quantities.mean_and_spread(text, amount)
            given[metric] = (
                replace(known[metric], mean=mean) if spread is None else Measure(mean, spread)
            )
    return given


def _fitted(baseline: Baseline, given: Baseline) -> Baseline:
    """A task has one outcome, so the outcomes that were not given yield to those that were."""
    room = 1 - sum(given[metric].mean for metric in _OUTCOMES if metric in given)
    if room < -_ROUNDING:
        raise InputError("--completed, --errored and --escalated add up to more than 100%.")
    fitted = {**baseline, **given}
    for metric in reversed(_OUTCOMES):
        if metric not in given:
            fitted[metric] = Measure(max(0, min(fitted[metric].mean, room)))
            room -= fitted[metric].mean
    return fitted
