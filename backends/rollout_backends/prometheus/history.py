"""Fetches a track's samples in a window, and enough from before it to difference them."""

from dataclasses import replace

from rollout_backends.prometheus.client import Client
from rollout_backends.prometheus.promql import Selector
from rollout_backends.prometheus.samples import Key, TimeSeries, Window, select
from rollout_backends.prometheus.tracks import TrackSelectors

_MINUTE = 60_000
RECENT_MINUTES = 5
# A series with no sample for this long is new. Prometheus keeps 15 days by default.
_MEMORY = 14 * 24 * 60 * _MINUTE
# How far back raw samples are read to find a restart that a series was absent for.
_RESTART_MEMORY = 6 * 60 * _MINUTE
# More would make the URL too long for common proxies.
_MAX_NAMED_INSTANCES = 50


def fetch_history(client: Client, track: TrackSelectors, window: Window) -> list[TimeSeries]:
    """One request as a rule, two when a series begins, and three when one comes back."""
    since = window.start - RECENT_MINUTES * _MINUTE
    recent = client.samples(track.selector, Window(since, window.end))
    unexplained = [
        series
        for series in select(recent, *track.counters)
        if window.holds(series.points[0]) and series.points[0].value
    ]
    if not unexplained:
        return recent

    selector = _on_targets_of(unexplained, track.selector)
    earlier = _by_key(client.last_values(selector, Window(since - _MEMORY, since)))
    returned = [s for s in unexplained if s.key() in earlier and _came_late(s, recent)]
    if returned:
        # A counter that is created on first use is absent after a restart, and may come back at
        # its old value. Only the task counter's past shows that it started again from zero.
        names = sorted({*track.tasks.names, *(series.name for series in returned)})
        selector = _on_targets_of(returned, track.selector.named(*names))
        earlier |= _by_key(client.samples(selector, Window(since - _RESTART_MEMORY, since)))
    return [
        replace(series, points=past.points + series.points)
        if (past := earlier.get(series.key()))
        else series
        for series in recent
    ]


def has_later_samples(client: Client, selector: Selector, window: Window) -> bool:
    return bool(client.last_values(selector, Window(window.end, window.end + _MEMORY)))


def _came_late(series: TimeSeries, history: list[TimeSeries]) -> bool:
    """Whether its target was scraped without it."""
    return any(
        other.instance == series.instance and other.points[0].time < series.points[0].time
        for other in history
    )


def _on_targets_of(history: list[TimeSeries], selector: Selector) -> Selector:
    instances = tuple(sorted({series.instance for series in history}))
    return replace(selector, instances=instances if len(instances) <= _MAX_NAMED_INSTANCES else ())


def _by_key(history: list[TimeSeries]) -> dict[Key, TimeSeries]:
    return {series.key(): series for series in history}
