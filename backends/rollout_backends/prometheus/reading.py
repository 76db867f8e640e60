"""Reads what both tracks finished in a window. It keeps no state between reads."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

from rollout_analyzers.staging import at_second
from rollout_api.connections import PrometheusConnection
from rollout_api.evidence import Stage
from rollout_api.metrics import SHAPES
from rollout_api.series import PrometheusSource
from rollout_backends.errors import UnavailableError
from rollout_backends.prometheus import checks
from rollout_backends.prometheus.client import Client, milliseconds
from rollout_backends.prometheus.history import RECENT_MINUTES, fetch_history, has_later_samples
from rollout_backends.prometheus.samples import TimeSeries, Window, select
from rollout_backends.prometheus.summing import sample_of
from rollout_backends.prometheus.tracks import Scope, TrackSelectors, both_tracks

# Not the loop's own pool: a Prometheus that hangs would fill it, and name lookups wait there too.
_THREADS = ThreadPoolExecutor(max_workers=16, thread_name_prefix="prometheus")
# Bursts and outages show only in how the tracks differ from one minute to the next.
_PIECE_MILLISECONDS = 60_000
_MOST_PIECES = 16


async def read_increase(
    connection: PrometheusConnection,
    source: PrometheusSource,
    scope: Scope,
    start: datetime,
    end: datetime,
    *,
    needs_counts: bool,
    stable_only: bool = False,
) -> Stage:
    """What was first scraped after `start`, up to and including `end`.

    Adjoining windows add up exactly. `needs_counts` refuses series that Sequential cannot weigh.
    """
    stable, canary = both_tracks(connection, source, scope)
    window = Window(milliseconds(start), milliseconds(end))

    def read() -> Stage:
        with closing(Client(connection, scope.namespace)) as client:
            return _read(client, stable, canary, window, needs_counts, stable_only)

    return await asyncio.get_running_loop().run_in_executor(_THREADS, read)


def _read(
    client: Client,
    stable: TrackSelectors,
    canary: TrackSelectors,
    window: Window,
    needs_counts: bool,
    stable_only: bool,
) -> Stage:
    def check(history: list[TimeSeries], track: TrackSelectors) -> None:
        checks.check_values(history, track, window)
        if needs_counts:
            # All of a track's pods run the same code, so the last one scraped speaks for them.
            newest = max(history, key=lambda series: series.points[-1].time, default=None)
            types = client.declared_types(newest.labels) if newest and track.named_by_user else {}
            checks.check_counts(history, track, window, types)
        checks.check_consistency(history, track)

    on_stable = fetch_history(client, stable, window)
    # A gap that has ended is no outage: its tasks show in the first sample after it, and the
    # caller has to get past the gap to reach them.
    if not select(on_stable, stable.tasks) and not has_later_samples(client, stable.tasks, window):
        raise UnavailableError(
            "NoData",
            f"{stable.tasks} has had no samples for {RECENT_MINUTES} minutes. "
            "Check that Prometheus scrapes the stable pods, and that they have these labels.",
        )
    on_canary = [] if stable_only else fetch_history(client, canary, window)
    check(on_stable, stable)
    check(on_canary, canary)
    # Taken for zero on both tracks, a misspelt counter would pass its check.
    absent = {
        metric
        for metric in stable.events.keys() - SHAPES.keys()
        if not select(on_stable, stable.events[metric])
        and not select(on_canary, canary.events[metric])
    }
    stable, canary = _without_events(stable, absent), _without_events(canary, absent)
    stage = Stage()
    for piece in _pieces(window):
        both = Stage(
            stable=sample_of(on_stable, stable, piece), canary=sample_of(on_canary, canary, piece)
        )
        stage += at_second(both, piece.end // 1000)
    if stable.named_by_user and (stage.stable.tasks or stage.canary.tasks):
        checks.check_named_series_exist((stable, on_stable), (canary, on_canary))
    return stage


def _without_events(track: TrackSelectors, metrics: set[str]) -> TrackSelectors:
    return replace(track, events={m: s for m, s in track.events.items() if m not in metrics})


def _pieces(window: Window) -> list[Window]:
    length = window.end - window.start
    count = min(max(length // _PIECE_MILLISECONDS, 1), _MOST_PIECES)
    edges = (window.start + length * n // count for n in range(count + 1))
    return [Window(start, end) for start, end in pairwise(edges)]
