"""Which series hold a track's evidence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from agentrollout import contract
from rollout_api.connections import PrometheusConnection
from rollout_api.metrics import Definition, Metric, MetricLimits
from rollout_api.series import (
    CounterSeries,
    CustomSeries,
    MeanSeries,
    PrometheusSource,
    RateSeries,
    Series,
    TrackSeries,
)
from rollout_backends.prometheus.promql import Selector


@dataclass(frozen=True)
class Scope:
    namespace: str
    rollout: str
    stable_revision: str
    canary_revision: str
    limits: MetricLimits = field(default_factory=MetricLimits)
    """They say which metrics are read."""


@dataclass(frozen=True)
class Histogram:
    base: Selector
    """Nothing has this name unless the histogram is really a gauge or a summary."""
    count: Selector
    total: Selector
    squares: Selector | None
    buckets: Selector | None

    @property
    def counters(self) -> list[Selector]:
        return [part for part in (self.count, self.total, self.squares, self.buckets) if part]


@dataclass(frozen=True)
class TrackSelectors:
    tasks: Selector
    events: Mapping[str, Selector]
    histograms: Mapping[str, Histogram]
    gauges: Mapping[str, Selector]
    token_parts: Mapping[str, Selector]
    named_by_user: bool
    judged: Mapping[str, Definition]

    @cached_property
    def counters(self) -> list[Selector]:
        parts = (part for histogram in self.histograms.values() for part in histogram.counters)
        return [self.tasks, *self.events.values(), *parts, *self.token_parts.values()]

    @cached_property
    def selector(self) -> Selector:
        """One selector that covers all the others, so that one request reads the whole track."""
        parts = [*self.counters, *self.gauges.values()]
        if self.named_by_user:
            parts += [histogram.base for histogram in self.histograms.values()]
        names = dict.fromkeys(name for part in parts for name in part.names)
        shared = (m for m in self.tasks.matchers if all(m in part.matchers for part in parts))
        return Selector(tuple(names), tuple(shared))

    @cached_property
    def labels_within_a_process(self) -> frozenset[str]:
        """Series that differ only in these are taken to come from one process."""
        used = {matcher for counter in self.counters for matcher in counter.matchers}
        return frozenset({"__name__", "le", *(n for n, _ in used - set(self.selector.matchers))})


def _outcome(outcome: contract.Outcome) -> RateSeries:
    return RateSeries(counter=contract.SERIES_TASKS, labels={contract.OUTCOME_LABEL: outcome})


_SDK_SERIES = Series(
    tasks=CounterSeries(counter=contract.SERIES_TASKS),
    completion_rate=_outcome("completed"),
    error_rate=_outcome("errored"),
    escalation_rate=_outcome("escalated"),
    task_duration=MeanSeries(histogram=contract.SERIES_DURATION),
    token_usage=MeanSeries(histogram=contract.SERIES_TOKENS),
    context_utilization=MeanSeries(histogram=contract.SERIES_CONTEXT),
)


def queries(
    connection: PrometheusConnection, source: PrometheusSource, scope: Scope
) -> tuple[str, ...]:
    """The selectors that are read: stable's, then the canary's."""
    return tuple(str(track.selector) for track in both_tracks(connection, source, scope))


def both_tracks(
    connection: PrometheusConnection, source: PrometheusSource, scope: Scope
) -> tuple[TrackSelectors, TrackSelectors]:
    """Stable, then the canary."""

    def track(name: str, revision: str, chosen: TrackSeries | None) -> TrackSelectors:
        chosen = chosen or TrackSeries(labels={"rollout": scope.rollout, "track": name})
        fence = connection.namespace_label
        matchers = [(fence, scope.namespace)] if fence else []
        matchers += chosen.labels.items()
        if source.series is None:
            matchers.append(("revision", revision))
        return _track(source.series, chosen.prefix, matchers, scope.limits)

    return (
        track("stable", scope.stable_revision, source.tracks.stable if source.tracks else None),
        track("canary", scope.canary_revision, source.tracks.canary if source.tracks else None),
    )


def _track(
    own: Series | None, prefix: str, matchers: list[tuple[str, str]], limits: MetricLimits
) -> TrackSelectors:
    def select(name: str, labels: Mapping[str, str]) -> Selector:
        return Selector((prefix + name,), tuple(dict.fromkeys([*matchers, *labels.items()])))

    def histogram(metric: str, name: str, labels: Mapping[str, str]) -> Histogram:
        needs_spread = metric != Metric.CONTEXT_UTILIZATION
        squares = select(name + contract.SQUARES_SUFFIX, labels)
        return Histogram(
            base=select(name, labels),
            count=select(f"{name}_count", labels),
            total=select(f"{name}_sum", labels),
            squares=squares if needs_spread and not own else None,
            buckets=select(f"{name}_bucket", labels) if needs_spread and own else None,
        )

    series, judged = own or _SDK_SERIES, {each.name: each for each in limits.definitions()}
    chosen: dict[str, RateSeries | MeanSeries | CustomSeries | None] = {
        **{metric: getattr(series, metric.name.lower()) for metric in Metric},
        **(series.custom or {}),
    }
    events, histograms, gauges = {}, {}, {}
    for metric, named in chosen.items():
        # The SDK's outcomes come with its task counter, and an outage shows in them.
        if metric not in judged and (own or not isinstance(named, RateSeries)):
            continue
        if isinstance(named, RateSeries | CustomSeries) and named.counter:
            events[metric] = select(named.counter, named.labels)
        elif isinstance(named, MeanSeries | CustomSeries) and named.histogram:
            histograms[metric] = histogram(metric, named.histogram, named.labels)
        elif named and named.gauge:
            gauges[metric] = select(named.gauge, named.labels)
    for custom in () if own else limits.custom_definitions():
        labels = {contract.METRIC_LABEL: custom.name}
        if custom.shape == "Mean":
            histograms[custom.name] = histogram(custom.name, contract.SERIES_METRIC, labels)
        else:
            # Out of the tasks that report it, as in result records, and not out of all tasks.
            either = select(contract.SERIES_FLAGS, labels)
            true = select(contract.SERIES_FLAGS, labels | {contract.FLAG_LABEL: "true"})
            histograms[custom.name] = Histogram(either, either, true, squares=None, buckets=None)
    tasks = select(series.tasks.counter, series.tasks.labels)
    parts: dict[str, Selector] = {
        part: select(contract.SERIES_TOKEN_PARTS, {contract.PART_LABEL: part})
        for part in (() if own or limits.token_usage.disabled else contract.TOKEN_PARTS)
    }
    return TrackSelectors(tasks, events, histograms, gauges, parts, own is not None, judged)
