"""A user's JSON Schema, compiled so that it can neither fetch anything nor run for long."""

import json
from collections.abc import Sequence
from typing import Any

from rollout_analyzers.rules.cel.cost import BUDGET, SMALL, extent_of
from rollout_analyzers.rules.schema_cost import SchemaCost, UnboundedError, depth_of

MAX_SCHEMA_BYTES = 256 * 1024
_LONGEST_CAUSE = 300
_SMALL_DEPTH = 2


class SchemaError(Exception):
    """The schema cannot be used. The message names the cause."""

    def __init__(self, cause: str, path: Sequence[str | int] = ()) -> None:
        super().__init__(cause)
        self.path = tuple(path)
        """The keys and positions that lead to the fault."""


class OutputSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema_rs

        if len(json.dumps(schema, default=str)) > MAX_SCHEMA_BYTES:
            raise SchemaError(f"outputSchema is larger than {MAX_SCHEMA_BYTES // 1024} KiB.")
        try:
            self._validator = jsonschema_rs.validator_for(
                schema, offline=True, pattern_options=jsonschema_rs.RegexOptions()
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            cause = f"outputSchema is not a usable JSON Schema: {_cause(error)}."
            raise SchemaError(cause, getattr(error, "instance_path", ())) from None
        try:
            self._cost = SchemaCost(schema)
        except UnboundedError as error:
            raise SchemaError(str(error)) from None
        if self._cost.visits(_SMALL_DEPTH) * SMALL.size > BUDGET:
            raise SchemaError("outputSchema could take too long, even on a small result.")

    def most_work(self, output: Any) -> int:
        return self._cost.visits(depth_of(output)) * extent_of(output).size

    def accepts(self, output: Any) -> bool | None:
        """None if finding out could take too long."""
        if self.most_work(output) > BUDGET:
            return None
        try:
            return self._validator.is_valid(output)
        except ValueError:  # not JSON at all, or nested too deeply
            return False

    def objection(self, output: Any) -> str | None:
        """Where the output first departs from the schema, and how."""
        try:
            self._validator.validate(output)
        except ValueError as error:
            return f"at {_pointer(error) or '/'}: {_first_line(error)}"
        return None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:_LONGEST_CAUSE]


def _pointer(error: Exception) -> str:
    return "".join(f"/{step}" for step in getattr(error, "instance_path", ()))[:_LONGEST_CAUSE]


def _cause(error: Exception) -> str:
    cause = _first_line(error)
    if pointer := _pointer(error):
        cause += f", at {pointer}"
    if '"regex"' in cause:
        return f"{cause} (patterns may use no lookaround and no backreference)"
    if "retriev" in cause:
        return f"{cause} (a $ref may only point inside the schema)"
    return cause
