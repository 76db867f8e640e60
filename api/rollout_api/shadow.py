"""The optional stage before the canary: the candidate works on copies of real tasks."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from rollout_api.cron import SCHEDULE_RULE
from rollout_api.isolation import ObjectName, ObjectNames
from rollout_api.model import MAX_DURATION_RULE, Duration, Model, rule, rules
from rollout_api.stores import Store

HISTORY_DAYS = 30
MAX_REPLAY = 100_000

AlignBy = Literal["Strict", "Unordered", "WritingTools", "Outcome"]
# Atomic, so that server-side apply never blends two owners' schemas.
JsonSchema = Annotated[
    dict[str, Any], Field(max_length=256, json_schema_extra={"x-kubernetes-map-type": "atomic"})
]


class HighRisk(Model):
    """What makes a change high-risk, so that it is shadowed. Any one is enough."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "size(self.env) > 0 || size(self.configMaps) > 0 || has(self.annotation)",
                "name env, configMaps or annotation, or leave `when` out to shadow every change",
            )
        )
    )

    env: ObjectNames = ()
    """A change to one of these environment variables."""
    config_maps: ObjectNames = ()
    """A change to one of these ConfigMaps. A name may end in `*`."""
    annotation: ObjectName | None = None
    """The template has this annotation, with any value but `false`."""


class ShadowRules(Model):
    """How pairs of results are compared. `agentrollout compare` takes the same."""

    method: Literal["Sequential", "Threshold"] = "Sequential"
    """`Sequential` runs stable as a control beside the shadow. `Threshold` is a fixed rule."""
    alignment: Annotated[float, Field(gt=0, le=1)] = 0.90
    """The least alignment with production: under `Sequential`, as a multiple of the control's."""
    align_by: AlignBy = "Strict"
    """Which tool calls must agree: all in order, all in any order, those that write, or none."""
    read_only_tools: Annotated[tuple[ObjectName, ...], Field(max_length=256)] = ()
    """For `WritingTools`, where records do not say which tools write. All others do."""
    task_token_budget: Annotated[int, Field(ge=1, le=10**15)] | None = None
    """Two results are aligned only if both are within this many tokens, or both past it."""
    output_schema: JsonSchema | None = None
    """A JSON Schema that a result's `output` must satisfy. Write `type: "null"` for `const: null`,
    which client-side `kubectl apply` drops."""
    max_new_failures: Annotated[int, Field(ge=0, le=10**9)] = 5
    """`Threshold`: the most tasks that production completed and the shadow failed."""
    max_added_latency: Duration = timedelta(milliseconds=500)
    """`Threshold`: the most that the mean duration may grow."""

    @property
    def has_control(self) -> bool:
        return self.method == "Sequential"


class Shadow(ShadowRules):
    """Try a high-risk revision on copies of real tasks before its canary."""

    model_config = ConfigDict(json_schema_extra=rules(SCHEDULE_RULE, MAX_DURATION_RULE))

    when: HighRisk | None = None
    schedule: Annotated[str, Field(min_length=1, max_length=128)] = "0 * * * *"
    """When results are compared: a cron expression in UTC, or such as `@every 5m`."""
    replay: Annotated[int, Field(ge=0, le=MAX_REPLAY)] = 0
    """Start this many tasks in the past."""
    replicas: Annotated[int, Field(ge=1, le=100)] = 1
    """Pods for the shadow, and as many for the control."""
    concurrency: Annotated[int, Field(ge=1, le=1000)] = 32
    """The most tasks that the shadow works on at once, if its pods take that many. So does the
    control."""
    sample_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of tasks that is copied: of sticky keys, where tasks have one."""
    max_tokens: Annotated[int, Field(ge=1, le=10**15)] | None = None
    """Stop once the shadow and the control together have used this many tokens."""
    history_megabytes: Annotated[int, Field(ge=8, le=100_000)] = 128
    """The most that the copies of tasks may take in NATS. A run's mirror takes 1.25x that."""
    min_pairs: Annotated[int, Field(ge=1, le=100_000_000)] = 300
    """Never go on to the canary on fewer tasks."""
    min_duration: Duration = timedelta(hours=1)
    """Never go on to the canary sooner."""
    max_duration: Duration = timedelta(hours=72)
    """After this long without a verdict, the shadow stops and the rollout holds."""
    on_changed: Literal["Hold", "Canary"] = "Hold"
    """What happens when harm is ruled out but behaviour has changed."""
    store: Store = Store()
