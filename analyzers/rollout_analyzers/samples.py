"""Adding results up into the Sample that the canary's analyzers take."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from rollout_api.evidence import Sample, Sums
from rollout_api.metrics import Definition, Metric

_RATES = {
    "completed": Metric.COMPLETION_RATE,
    "errored": Metric.ERROR_RATE,
    "escalated": Metric.ESCALATION_RATE,
}


class Measured(Protocol):
    @property
    def outcome(self) -> str: ...
    @property
    def duration_ms(self) -> float | None: ...
    @property
    def tokens(self) -> int | None: ...
    @property
    def input_tokens(self) -> int | None: ...
    @property
    def output_tokens(self) -> int | None: ...
    @property
    def context_used(self) -> float | None: ...
    @property
    def metrics(self) -> Mapping[str, bool | float | None] | None: ...


class SumsBuilder:
    __slots__ = ("_count", "_squares", "_total")

    def __init__(self, start: Sums) -> None:
        self._count, self._total, self._squares = start.count, start.total, start.squares

    def add(self, value: float) -> None:
        self._count += 1
        self._total += value
        self._squares += value * value

    def build(self, *, squares: bool = True) -> Sums:
        return Sums(count=self._count, total=self._total, squares=self._squares if squares else 0)


class SampleBuilder:
    def __init__(self, start: Sample | None = None, custom: Sequence[Definition] = ()) -> None:
        """Of a result's own metrics, only those in `custom` are kept."""
        start = start or Sample()
        self._custom = [(own, SumsBuilder(start.of(own.name))) for own in custom]
        self._tasks = start.tasks
        self._outcomes = {outcome: start.of(metric).total for outcome, metric in _RATES.items()}
        self._seconds = SumsBuilder(start.of(Metric.TASK_DURATION))
        self._tokens = SumsBuilder(start.of(Metric.TOKEN_USAGE))
        self._parts = {"input": 0, "output": 0} | (start.token_parts or {})
        self._context = SumsBuilder(start.of(Metric.CONTEXT_UTILIZATION))

    def add(self, result: Measured) -> None:
        self._tasks += 1
        if result.outcome in self._outcomes:
            self._outcomes[result.outcome] += 1
        if result.duration_ms is not None:
            self._seconds.add(result.duration_ms / 1000)
        if (tokens := result.tokens) is not None:
            self._tokens.add(tokens)
            self._parts["input"] += result.input_tokens is not None
            self._parts["output"] += result.output_tokens is not None
        if (context := result.context_used) is not None:
            self._context.add(context)
        for own, sums in self._custom:
            value = result.metrics.get(own.name) if result.metrics else None
            # A rate of 3 is not a measurement. Left out, it shows as not reported.
            if value is not None and (own.shape == "Mean" or value in (0, 1)):
                sums.add(value)

    def build(self) -> Sample:
        sums: dict[str, Sums] = {
            _RATES[name]: Sums(count=self._tasks, total=n) for name, n in self._outcomes.items()
        }
        sums[Metric.TASK_DURATION] = self._seconds.build()
        sums[Metric.TOKEN_USAGE] = self._tokens.build()
        sums[Metric.CONTEXT_UTILIZATION] = self._context.build(squares=False)
        for own, built in self._custom:
            sums[own.name] = built.build(squares=own.shape == "Mean")
        return Sample(
            tasks=self._tasks,
            sums={m: s for m, s in sums.items() if s.count},
            token_parts={part: n for part, n in self._parts.items() if n} or None,
        )
