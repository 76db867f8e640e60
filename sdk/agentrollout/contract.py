"""The wire contract between agentrollout and an agent in any language."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, OnErrorOmit
from pydantic_core.core_schema import with_default_schema

Outcome = Literal["completed", "failed", "errored", "escalated"]

# The environment that the operator gives every container.
ENV_STREAM = "AGENTROLLOUT_STREAM"
ENV_CONSUMER = "AGENTROLLOUT_CONSUMER"
ENV_TRACK = "AGENTROLLOUT_TRACK"
ENV_RESULTS_SUBJECT = "AGENTROLLOUT_RESULTS_SUBJECT"
ENV_NAMESPACE = "AGENTROLLOUT_NAMESPACE"
ENV_ROLLOUT = "AGENTROLLOUT_ROLLOUT"
ENV_REVISION = "AGENTROLLOUT_REVISION"
ENV_TIMEOUT_SECONDS = "AGENTROLLOUT_TIMEOUT_SECONDS"
# Only where the connection has a JetStream domain.
ENV_DOMAIN = "AGENTROLLOUT_JETSTREAM_DOMAIN"
# With a push consumer or on core NATS: what to subscribe to, and in which queue group.
ENV_SUBJECT = "AGENTROLLOUT_SUBJECT"
ENV_QUEUE = "AGENTROLLOUT_QUEUE"
# Isolated pods only.
ENV_ATTEMPT = "AGENTROLLOUT_ATTEMPT"
# Which of `DETAILS` a record must hold, with commas between them. Only where a rule reads one.
ENV_RECORD_DETAILS = "AGENTROLLOUT_RECORD_DETAILS"
# Only where the result store is Firestore.
ENV_RESULTS_COLLECTION = "AGENTROLLOUT_RESULTS_COLLECTION"
# Only after a release, when no router is left to find a task's id and key.
ENV_ID_HEADER = "AGENTROLLOUT_ID_HEADER"
ENV_ID_POINTER = "AGENTROLLOUT_ID_POINTER"
ENV_STICKY_HEADER = "AGENTROLLOUT_STICKY_HEADER"

# The headers that the router adds to a task.
HEADER_PREFIX = "Agentrollout-"
HEADER_TASK_ID = HEADER_PREFIX + "Task-Id"
HEADER_SUBJECT = HEADER_PREFIX + "Subject"
HEADER_MESSAGE_ID = HEADER_PREFIX + "Msg-Id"
HEADER_KEY = HEADER_PREFIX + "Key"
HEADER_MOVED = HEADER_PREFIX + "Moved"
# On core NATS, where a shadow's copy is given a second time.
HEADER_DELIVERY = HEADER_PREFIX + "Delivery"

# The series that Worker exports and the analysis reads by default. They count first deliveries
# of tasks that were not moved, and start at zero.
TRACK_LABELS = ("namespace", "rollout", "track", "revision")
OUTCOME_LABEL = "outcome"
SERIES_TASKS = "agentrollout_tasks_total"
SERIES_DURATION = "agentrollout_task_duration_seconds"
SERIES_TOKENS = "agentrollout_task_tokens"
SERIES_TOKEN_PARTS = "agentrollout_token_reports_total"
PART_LABEL = "part"
TOKEN_PARTS = ("input", "output")
SERIES_CONTEXT = "agentrollout_task_context_utilization"
# An agent's own metrics, which appear on first use: every value, and those that are true or false.
SERIES_METRIC = "agentrollout_task_metric"
SERIES_FLAGS = "agentrollout_task_flags_total"
METRIC_LABEL = "metric"
FLAG_LABEL = "value"
MAX_EXPORTED_METRICS = 32
# Beside the duration and token histograms: an exact spread, which buckets only approximate.
SQUARES_SUFFIX = "_squares_total"

DETAILS = ("input", "calls", "context")
"""The fields of a record that are published only when asked for."""
MAX_RECORD_BYTES = 64 * 1024
MAX_LABEL_LENGTH = 256
METRIC_NAME = r"^[a-zA-Z][a-zA-Z0-9_]*$"
MAX_METRIC_NAME_LENGTH = 40

# Bounded, so that no sum of squares can overflow.
_Amount = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=0, le=10**15)]

# A bad label or metric is dropped by itself: refusing the record would hide the task's outcome.
_OR_NONE = GetPydanticSchema(
    lambda source, handler: with_default_schema(handler(source), default=None, on_error="default")
)
_Text = Annotated[str, Field(min_length=1, max_length=MAX_LABEL_LENGTH, coerce_numbers_to_str=True)]
_Label = Annotated[_Text | None, _OR_NONE]
_MetricName = Annotated[str, Field(pattern=METRIC_NAME, max_length=MAX_METRIC_NAME_LENGTH)]
_Metrics = Annotated[
    dict[OnErrorOmit[_MetricName], OnErrorOmit[bool | _Amount | None]] | None, _OR_NONE
]


def default_task_id(stream: str, sequence: int) -> str:
    return f"{stream}:{sequence}"


def random_task_id() -> str:
    """Core NATS gives a task no position."""
    return secrets.token_hex(12)


class ToolCall(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    arguments: dict[str, Any] = {}


class Result(BaseModel):
    """What became of a task. Leave out what you do not measure."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    outcome: Outcome = "completed"
    tools: tuple[str, ...] | None = None
    writing_tools: tuple[str, ...] | None = None
    """Those of `tools` that write, in order."""
    calls: tuple[ToolCall, ...] | None = None
    """`tools`, with their arguments."""
    context: tuple[str, ...] | None = None
    """The passages that were retrieved, to which a judge holds the output."""
    retries: _Count | None = None
    """How often the agent started its answer again."""
    model: _Label = None
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None
    context_utilization: _Amount | None = None
    output_valid: bool | None = None
    output: Any = None
    kind: _Label = None
    """What sort of task it was, by its input. Tasks are compared with others of their kind."""
    metrics: _Metrics = None
    """The rollout's `custom` metrics: true or false for a rate, and a number for a mean."""

    @property
    def tokens(self) -> int | None:
        read, written = self.input_tokens, self.output_tokens
        return written if read is None else read + (written or 0)

    @property
    def context_used(self) -> float | None:
        """The share of the context window that was used. An overflow counts as a full window."""
        share = self.context_utilization
        return 1.0 if share is not None and share > 1 else share


class ResultRecord(Result):
    """One JSON message on the results subject."""

    model_config = ConfigDict(frozen=True, extra="ignore", coerce_numbers_to_str=True)

    task_id: Annotated[str, Field(min_length=1)]
    outcome: Outcome
    # An agent may have fields of its own by these names. A list is dropped whole, because a rule
    # or a judge would take what is left of it for all there was.
    calls: Annotated[tuple[ToolCall, ...] | None, _OR_NONE] = None
    context: Annotated[tuple[str, ...] | None, _OR_NONE] = None
    retries: Annotated[_Count | None, _OR_NONE] = None
    input: Any = None
    """The task's payload: its JSON, or else its text."""
    duration_ms: _Amount | None = None
    delivery: Annotated[int, Field(ge=1)] = 1
    moved: bool = False
    key: _Label = None
    """Stands for the task's sticky key. Only which tasks share one matters, so use a digest."""

    @property
    def is_first_attempt(self) -> bool:
        return self.delivery == 1 and not self.moved
