"""The Prometheus series that a Worker exports."""

import logging
from collections.abc import Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Summary

from agentrollout import contract
from agentrollout.contract import Outcome, ResultRecord

logger = logging.getLogger("agentrollout")


class TaskMetrics:
    """The six metrics' series exist from the start, so that a first increase can be seen."""

    def __init__(self, registry: CollectorRegistry, labels: Mapping[str, str]) -> None:
        def histogram(name: str, meaning: str, buckets: list[float]) -> Histogram:
            return Histogram(name, meaning, labels, buckets=buckets, registry=registry).labels(
                **labels
            )

        def squares(name: str) -> Counter:
            meaning = f"The sum of the squares of {name}"
            counter = Counter(name + contract.SQUARES_SUFFIX, meaning, labels, registry=registry)
            return counter.labels(**labels)

        tasks = Counter(
            contract.SERIES_TASKS,
            "Tasks finished, on their first attempt",
            [*labels, contract.OUTCOME_LABEL],
            registry=registry,
        )
        self._tasks = {name: tasks.labels(*labels.values(), name) for name in get_args(Outcome)}
        self._duration = histogram(
            contract.SERIES_DURATION, "The time a task took", [2.0**n for n in range(-4, 13)]
        )
        self._duration_squares = squares(contract.SERIES_DURATION)
        self._tokens = histogram(
            contract.SERIES_TOKENS, "The tokens a task used", [2.0**n for n in range(7, 22)]
        )
        self._token_squares = squares(contract.SERIES_TOKENS)
        parts = Counter(
            contract.SERIES_TOKEN_PARTS,
            "Tasks that reported their input tokens, or their output tokens",
            [*labels, contract.PART_LABEL],
            registry=registry,
        )
        self._token_parts = [parts.labels(*labels.values(), part) for part in contract.TOKEN_PARTS]
        self._context = histogram(
            contract.SERIES_CONTEXT,
            "The share of the context window a task used",
            [0.25, 0.5, 0.75, 0.85, 0.95],
        )
        self._own = _OwnMetrics(registry, labels)

    def observe(self, record: ResultRecord) -> None:
        if not record.is_first_attempt:
            return
        self._tasks[record.outcome].inc()
        if record.duration_ms is not None:
            self._duration.observe(record.duration_ms / 1000)
            self._duration_squares.inc((record.duration_ms / 1000) ** 2)
        if record.tokens is not None:
            self._tokens.observe(record.tokens)
            self._token_squares.inc(record.tokens**2)
        for part, tokens in zip(
            self._token_parts, (record.input_tokens, record.output_tokens), strict=True
        ):
            if tokens is not None:
                part.inc()
        if record.context_used is not None:
            self._context.observe(record.context_used)
        for name, value in (record.metrics or {}).items():
            if value is not None:
                self._own.observe(name, float(value))


class _OwnMetrics:
    """Only the rollout knows which are rates, so a 0 or 1 is counted both ways."""

    def __init__(self, registry: CollectorRegistry, labels: Mapping[str, str]) -> None:
        named, series = [*labels, contract.METRIC_LABEL], contract.SERIES_METRIC
        self._labels = tuple(labels.values())
        self._names: set[str] = set()
        self._has_warned = False
        self._values = Summary(series, "The agent's own metrics", named, registry=registry)
        self._squares = Counter(
            series + contract.SQUARES_SUFFIX, "The sum of their squares", named, registry=registry
        )
        self._flags = Counter(
            contract.SERIES_FLAGS,
            "Tasks on which one of the agent's own metrics was true, or false",
            [*named, contract.FLAG_LABEL],
            registry=registry,
        )

    def observe(self, name: str, value: float) -> None:
        if not self._admits(name):
            return
        # In this order, so that no scrape sees a new count without its squares or its events.
        self._squares.labels(*self._labels, name).inc(value**2)
        self._values.labels(*self._labels, name).observe(value)
        if value in (0, 1):
            self._flags.labels(*self._labels, name, "true").inc(value)
            self._flags.labels(*self._labels, name, "false").inc(1 - value)

    def _admits(self, name: str) -> bool:
        if len(self._names) < contract.MAX_EXPORTED_METRICS:
            self._names.add(name)
        elif name not in self._names and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Only the first %d names in `metrics` are exported to Prometheus. Use fewer.",
                contract.MAX_EXPORTED_METRICS,
            )
        return name in self._names
