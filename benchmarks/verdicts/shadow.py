"""How often a shadow fails an identical version, and passes one that succeeds 10% less often."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from benchmarks.reporting import table
from benchmarks.verdicts.changes import IDENTICAL, REGRESSIONS
from benchmarks.verdicts.figures import amount, share_text
from benchmarks.verdicts.shadow_pairs import Resampled, Synthetic, recordings
from benchmarks.verdicts.shadow_runs import Ending, simulate_shadow
from rollout_api.shadow import Shadow

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_RATE = 5
_RUNS = 200
_SYNTHETIC = {
    f"{strength} dependence, {level} self-alignment": Synthetic(dependence, repeats)
    for strength, dependence in (("weak", 0.2), ("strong", 0.9))
    for level, repeats in (("low", 0.45), ("high", 0.95))
}
_HEADER = (
    "Pairs",
    "Method",
    "Identical: failed (at most 1%)",
    "passed",
    "median pairs",
    "Success -10%: passed (at most 5%)",
    "failed",
    "median pairs",
)
_LEGEND = (
    f"{_RATE} tasks a minute, no replay, and default settings but for a `maxDuration` of 24 h. "
    "What neither passed nor failed was held. Shares are followed by their 95% interval and the "
    "runs."
)


@dataclass(frozen=True)
class _Row:
    name: str
    source: Synthetic | Resampled
    shadow: Shadow
    runs: int
    seed: int


def report(
    runs: int | None = None, seed: int = 0, recorded: Path | None = None, mapper: Mapper = map
) -> str:
    sources = _SYNTHETIC | (recordings(recorded) if recorded else {})
    day = timedelta(hours=24)
    shadows = Shadow(max_duration=day), Shadow(method="Threshold", max_duration=day)
    rows = [
        _Row(name, source, shadow, runs or _RUNS, seed)
        for name, source in sources.items()
        for shadow in shadows
    ]
    return f"{table(_HEADER, mapper(_measure, rows))}\n\n{_LEGEND}"


def _measure(row: _Row) -> list[str]:
    same: list[Ending] = []
    worse: list[Ending] = []
    for number in range(row.runs):
        chance = np.random.default_rng([row.seed, crc32(row.name.encode()), number])
        for endings, change in ((same, IDENTICAL), (worse, REGRESSIONS["completion -10%"])):
            tasks = row.source.draw(change, chance.spawn(1)[0])
            endings.append(simulate_shadow(tasks, row.shadow, _RATE, chance))
    return [
        row.name,
        row.shadow.method,
        share_text((ending.verdict.decision == "Rollback" for ending in same), most=0.01),
        share_text(ending.goes_on for ending in same),
        _median_pairs(same),
        share_text((ending.goes_on for ending in worse), most=0.05),
        share_text(ending.verdict.decision == "Rollback" for ending in worse),
        _median_pairs(worse),
    ]


def _median_pairs(endings: Sequence[Ending]) -> str:
    return amount(statistics.median(ending.verdict.pairs for ending in endings))
