"""Which Prometheus series give the metrics."""

from typing import Annotated

from pydantic import ConfigDict, Field

from rollout_api.metrics import MAX_CUSTOM_METRICS, MetricName
from rollout_api.model import DnsLabel, LabelName, Model, matching, rule, rules

_NAME = "[a-zA-Z_:][a-zA-Z0-9_:]*"
_NAME_HELP = "may hold only letters, digits, _ and :, with no digit first"

SeriesName = Annotated[str, matching(f"^{_NAME}$", 200, f"a series name {_NAME_HELP}")]
Labels = Annotated[dict[LabelName, Annotated[str, Field(max_length=256)]], Field(max_length=16)]


class CounterSeries(Model):
    counter: SeriesName
    """A counter that rises by one for each finished task."""
    labels: Labels = {}
    """Only series with these label values."""


class RateSeries(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule("has(self.counter) != has(self.gauge)", "name either a counter or a gauge")
        )
    )

    counter: SeriesName | None = None
    """A counter of the tasks that ended this way."""
    gauge: SeriesName | None = None
    """A gauge of the rate itself, from 0 to 1. `Threshold` only."""
    labels: Labels = {}
    """Only series with these label values."""


class MeanSeries(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule("has(self.histogram) != has(self.gauge)", "name either a histogram or a gauge")
        )
    )

    histogram: SeriesName | None = None
    """A histogram with one observation a task, named without `_bucket`, `_sum` or `_count`."""
    gauge: SeriesName | None = None
    """A gauge of the mean itself. `Threshold` only."""
    labels: Labels = {}
    """Only series with these label values."""


class CustomSeries(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "[has(self.counter), has(self.histogram), has(self.gauge)].exists_one(it, it)",
                "name one of counter, histogram and gauge",
            )
        )
    )

    counter: SeriesName | None = None
    """For a `Rate`: a counter of the tasks of which it is true."""
    histogram: SeriesName | None = None
    """For a `Mean`: a histogram with one observation a task."""
    gauge: SeriesName | None = None
    """A gauge of the rate or mean itself. `Threshold` only."""
    labels: Labels = {}
    """Only series with these label values."""


class Series(Model):
    """Your own series, in place of the SDK's. A metric that is left out is not judged."""

    tasks: CounterSeries
    """All finished tasks, whatever their outcome."""
    completion_rate: RateSeries | None = None
    """The tasks that were completed."""
    error_rate: RateSeries | None = None
    """The tasks that errored."""
    escalation_rate: RateSeries | None = None
    """The tasks that were escalated."""
    task_duration: MeanSeries | None = None
    """The time a task takes, in seconds."""
    token_usage: MeanSeries | None = None
    """The tokens a task uses."""
    context_utilization: MeanSeries | None = None
    """The share of the context window that a task uses, from 0 to 1."""
    custom: (
        Annotated[dict[MetricName, CustomSeries], Field(max_length=MAX_CUSTOM_METRICS)] | None
    ) = None
    """Your own metrics, by their names in `metrics.custom`."""


class TrackSeries(Model):
    prefix: Annotated[str, matching(f"^({_NAME})?$", 64, f"a prefix {_NAME_HELP}")] = ""
    """Goes before each series name, as in `canary_tasks_total`."""
    labels: Labels = {}
    """Label values that select this track's series."""


class SeriesByTrack(Model):
    """How to tell the tracks apart. Default: by the labels `rollout` and `track`."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "self.stable.prefix != self.canary.prefix || self.stable.labels.exists(n, "
                "n in self.canary.labels && self.canary.labels[n] != self.stable.labels[n])",
                "stable and canary need different prefixes, or different values of one label",
            )
        )
    )

    stable: TrackSeries = TrackSeries()
    """What marks stable's series."""
    canary: TrackSeries = TrackSeries()
    """What marks the canary's series."""


class PrometheusSource(Model):
    """Read the evidence from Prometheus. Without this, it is read from result records."""

    connection: DnsLabel = "default"
    """A Prometheus connection named in the operator's configuration."""
    series: Series | None = None
    tracks: SeriesByTrack | None = None
