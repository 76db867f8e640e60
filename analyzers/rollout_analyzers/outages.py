"""Leaving out the time in which an outage took both tracks.

A provider's outage gives both tracks the same flood of errors. Counted, that would show with great
precision that the canary errors no more than stable, whatever it does the rest of the time.
"""

from collections.abc import Sequence

from rollout_analyzers.likelihood import binomial
from rollout_api.breakdown import Breakdown, Cell
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import Metric

# Stable's error rate must be this far above its usual one, and this unlikely by chance.
_RISE = 0.1
_LOG_UNLIKELY = 5


def without_outages(stages: Sequence[Stage]) -> Sequence[Stage]:
    windows = {
        (at, number): cell
        for at, stage in enumerate(stages)
        if stage.by_time
        for number, cell in stage.by_time.cells.get(Metric.ERROR_RATE, {}).items()
        if cell[0]
    }
    troubled: set[tuple[int, int]] = set()
    while calm := [cell for place, cell in windows.items() if place not in troubled]:
        usual = sum(cell[1] for cell in calm) / sum(cell[0] for cell in calm)
        found = {place for place, cell in windows.items() if _is_outage(cell, usual)}
        if found <= troubled:
            break
        troubled |= found
    if not troubled:
        return stages
    return [
        _without(stage, {number for place, number in troubled if place == at})
        for at, stage in enumerate(stages)
    ]


def _is_outage(cell: Cell, usual: float) -> bool:
    stable, stable_errors, _, canary, canary_errors, _ = cell
    rate = stable_errors / stable
    # Trouble on stable alone counts, or the canary would be held against stable's best minutes.
    if rate < usual + _RISE or 2 * canary_errors < rate * canary:
        return False
    errors = Sums(count=stable, total=stable_errors)
    return binomial(errors, rate) - binomial(errors, usual) >= _LOG_UNLIKELY


def _without(stage: Stage, numbers: set[int]) -> Stage:
    if not numbers or not stage.by_time:
        return stage
    rows = stage.by_time.cells
    kept = {m: {n: cell for n, cell in row.items() if n not in numbers} for m, row in rows.items()}
    gone = {m: [row[n] for n in numbers if n in row] for m, row in rows.items()}
    return Stage(
        stable=_less(stage.stable, gone, 0),
        canary=_less(stage.canary, gone, 3),
        by_time=Breakdown.model_construct(level=stage.by_time.level, cells=kept),
        by_key=stage.by_key,
        # Kinds are not also split by time, so the outage cannot be taken out of them.
        by_kind=None,
    )


def _less(sample: Sample, gone: dict[str, list[Cell]], at: int) -> Sample:
    sums = dict(sample.sums)
    for metric, cells in gone.items():
        whole = sample.of(metric)
        count, total, squares = (
            max(0, value - sum(cell[at + n] for cell in cells))
            for n, value in enumerate((whole.count, whole.total, whole.squares))
        )
        sums[metric] = Sums(count=count, total=total, squares=squares) if count else Sums()
    tasks = max(0, sample.tasks - round(sum(cell[at] for cell in gone[Metric.ERROR_RATE])))
    before = sample.of(Metric.TOKEN_USAGE).count
    share = sums.get(Metric.TOKEN_USAGE, Sums()).count / before if before else 0
    parts = {part: round(n * share) for part, n in (sample.token_parts or {}).items()}
    return Sample(tasks=tasks, sums=sums, token_parts=parts or None)
