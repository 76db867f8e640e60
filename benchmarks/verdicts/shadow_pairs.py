"""Tasks with three answers each: production's, the shadow's and the control's."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.verdicts.streams import CANARY, STABLE, Floats, Stream
from benchmarks.verdicts.workloads import Change, Workload
from rollout_analyzers.shadow import Answer, Pairing
from rollout_api.shadow import ShadowRules
from rollout_cli.records.reading import RecordFile

Answers = tuple[Answer, Answer, Answer]

# The standard deviation of the logarithm of a cost, between two runs that go the same way.
_RERUN_SPREAD = 0.2
_TASKS_A_BATCH = 500


@dataclass(frozen=True)
class Synthetic:
    dependence: float
    """The share of tasks whose input decides their outcome and cost. Other runs are independent."""
    repeats: float = 0.9
    """How often a run calls the usual tools. Every other path is its own."""
    workload: Workload = field(default_factory=Workload)

    def draw(self, change: Change, chance: np.random.Generator) -> Iterator[Answers]:
        seeds = chance.integers(2**62, size=4).tolist()
        common, *own = (Stream(self.workload, change, 2000, seed) for seed in seeds)
        for number in count():
            shared, *alone = (stream.batch(number).values for stream in (common, *own))
            size = min(map(len, (shared, *alone)))
            by_input = chance.random((size, 1)) < self.dependence
            sides = [
                np.where(by_input, shared[:size, track], values[:size, track])
                for values, track in zip(alone, (STABLE, CANARY, STABLE), strict=True)
            ]
            yield from zip(*(self._answers(side, chance) for side in sides), strict=True)

    def _answers(self, values: Floats, chance: np.random.Generator) -> Iterator[Answer]:
        values[:, 3:5] *= chance.lognormal(-(_RERUN_SPREAD**2) / 2, _RERUN_SPREAD, (len(values), 2))
        paths = chance.integers(1, 50, len(values)) * (chance.random(len(values)) >= self.repeats)
        for row, path in zip(values.tolist(), paths.tolist(), strict=True):
            completed, errored, escalated, seconds, tokens, context = row
            other = "errored" if errored else "escalated" if escalated else "failed"
            yield Answer(
                "completed" if completed else other,
                tools=(f"tool{path}",),
                duration_ms=1000 * seconds,
                tokens=round(tokens),
                input_tokens=round(tokens),
                context_used=context,
            )


@dataclass(frozen=True)
class Resampled:
    tasks: tuple[tuple[Answer, ...], ...]
    """Each task's trials, by one version."""

    def draw(self, change: Change, chance: np.random.Generator) -> Iterator[Answers]:
        """Only `change.completion` applies. The shadow and the control never share a trial."""
        while True:
            for task, first, second, third, luck in chance.random((_TASKS_A_BATCH, 5)).tolist():
                trials = list(self.tasks[int(task * len(self.tasks))])
                production = trials[int(first * len(trials))]
                shadow = trials.pop(int(second * len(trials)))
                if shadow.outcome == "completed" and luck >= change.completion:
                    shadow = replace(shadow, outcome="failed")
                yield production, shadow, trials[int(third * len(trials))]


def recordings(folder: Path) -> dict[str, Resampled]:
    """Of each version that ran a task more than once, in files named `<version>.trial<n>.jsonl`."""
    answer = Pairing(ShadowRules()).answer
    versions: dict[str, dict[str, list[Answer]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.rglob("*.trial*.jsonl")):
        tasks = versions[f"{path.parent.name}, {path.name.rpartition('.trial')[0]}"]
        for task_id, record in RecordFile(path):
            tasks[task_id].append(answer(record))
    return {
        version: Resampled(rerun)
        for version, tasks in versions.items()
        if (rerun := tuple(tuple(trials) for trials in tasks.values() if len(trials) > 1))
    }
