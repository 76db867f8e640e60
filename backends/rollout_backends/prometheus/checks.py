"""Finds series that would give wrong evidence, and says what is wrong with them."""

from collections.abc import Mapping

from rollout_api.metrics import SHAPES
from rollout_backends.errors import RefusedError, UnavailableError
from rollout_backends.prometheus.promql import Selector
from rollout_backends.prometheus.samples import TimeSeries, Window, select
from rollout_backends.prometheus.tracks import TrackSelectors

# Past any real sum, and small enough to square.
_LARGEST = 1e100


def check_values(history: list[TimeSeries], track: TrackSelectors, window: Window) -> None:
    for series in select(history, *track.counters):
        _check_range(series, _values_used(series, window), _LARGEST)
    for metric, gauge in track.gauges.items():
        largest = 1 if track.judged[metric].shape == "Rate" else _LARGEST
        for series in select(history, gauge):
            _check_range(series, series.values_in(window), largest)


def check_consistency(history: list[TimeSeries], track: TrackSelectors) -> None:
    tasks = select(history, track.tasks)
    finished = sum(series.points[-1].value for series in tasks)
    scraped: dict[str, int] = {}
    for series in tasks:
        scraped[series.instance] = max(series.points[-1].time, scraped.get(series.instance, 0))
    for metric, counter in track.events.items():
        # A series that its target has stopped exporting may be left over from before a restart.
        events = sum(
            series.points[-1].value
            for series in select(history, counter)
            if series.points[-1].time >= scraped.get(series.instance, 0)
        )
        if events > finished:
            raise UnavailableError(
                "BadData",
                f"{counter} has counted {events:,.0f} events for {metric}, but {track.tasks} only "
                f"{finished:,.0f} tasks. Each must count a task at most once.",
            )
    for histogram in track.histograms.values():
        if select(history, histogram.count) and not select(history, histogram.total):
            raise UnavailableError(
                "BadData", f"{histogram.total} has no samples, though its _count has. Export both."
            )


def check_counts(
    history: list[TimeSeries], track: TrackSelectors, window: Window, types: Mapping[str, str]
) -> None:
    """Refuse what cannot say how many tasks stand behind a number, or how they scatter."""
    for gauge in track.gauges.values():
        raise _refusal(gauge, "is a gauge", "Name a counter or a histogram")
    counts = [histogram.count for histogram in track.histograms.values()]
    for counter in (track.tasks, *track.events.values(), *counts):
        fix = "Name a counter that rises by one for each task"
        for series in select(history, counter):
            if types.get(series.name) == "gauge":
                raise _refusal(counter, "is a gauge", fix)
            if not all(value.is_integer() for value in _values_used(series, window)):
                raise _refusal(counter, "has fractional values, like a rate", fix)
    for histogram in track.histograms.values():
        fix = "Name a histogram with one observation a task"
        if not select(history, histogram.count):
            if select(history, histogram.base):
                raise _refusal(histogram.base, "is a gauge or a rate, not a histogram", fix)
        elif histogram.buckets and not select(history, histogram.buckets):
            raise _refusal(histogram.base, "has no buckets, like a summary", fix)
        elif histogram.squares and not select(history, histogram.squares):
            fix = "Export it, or name the histogram in prometheus.series"
            raise _refusal(histogram.squares, "has no samples", fix)


def check_named_series_exist(*tracks: tuple[TrackSelectors, list[TimeSeries]]) -> None:
    """Otherwise a misspelt name would pass for a metric that the agent does not report."""
    sought: dict[str, list[Selector]] = {}
    found = set()
    for track, history in tracks:
        counts = {metric: histogram.count for metric, histogram in track.histograms.items()}
        for metric, selector in {**counts, **track.gauges}.items():
            sought.setdefault(metric, []).append(selector)
            if select(history, selector) or track.judged[metric].limits.advisory:
                found.add(metric)
    for metric, selectors in sought.items():
        if metric not in found:
            field = metric if metric in SHAPES else f"custom.{metric}"
            raise UnavailableError(
                "NoData",
                f"Tasks have finished, but {' and '.join(map(str, selectors))} have no samples. "
                f"Correct prometheus.series.{field}, or leave it out.",
            )


def _values_used(series: TimeSeries, window: Window) -> list[float]:
    inside = series.values_in(window)
    before = [point.value for point in series.points if point.time <= window.start]
    return before[-1:] + inside if inside else []


def _check_range(series: TimeSeries, values: list[float], largest: float) -> None:
    for value in values:
        if not 0 <= value <= largest:
            wanted = "a rate from 0 to 1" if largest == 1 else "finite and not negative"
            where = f" on {series.instance}" if series.instance else ""
            raise UnavailableError(
                "BadData",
                f"{series.name}{where} has the value {value:g}, but must be {wanted}. "
                "Fix what exports it.",
            )


def _refusal(selector: Selector, problem: str, fix: str) -> RefusedError:
    return RefusedError(
        "SeriesCannotGiveCounts",
        f"{selector} {problem}, so Sequential cannot weigh it. {fix}, or set method: Threshold.",
    )
