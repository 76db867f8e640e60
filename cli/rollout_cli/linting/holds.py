"""What the API server accepts and the operator would hold for."""

from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic import ValidationError

from rollout_analyzers.output_schema import RulesError
from rollout_analyzers.shadow import Pairing
from rollout_api.spec import Spec
from rollout_cli.linting.schema import field_path
from rollout_operator.isolating import isolation_fault
from rollout_operator.overriding import canary_overrides_fault
from rollout_operator.revisions import Document, Revision
from rollout_operator.schedule import ScheduleError, next_time


def operator_problems(written: Document) -> Iterator[str]:
    try:
        spec = Spec.model_validate(written)
    except ValidationError as error:
        yield from (f"{field_path(('spec', *e['loc']))}: {e['msg']}" for e in error.errors())
        return
    revision = Revision.of(spec.template, {})
    if fault := canary_overrides_fault(spec, revision):
        yield f"spec.{fault.message}"
    if not spec.shadow:
        return
    if fault := isolation_fault(spec, revision):
        # Without its ConfigMaps, this is not the revision's real id.
        yield f"spec.template{fault.message.removeprefix(f'revision {revision.id}')}"
    try:
        next_time(spec.shadow.schedule, datetime.now(UTC))
    except ScheduleError as error:
        yield f"spec.{error}"
    try:
        Pairing(spec.shadow)
    except RulesError as error:
        yield f"spec.shadow.{error}"
