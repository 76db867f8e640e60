"""What a user writes. Rules that span fields are CEL, so that the API server enforces them."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator
from pydantic.config import JsonDict

from rollout_api.checks import Checks
from rollout_api.drills import Drills
from rollout_api.evidence import DEFAULT_BURST
from rollout_api.isolation import Isolation, Overrides
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.model import (
    MAX_DURATION_RULE,
    DnsLabel,
    Duration,
    Model,
    matching,
    rule,
    rules,
    without_nulls,
)
from rollout_api.series import PrometheusSource
from rollout_api.shadow import Shadow
from rollout_api.validators import Validators

# A name goes into NATS API subjects, so it must be exactly one token.
NatsName = Annotated[
    str,
    matching(
        r"^[^\x00-\x20\x7f.*>/\\]+$",
        255,
        "must be one NATS token: not empty, and without spaces, dots, slashes, * or >",
    ),
]
Subject = Annotated[
    str,
    matching(
        r"^(([^\x00-\x20\x7f.*>]+|\*)\.)*([^\x00-\x20\x7f.*>]+|\*|>)$",
        255,
        "must be a NATS subject without spaces, such as tasks.support.* or tasks.support.>",
    ),
]
QueueName = Annotated[
    str, matching(r"^[^\x00-\x20\x7f*>]+$", 255, "must be a queue's name, without spaces, * or >")
]
RESERVED_SUBJECT = r"^([$_*>]|agentrollout([.]|$))"
RESERVED_SUBJECT_HELP = (
    "would match the subjects of NATS itself, inboxes or agentrollout's: its first token must not "
    "be a wildcard or agentrollout, or start with $ or _"
)
HeaderName = Annotated[str, matching(r"^[!-9;-~]+$", 128, "must be a header's name")]
JsonPointer = Annotated[
    str, matching(r"^(/([^~/]|~[01])*)+$", 256, "must be a JSON pointer, such as /ticket/id")
]
RevisionId = Annotated[
    str, matching(r"^[0-9a-f]{10}$", 10, "must be a revision's id, as in status.stable.revision")
]
# Whether a null is stored depends on how the rollout was applied, which must not change a revision.
PodTemplate = Annotated[dict[str, Any], AfterValidator(without_nulls)]


class JetStreamSource(Model):
    """The durable consumer, pull or push, that the agent reads today. It is never changed."""

    stream: NatsName
    """The stream that holds the tasks."""
    consumer: NatsName
    """The consumer's durable name."""
    ignore_order: bool = False
    """Accept a consumer that keeps tasks in order (`max_ack_pending` 1), and give that order up."""


class CoreSource(Model):
    """The core NATS queue group that the agent is in today. Delivery stays at most once."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(f"!self.subject.matches('{RESERVED_SUBJECT}')", RESERVED_SUBJECT_HELP, ".subject")
        )
    )

    subject: Subject
    """What it subscribes to. It may have wildcards."""
    queue: QueueName
    """The queue group's name."""
    store_replicas: Annotated[int, Field(ge=1, le=5)] = 1
    """How many JetStream servers keep the rollout's route, results and history."""


class IdSource(Model):
    """Where a task's id is. Default, and for a task that lacks it: its stream and sequence,
    or on core NATS a random id."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule("has(self.header) != has(self.jsonPointer)", "name either header or jsonPointer")
        )
    )

    header: HeaderName | None = None
    """A header."""
    json_pointer: JsonPointer | None = None
    """A place in the JSON payload, such as `/ticket/id`."""


class Tasks(Model):
    """Where the agent's tasks come from."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "self.connection == oldSelf.connection",
                "cannot change, because the lanes live on that server: delete the rollout, "
                "which drains them, and create it again",
                ".connection",
            ),
            rule("has(self.jetstream) != has(self.core)", "name either jetstream or core"),
            rule(
                "has(self.core) == has(oldSelf.core)",
                "cannot change between jetstream and core, because the running pods take tasks "
                "in one way only: release or delete the rollout, and create it again",
            ),
            rule("duration(self.timeout) >= duration('1s')", "must be at least 1s", ".timeout"),
        )
    )

    connection: DnsLabel = "default"
    """A NATS connection named in the operator's configuration."""
    jetstream: JetStreamSource | None = None
    core: CoreSource | None = None
    timeout: Duration = timedelta(minutes=10)
    """The longest task. Also the pods' grace period, unless they set one."""
    id_from: IdSource | None = None
    sticky_header: HeaderName | None = None
    """Tasks with one value of this header stay on one track, and are sampled together."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.jetstream is None) == (self.core is None):
            raise ValueError("name either jetstream or core")
        return self

    @property
    def address(self) -> tuple[str, str]:
        """The stream and the consumer, or the subject and the queue."""
        if self.core:
            return self.core.subject, self.core.queue
        assert self.jetstream
        return self.jetstream.stream, self.jetstream.consumer


_GAUGE_HELP = (
    "a gauge gives no task counts, which Sequential needs: name a counter or histogram, or set "
    "method: Threshold"
)


def _each_custom_series(condition: str, message: str) -> JsonDict:
    custom = "self.prometheus.series.custom"
    holds = condition.format(series=f"{custom}[name]")
    return rule(
        f"!self.?prometheus.?series.?custom.hasValue() || {custom}.all(name, {holds})",
        message,
        ".prometheus.series.custom",
    )


class Analysis(Model):
    """How the canary is judged."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule("duration(self.interval) >= duration('1s')", "must be at least 1s", ".interval"),
            rule("duration(self.burst) >= duration('1s')", "must be at least 1s", ".burst"),
            *(
                rule(
                    "self.method != 'Sequential' || "
                    f"!self.?prometheus.?series.?{metric}.?gauge.hasValue()",
                    _GAUGE_HELP,
                    f".prometheus.series.{metric}.gauge",
                )
                for metric in Metric
            ),
            _each_custom_series("self.method != 'Sequential' || !has({series}.gauge)", _GAUGE_HELP),
            _each_custom_series(
                "name in self.metrics.custom && (self.metrics.custom[name].type == 'Rate' ? "
                "!has({series}.histogram) : !has({series}.counter))",
                "each must be in metrics.custom, with a counter for a Rate and a histogram for a "
                "Mean",
            ),
        )
    )

    method: Literal["Sequential", "Threshold"] = "Sequential"
    """`Sequential` decides as soon as the evidence allows. `Threshold` is a fixed rule."""
    interval: Duration = timedelta(seconds=10)
    """How often new evidence is read."""
    burst: Duration = DEFAULT_BURST
    """How long a run of bad luck on one track may last. Short of gross harm, a rollback takes five
    of these."""
    prometheus: PrometheusSource | None = None
    metrics: MetricLimits = MetricLimits()


class Canary(Model):
    """How a new revision is tried on a share of real tasks."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "self.weights.isSorted() && "
                "self.weights.all(w, self.weights.indexOf(w) == self.weights.lastIndexOf(w))",
                "each weight must be greater than the one before",
                ".weights",
            ),
            MAX_DURATION_RULE,
        )
    )

    weights: Annotated[
        tuple[Annotated[int, Field(ge=1, le=99)], ...], Field(min_length=1, max_length=10)
    ] = (10, 25, 50)
    """The canary's share of tasks, in percent. It rises while no verdict and no harm shows."""
    step_duration: Duration = timedelta(hours=2)
    """The time served at one weight before the next."""
    min_duration: Duration = timedelta(hours=2)
    """Never promote sooner. A rollback does not wait for it, except under `Threshold`."""
    max_duration: Duration = timedelta(hours=24)
    """After this much time served without a verdict, `onInconclusive` applies."""
    min_tasks: Annotated[int, Field(ge=1, le=100_000_000)] = 20
    """Never promote on fewer canary tasks."""
    on_inconclusive: Literal["Hold", "Rollback", "PromoteIfNoHarm"] = "Hold"
    """`Hold` returns to the first weight and waits. `PromoteIfNoHarm` is recorded as unproven."""
    on_failure: Literal["Rollback", "Hold"] = "Rollback"
    """What a failed metric does. `Hold` ends the canary's share, keeps its pods, and waits."""
    promotion: Literal["Automatic", "Manual"] = "Automatic"
    """`Manual` waits for a promote request after the canary has passed."""
    overrides: Overrides = Overrides()
    analysis: Analysis = Analysis()


class Spec(Model):
    """The agent, where its tasks come from, and how a new revision is released."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "duration(self.progressDeadline) >= duration('1s')",
                "must be at least 1s",
                ".progressDeadline",
            ),
            rule(
                "!has(self.shadow) || has(self.isolation)",
                "is required with shadow (`isolation: {}` keeps nothing of production's)",
                ".isolation",
            ),
            rule(
                "!has(self.checks) || has(self.isolation)",
                "is required with checks (`isolation: {}` keeps nothing of production's)",
                ".isolation",
            ),
            rule(
                "!has(self.drills) || has(self.isolation)",
                "is required with drills (`isolation: {}` keeps nothing of production's)",
                ".isolation",
            ),
        )
    )

    replicas: Annotated[int, Field(ge=0, le=10_000)] = 1
    """Stable pods. The canary's pods come on top, in proportion to its weight."""
    paused: bool = False
    """Start no stage, raise no weight and promote nothing. Rollback stays armed."""
    template: PodTemplate
    """An ordinary pod template. A change to it, or to a ConfigMap it uses, starts a rollout."""
    live_config_maps: Annotated[
        tuple[Annotated[str, Field(min_length=1, max_length=253)], ...], Field(max_length=64)
    ] = ()
    """ConfigMaps that all tracks share as they are, outside the revision."""
    approved_revision: RevisionId | None = None
    """While there is no stable, as on a rebuilt cluster, no other revision starts."""
    progress_deadline: Duration = timedelta(minutes=10)
    """How long new pods may take to get ready and pull from their lane."""
    tasks: Tasks
    canary: Canary = Canary()
    isolation: Isolation | None = None
    checks: Checks | None = None
    shadow: Shadow | None = None
    validators: Validators = Validators()
    drills: Drills | None = None
