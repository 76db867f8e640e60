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
_NO_SAMPLE, _NO_SUMS = Sample(), Sums()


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


Measures = tuple[str, float | None, int | None, bool, bool, float | None, Sequence[float | None]]
"""Outcome, seconds, tokens, whether input and output tokens were given, context, custom metrics."""

Totals = tuple[float, float, float]
"""The count, total and squares of a Sums, which is too slow to make for thousands of cells."""


def measures_of(
    result: Measured, custom: Sequence[Definition], violates: bool | None = None
) -> Measures:
    """Read once, however many samples the result is added to."""
    milliseconds = result.duration_ms
    return (
        result.outcome,
        None if milliseconds is None else milliseconds / 1000,
        result.tokens,
        result.input_tokens is not None,
        result.output_tokens is not None,
        result.context_used,
        [violates if own.rulebook else own_value(result, own) for own in custom] if custom else (),
    )


def own_value(result: Measured, own: Definition) -> float | None:
    value = result.metrics.get(own.name) if result.metrics else None
    # A rate of 3 is not a measurement. Left out, it shows as not reported.
    return value if own.shape == "Mean" or value in (0, 1) else None


class SumsBuilder:
    __slots__ = ("_count", "_squares", "_total")

    def __init__(self, start: Sums) -> None:
        self._count, self._total, self._squares = start.count, start.total, start.squares

    def add(self, value: float) -> None:
        self._count += 1
        self._total += value
        self._squares += value * value

    def totals(self, *, squares: bool = True) -> Totals:
        return float(self._count), float(self._total), float(self._squares if squares else 0)

    def build(self, *, squares: bool = True) -> Sums:
        return _sums(self.totals(squares=squares))


class SampleBuilder:
    def __init__(self, start: Sample | None = None, custom: Sequence[Definition] = ()) -> None:
        """Of a result's own metrics, only those in `custom` are kept."""
        start = start or _NO_SAMPLE
        sums, parts = start.sums.get, start.token_parts or {}
        self._custom = custom
        self._own = [SumsBuilder(sums(own.name, _NO_SUMS)) for own in custom]
        self._tasks = start.tasks
        self._outcomes = {outcome: sums(rate, _NO_SUMS).total for outcome, rate in _RATES.items()}
        self._seconds = SumsBuilder(sums(Metric.TASK_DURATION, _NO_SUMS))
        self._tokens = SumsBuilder(sums(Metric.TOKEN_USAGE, _NO_SUMS))
        self._inputs, self._outputs = parts.get("input", 0), parts.get("output", 0)
        self._context = SumsBuilder(sums(Metric.CONTEXT_UTILIZATION, _NO_SUMS))

    def add(self, result: Measured) -> None:
        self.add_measures(measures_of(result, self._custom))

    def add_measures(self, measures: Measures) -> None:
        outcome, seconds, tokens, has_input, has_output, context, values = measures
        self._tasks += 1
        if outcome in self._outcomes:
            self._outcomes[outcome] += 1
        if seconds is not None:
            self._seconds.add(seconds)
        if tokens is not None:
            self._tokens.add(tokens)
            self._inputs += has_input
            self._outputs += has_output
        if context is not None:
            self._context.add(context)
        if values:
            for sums, value in zip(self._own, values, strict=True):
                if value is not None:
                    sums.add(value)

    def totals(self) -> dict[str, Totals]:
        """Of each metric that was reported."""
        totals: dict[str, Totals] = {
            _RATES[name]: (float(self._tasks), float(n), 0.0) for name, n in self._outcomes.items()
        }
        totals[Metric.TASK_DURATION] = self._seconds.totals()
        totals[Metric.TOKEN_USAGE] = self._tokens.totals()
        totals[Metric.CONTEXT_UTILIZATION] = self._context.totals(squares=False)
        for own, sums in zip(self._custom, self._own, strict=True):
            totals[own.name] = sums.totals(squares=own.shape == "Mean")
        return {str(metric): of_it for metric, of_it in totals.items() if of_it[0]}

    def build(self) -> Sample:
        parts = {"input": self._inputs, "output": self._outputs}
        return Sample(
            tasks=self._tasks,
            sums={metric: _sums(totals) for metric, totals in self.totals().items()},
            token_parts={part: n for part, n in parts.items() if n} or None,
        )


def _sums(totals: Totals) -> Sums:
    count, total, squares = totals
    return Sums(count=count, total=total, squares=squares)
