"""What the API server accepts and the operator would hold for."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from pydantic import Base64Bytes, BaseModel, Field, ValidationError

from rollout_analyzers.rules.output_schema import SchemaError
from rollout_analyzers.shadow import Pairing
from rollout_api.checks import Checks
from rollout_api.spec import Spec
from rollout_api.state import Fault
from rollout_cli.linting.schema import field_path
from rollout_operator.isolating import isolation_fault
from rollout_operator.overriding import canary_overrides_fault
from rollout_operator.revisions import Document, Revision
from rollout_operator.schedule import ScheduleError, next_time
from rollout_operator.suites import open_gate


def operator_problems(written: Document, config_maps: Mapping[str, Document]) -> Iterator[str]:
    """`config_maps` are those among the manifests that are in the rollout's namespace."""
    try:
        spec = Spec.model_validate(written)
    except ValidationError as error:
        yield from (f"{field_path(('spec', *e['loc']))}: {e['msg']}" for e in error.errors())
        return
    revision = Revision.of(spec.template, {})
    if fault := canary_overrides_fault(spec, revision):
        yield f"spec.{fault.message}"
    if spec.checks and spec.checks.config_map in config_maps:
        yield from _suite_problems(spec.checks, config_maps[spec.checks.config_map])
    if (spec.checks or spec.shadow) and (fault := isolation_fault(spec, revision)):
        # Without its ConfigMaps, this is not the revision's real id.
        yield f"spec.template{fault.message.removeprefix(f'revision {revision.id}')}"
    if not spec.shadow:
        return
    try:
        next_time(spec.shadow.schedule, datetime.now(UTC))
    except ScheduleError as error:
        yield f"spec.{error}"
    try:
        Pairing(spec.shadow)
    except SchemaError as error:
        yield f"spec.shadow.{error}"


class _Contents(BaseModel):
    data: dict[str, str] | None = None
    binary_data: dict[str, Base64Bytes] | None = Field(None, alias="binaryData")


def _suite_problems(checks: Checks, config_map: Document) -> Iterator[str]:
    try:
        _Contents.model_validate(config_map)
    except ValidationError as error:
        where = f"ConfigMap {checks.config_map}"
        yield from (f"{where}: {field_path(e['loc'])}: {e['msg']}" for e in error.errors())
        return
    if isinstance(gate := open_gate(checks, config_map), Fault):
        yield from f"spec.checks: {gate.message}".splitlines()
