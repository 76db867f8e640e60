"""Where the shadow's comparison reads result records."""

from typing import Annotated

from pydantic import ConfigDict, Field

from agentrollout.contract import Outcome
from rollout_api.model import DnsLabel, Model, matching, rule, rules

CollectionPath = Annotated[
    str,
    matching(
        r"^[^/{}*]+(/[^/{}*]+/[^/{}*]+)*$",
        512,
        "must be the path of a collection, such as organizations/acme/shadow_results",
    ),
]
FieldPath = Annotated[
    str,
    matching(
        r"^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$",
        128,
        "must be a field's name, with dots for nested fields",
    ),
]
OutcomeWord = Annotated[str, matching(r"^.+$", 64, "must be 1 to 64 characters on one line")]


class DocumentFields(Model):
    """The document's field for each part of a result record."""

    time: FieldPath = "created_at"
    """A timestamp of when the document was written. Documents are read in its order."""
    track: FieldPath = "track"
    """`shadow` or `control`, in the shadow's collection. Absent means `shadow`."""
    task_id: FieldPath = "task_id"
    """The task's id. Where the field is absent, the document's own id is used."""
    outcome: FieldPath = "outcome"
    """`completed`, `failed`, `errored` or `escalated`, or a key of `outcomes`."""
    tools: FieldPath = "tools"
    """The names of the tools that were called, in order."""
    duration_ms: FieldPath = "duration_ms"
    """The time that the task took."""
    input_tokens: FieldPath = "input_tokens"
    """The tokens read."""
    output_tokens: FieldPath = "output_tokens"
    """The tokens written."""
    context_utilization: FieldPath = "context_utilization"
    """The share of the context window that was used."""
    output_valid: FieldPath = "output_valid"
    """Whether the output parsed."""
    output: FieldPath = "output"
    """The output, for `outputSchema`."""
    # Not `kind`, `key` and `metrics`: documents often have those, with other meanings.
    kind: FieldPath | None = None
    """The kind of task. Default: `agentrolloutKind`."""
    key: FieldPath | None = None
    """What stands for the task's sticky key. Default: `agentrolloutKey`."""
    metrics: FieldPath | None = None
    """A map of the `custom` metrics. Default: `agentrolloutMetrics`."""
    input: FieldPath | None = None
    """The task's payload, for rules. Default: `agentrolloutInput`."""
    calls: FieldPath | None = None
    """The tool calls, each with `name` and `arguments`, for rules. Default: `agentrolloutCalls`."""
    context: FieldPath | None = None
    """The retrieved passages, for rules. Default: `agentrolloutContext`."""


class FirestoreStore(Model):
    """Agents write these documents themselves, or the operator copies their result records here."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "self.production != self.shadow",
                "must be another collection than production",
                ".shadow",
            )
        )
    )

    connection: DnsLabel = "default"
    """A Firestore connection named in the operator's configuration."""
    production: CollectionPath
    """The collection of production's results."""
    shadow: CollectionPath
    """The collection of the shadow's and the control's results."""
    fields: DocumentFields = DocumentFields()
    outcomes: Annotated[dict[OutcomeWord, Outcome], Field(max_length=32)] = {}
    """Your own words for outcomes, such as `done: completed`."""


class Store(Model):
    """Default: the rollout's results stream in JetStream."""

    firestore: FirestoreStore | None = None
