"""Running a judge on labelled examples."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rollout_evals.judging.agreement import Confusion
from rollout_evals.judging.calibration import CriterionCalibration
from rollout_evals.judging.interface import Exhibit, Judge, Score
from rollout_evals.pooling import work_through
from rollout_evals.suites.model import Criterion, Judging

# Past this, the answered examples may be only the easy ones.
MOST_UNANSWERED = 0.2


@dataclass(frozen=True)
class Example:
    """One output with its label on one criterion."""

    name: str
    criterion: Criterion
    exhibit: Exhibit
    should_pass: bool


@dataclass(frozen=True)
class Judged:
    example: Example
    score: Score


@dataclass(frozen=True)
class Measurement:
    """How the judge did on one criterion."""

    criterion: Criterion
    calibration: CriterionCalibration
    disagreements: tuple[Judged, ...]
    """False passes first, since they are what lets a bad version through."""
    unanswered: tuple[Judged, ...]

    @property
    def is_complete(self) -> bool:
        asked = self.calibration.counts.total + len(self.unanswered)
        return len(self.unanswered) <= MOST_UNANSWERED * asked


async def judge_examples(
    examples: Sequence[Example], judge: Judge, concurrency: int, on_score: Callable[[], object]
) -> list[Judged]:
    jobs = (partial(judge.score, example.criterion, example.exhibit) for example in examples)
    scores = await work_through(jobs, concurrency, lambda _: on_score())
    return [Judged(example, score) for example, score in zip(examples, scores, strict=True)]


def results_of(judging: Judging, judged: Sequence[Judged]) -> list[Measurement]:
    """For the criteria that have examples."""
    return [
        _result(judging.model, criterion, own)
        for criterion in judging.criteria
        if (own := [each for each in judged if each.score.criterion == criterion.name])
    ]


def _result(model: str, criterion: Criterion, judged: Sequence[Judged]) -> Measurement:
    seen = Counter((each.example.should_pass, each.score.passed) for each in judged)
    counts = Confusion(
        true_passes=seen[True, True],
        false_passes=seen[False, True],
        true_fails=seen[False, False],
        false_fails=seen[True, False],
    )
    unanswered = tuple(each for each in judged if each.score.passed is None)
    wrong = (each for each in judged if each.score.passed is (not each.example.should_pass))
    return Measurement(
        criterion,
        CriterionCalibration.of(model, criterion, counts, len(unanswered)),
        tuple(sorted(wrong, key=lambda each: each.example.should_pass)),
        unanswered,
    )
