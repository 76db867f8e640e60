"""An evaluation in words: names and scores for status, and the reasons for NATS alone."""

import itertools
from collections.abc import Iterator

from rollout_evals.evaluation import OUTCOME_RULE, Evaluation, Run, Trial

_MAX_FAILURES = 10
_MAX_LENGTH = 300
_MAX_REASONS = 1000


def failures(evaluation: Evaluation) -> tuple[str, ...]:
    firsts = (
        next(trial for trial in scenario.trials if trial.state == "Failed")
        for scenario in evaluation.scenarios
        if scenario.state == "Failed"
    )
    return tuple(_failure(trial) for trial in itertools.islice(firsts, _MAX_FAILURES))


def reasons(evaluation: Evaluation, heading: str) -> str:
    lines = (heading, evaluation.message, *itertools.islice(_reasons(evaluation), _MAX_REASONS))
    return "".join(f"{line}\n" for line in lines)


def _failure(trial: Trial) -> str:
    causes = ", ".join(_cause(trial.last, name) for name in trial.last.failed)
    return _printable(f"{trial.scenario}: {causes}")[:_MAX_LENGTH]


def _cause(run: Run, name: str) -> str:
    if score := next((each for each in run.scores if each.criterion == name), None):
        return f"{name} scored {score.value:g} (needs {score.threshold:g})"
    if name == OUTCOME_RULE and run.record:
        return f"its outcome is {run.record.outcome}"
    return f"rule {name} is broken"


def _reasons(evaluation: Evaluation) -> Iterator[str]:
    for scenario in evaluation.scenarios:
        for trial in scenario.trials:
            run = trial.last
            advice = (
                f"{score.criterion} (advisory): {score.value:g}: {score.reason}"
                for score in run.scores
                if score.passed is False and score.criterion not in run.failed
            )
            for line in (*run.explain(), *advice):
                yield _printable(f"{scenario.name}, repeat {trial.repeat}: {line}")


def _printable(text: str) -> str:
    """It may end up in a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
