"""The router's Prometheus series. They are read on a scrape, and go away with their route."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from nats.aio.client import Client
from prometheus_client import REGISTRY
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rollout_backends.names import Names
from rollout_router.line import Line

_PREFIX = "agentrollout_router_"

_ReadLines = Callable[[], Mapping[Names, Line]]


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(_PREFIX + name, meaning, labels=["namespace", "rollout", *labels])


class RouterMetrics(Collector):
    def __init__(self) -> None:
        self._connections: dict[Client, _ReadLines] = {}

    @contextlib.contextmanager
    def showing(self, client: Client, lines: _ReadLines) -> Iterator[None]:
        self._connections[client] = lines
        try:
            yield
        finally:
            self._connections.pop(client, None)

    def collect(self) -> Iterator[Metric]:
        # A copy, because a scrape may run on another thread.
        connections = self._connections.copy()
        lines = {names: line for own in connections.values() for names, line in own().items()}
        live = sum(client.is_connected for client in connections)
        yield GaugeMetricFamily(_PREFIX + "connections", "NATS connections that are up", live)
        tasks = _counter("tasks", "Tasks stored in a lane, by `track`", "track")
        spilled = _counter("spilled_tasks", "Tasks in the canary's share that went to stable")
        moved = _counter("moved_tasks", "Tasks moved out of a lane, `to` stable or dead", "to")
        failures = _counter("store_failures", "Tries to store a task that had to be repeated")
        turned_away = _counter("turned_away_tasks", "Core tasks with no stable pod, or no room")
        for names, line in lines.items():
            whose, totals = [names.namespace, names.rollout], line.totals
            for track, count in totals.stored.items():
                tasks.add_metric([*whose, track], count)
            moved.add_metric([*whose, "stable"], totals.moved_from["canary"])
            moved.add_metric([*whose, "dead"], totals.moved_from["stable"])
            spilled.add_metric(whose, totals.spilled)
            failures.add_metric(whose, totals.store_failures)
            turned_away.add_metric(whose, totals.turned_away)
        yield from (tasks, spilled, moved, failures, turned_away)


METRICS = RouterMetrics()
REGISTRY.register(METRICS)
