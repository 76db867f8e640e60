"""`agentrollout compare`: the analyzers, on files."""

import contextlib
import gc
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from rollout_analyzers import sequential, shadow, threshold
from rollout_analyzers.forecasts.underway import tasks_to_go
from rollout_analyzers.omissions import variance_between
from rollout_analyzers.rules.output_schema import MAX_SCHEMA_BYTES
from rollout_analyzers.staging import StageBuilder, compacted
from rollout_analyzers.violations.inspecting import UNINSPECTED, Inspector
from rollout_analyzers.wording import format_count
from rollout_api.evidence import Sums
from rollout_api.metrics import MetricLimits
from rollout_api.shadow import ShadowRules
from rollout_api.shadow_verdict import Irregularities
from rollout_cli.errors import InputError
from rollout_cli.records.fields import shown
from rollout_cli.records.reading import RecordFile
from rollout_cli.reports.canary_page import canary_page
from rollout_cli.reports.page import Page
from rollout_cli.reports.shadow_page import shadow_page

_MOST_NAMED_FIELDS = 8
_LEAST_PAIRED_PERCENT = 95
# An excess of invalid outputs that chance explains, in standard deviations.
_CHANCE = 2


def rules_from(options: Mapping[str, Any]) -> ShadowRules:
    """Each option is named after its rule."""
    values = dict(options)
    if "output_schema" in values:
        values["output_schema"] = _read_schema(values["output_schema"])
    try:
        return ShadowRules.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Input ").removeprefix("Value error, ")
        raise InputError(f"{option_for(str(first['loc'][0]))} {cause}.") from None


def inspector_from(suite: Path, limits: MetricLimits) -> Inspector | None:
    from rollout_cli.suite_file import read_suite

    inspector = Inspector.of(read_suite(suite).rules)
    if not inspector:
        raise InputError(f"{suite}: has no outputSchema, and no rule that applies to real tasks.")
    return None if limits.rule_violations.disabled else inspector


def option_for(rule: str) -> str:
    return f"--{rule.replace('_', '-')}"


def compare_pairs(
    baseline: RecordFile,
    candidate: RecordFile,
    control: RecordFile | None,
    rules: ShadowRules,
    limits: MetricLimits,
    concurrent: bool,
    allow_partial: bool,
    inspector: Inspector | None = None,
) -> Page:
    try:
        pairing = shadow.Pairing(rules, custom=limits.custom_definitions(), inspector=inspector)
    except shadow.SchemaError as error:
        raise InputError(str(error).replace("outputSchema", "--output-schema", 1)) from None
    notes = []
    if control and rules.method == "Threshold":
        notes.append(f"{control.path} was not read: the threshold method uses no control.")
        control = None
    files = [file for file in (baseline, candidate, control) if file]
    _pair_up(pairing, baseline, candidate, control)
    tally = pairing.tally()
    verdict = shadow.judge(tally, rules, limits, concurrent=concurrent)
    if not allow_partial and 100 * tally.pairs < _LEAST_PAIRED_PERCENT * baseline.tasks:
        partial = (
            f"only {tally.pairs:,} of the baseline's {baseline.tasks:,} ids are in every file, and "
            f"promotion needs {_LEAST_PAIRED_PERCENT}%. If it is a sample, use --allow-partial"
        )
        notes.append(f"{baseline.path}: {partial}.")
        if verdict.decision == "Pass":
            held = {"decision": "Open", "reason": "TasksMissing", "summary": partial}
            verdict = verdict.model_copy(update=held | {"cleared": (), "clears_all": False})
    irregularities = Irregularities(
        duplicate=sum(file.duplicates for file in files),
        redelivered=sum(file.redelivered for file in files),
    )
    unpaired = [file.tasks - tally.pairs for file in files]
    for file, count in zip(files, unpaired, strict=True):
        if count:
            tasks = f"{count:,} of {format_count(file.tasks, 'task')}"
            notes.append(f"{file.path}: {tasks} left out, with an id that another file lacks.")
    report = shadow.build_report(tally, verdict, rules, irregularities, _title(baseline, candidate))
    by_role = dict(zip(("baseline", "candidate", "control"), unpaired, strict=False))
    return shadow_page(report, [*notes, *_notes(files)], by_role)


def compare_samples(
    baseline: RecordFile,
    candidate: RecordFile,
    method: str,
    limits: MetricLimits,
    concurrent: bool,
    inspector: Inspector | None = None,
) -> Page:
    builder = StageBuilder(limits.custom_definitions())
    invalid_before = _add(builder, "stable", baseline, inspector)
    invalid = _add(builder, "canary", candidate, inspector)
    stages = compacted([builder.build()])
    stable, canary = stages[0].stable, stages[0].canary
    if method == "Threshold":
        verdict = threshold.judge(stages, limits)
    else:
        served = sequential.WAIVER_AFTER  # files have no clock, so nothing waits for one
        to_go = tasks_to_go(stages[0], limits, concurrent=concurrent)
        verdict = sequential.judge(stages, limits, served, concurrent=concurrent, tasks_to_go=to_go)
    notes = _notes([baseline, candidate])
    if invalid.total:
        broken = (
            f"output is invalid on {invalid.total:,.0f} of {format_count(canary.tasks, 'task')}, "
            f"against {invalid_before.total:,.0f} of {stable.tasks:,} on the baseline"
        )
        notes.append(f"{candidate.path}: {broken}.")
        if verdict.decision == "Promote" and _is_more_often(invalid_before, invalid):
            verdict = verdict.model_copy(update={"decision": "Open", "summary": broken})
    for file, judged in ((baseline, verdict.stable_tasks), (candidate, verdict.canary_tasks)):
        if retried := file.tasks - judged:
            notes.append(
                f"{file.path}: {format_count(retried, 'task')} left out, as no first attempt."
            )
    return canary_page(_title(baseline, candidate), method, verdict, notes)


def _pair_up(
    pairing: shadow.Pairing, baseline: RecordFile, candidate: RecordFile, control: RecordFile | None
) -> None:
    answer, add = pairing.answer, pairing.add
    pairs, task_id = 0, ""
    with _no_cycle_collection():
        before = {task_id: answer(record) for task_id, record in baseline}
        controls = {task_id: answer(record) for task_id, record in control or ()}
        for task_id, record in candidate:
            production = before.pop(task_id, None)
            if production and (not control or task_id in controls):
                add(task_id, production, answer(record), controls.get(task_id))
                pairs += 1
    if not pairs and control:
        raise InputError(
            f"{baseline.path}, {candidate.path} and {control.path} have no task id in common."
        )
    if not pairs:
        raise InputError(
            f"{baseline.path} and {candidate.path} have no task id in common: theirs look like "
            f"{shown(next(iter(before)))} and {shown(task_id)}. "
            "To compare different tasks, use --mode canary."
        )


def _add(
    builder: StageBuilder,
    track: Literal["stable", "canary"],
    file: RecordFile,
    inspector: Inspector | None,
) -> Sums:
    """Returns its invalid outputs, which none of the checks sees."""
    add, tasks, invalid = builder.add, 0, 0
    for _, record in file:
        if record.is_first_attempt:
            add(track, record, None, inspector.inspect(record) if inspector else UNINSPECTED)
            tasks += 1
            invalid += record.output_valid is False
    return Sums(count=tasks, total=invalid)


def _is_more_often(before: Sums, after: Sums) -> bool:
    excess = after.total - after.count * before.total / before.count
    return not before.total or excess > _CHANCE * math.sqrt(variance_between(before, after))


def _notes(files: Sequence[RecordFile]) -> list[str]:
    notes = []
    for file in files:
        if file.duplicates:
            records = format_count(file.duplicates, "record")
            notes.append(f"{file.path}: {records} left out, with the id of an earlier one.")
        if ignored := file.ignored_fields[:_MOST_NAMED_FIELDS]:
            notes.append(
                f"{file.path}: unknown fields are ignored: {', '.join(map(shown, ignored))}."
            )
    return list(dict.fromkeys(notes))


def _title(baseline: RecordFile, candidate: RecordFile) -> str:
    if baseline.path.name == candidate.path.name:
        return f"{candidate.path} against {baseline.path}"
    return f"{candidate.path.name} against {baseline.path.name}"


def _read_schema(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
        if len(data) > MAX_SCHEMA_BYTES:
            raise InputError(f"{path}: a schema may take at most {MAX_SCHEMA_BYTES // 1024} KiB.")
        schema = json.loads(data)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: is not JSON ({error.msg}).") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}: is not UTF-8, or is nested too deeply.") from None
    if not isinstance(schema, dict):
        raise InputError(f"{path}: a JSON Schema must be an object.")
    return schema


@contextlib.contextmanager
def _no_cycle_collection() -> Iterator[None]:
    """Answers hold no cycles, and the collector would walk all of them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
