"""Leaving out the time in which an outage took both tracks.

A provider's outage gives both tracks the same flood of errors. Counted, that would show with great
precision that the canary errors no more than stable, whatever it does the rest of the time.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rollout_analyzers.estimates import smoothed_rate
from rollout_analyzers.likelihood import binomial
from rollout_api.breakdown import Breakdown, Cell
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import Metric

# An outage is a stretch that stable's usual error rate plus this explains far better.
_RISE = 0.25
_LOG_FAR_BETTER = 7
_LOG_WORSE = 4
# The usual rate is not known until the outages are out of it, so they are sought again.
_ROUNDS = 3


class _Window(NamedTuple):
    stage: int
    number: int
    cell: Cell


def without_outages(stages: Sequence[Stage]) -> Sequence[Stage]:
    windows = [
        _Window(at, number, cell)
        for at, stage in enumerate(stages)
        if stage.by_time
        for number, cell in sorted(stage.by_time.cells.get(Metric.ERROR_RATE, {}).items())
    ]
    troubled: set[_Window] = set()
    for _ in range(_ROUNDS):
        usual = smoothed_rate(_errors([w for w in windows if w not in troubled], 0))
        found = {w for spell in _spells(windows, usual) if _is_shared(spell, usual) for w in spell}
        if found == troubled:
            break
        troubled = found
    if not troubled:
        return stages
    return [
        _without(stage, {window.number for window in troubled if window.stage == at})
        for at, stage in enumerate(stages)
    ]


def _errors(windows: Sequence[_Window], at: int) -> Sums:
    return Sums(count=sum(w.cell[at] for w in windows), total=sum(w.cell[at + 1] for w in windows))


def _spells(windows: Sequence[_Window], usual: float) -> Iterator[Sequence[_Window]]:
    """Stable's spells of trouble, each from where a running score leaves zero to its peak."""
    raised = min(usual + _RISE, (1 + usual) / 2)
    for_error, for_other = math.log(raised / usual), math.log((1 - raised) / (1 - usual))
    start, peak_at, score, peak = 0, 0, 0.0, 0.0
    for at, window in enumerate(windows):
        count, errors = window.cell[:2]
        score += errors * for_error + (count - errors) * for_other
        if score >= peak:
            peak_at, peak = at, score
        if score <= max(0, peak - _LOG_FAR_BETTER) or at == len(windows) - 1:
            if peak >= _LOG_FAR_BETTER:
                yield windows[start : peak_at + 1]
            start, score, peak = at + 1, 0, 0


def _is_shared(spell: Sequence[_Window], usual: float) -> bool:
    """Trouble on stable alone counts, or the canary would be held against stable's best minutes.

    So does trouble that the canary takes far worse, as one that has lost its retries would.
    """
    canary, rate = _errors(spell, 3), smoothed_rate(_errors(spell, 0))
    is_spared = binomial(canary, usual) > binomial(canary, (usual + rate) / 2)
    worse = binomial(canary, min(2 * rate, (1 + rate) / 2)) - binomial(canary, rate)
    return not is_spared and worse < _LOG_WORSE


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
    return Sample(tasks=tasks, sums=sums, token_parts=parts or None, rules=sample.rules)
