"""The record of how a judge did on labelled examples, and whether it may decide a rollout."""

import json
import math
from collections.abc import Callable
from pathlib import PurePath
from typing import TYPE_CHECKING, Literal, Self

from rollout_analyzers.wording import format_count, format_list
from rollout_api.model import Stored
from rollout_evals.judging.agreement import Confusion
from rollout_evals.judging.prompts import digest, framing_digest, rubric_of
from rollout_evals.suites.model import Criterion, Judging

if TYPE_CHECKING:
    from rollout_evals.suites.suite import Suite

MIN_EXAMPLES = 20
MIN_OF_EACH_LABEL = 5


class CalibrationError(Exception):
    pass


class CriterionCalibration(Stored):
    """It goes into a ConfigMap, so it holds counts and digests, and no example or reason."""

    model: str
    rubric_digest: str
    prompt_digest: str
    threshold: float
    counts: Confusion
    unanswered: int

    @classmethod
    def of(cls, model: str, criterion: Criterion, counts: Confusion, unanswered: int) -> Self:
        return cls(
            model=model,
            rubric_digest=_rubric_digest(criterion),
            prompt_digest=framing_digest(criterion),
            threshold=criterion.threshold,
            counts=counts,
            unanswered=unanswered,
        )


class Calibration(Stored):
    version: Literal[1]
    criteria: dict[str, CriterionCalibration]


def calibration_name(suite_file: str) -> str:
    return f"{PurePath(suite_file).stem}.calibration.json"


def read_calibration(name: str, read: Callable[[str], bytes]) -> Calibration:
    try:
        document = json.loads(read(name))
        if isinstance(document, dict) and document.get("version", 1) != 1:
            raise CalibrationError(f"{name} is from another version of agentrollout")
        return Calibration.model_validate(document)
    except FileNotFoundError:
        raise CalibrationError(f"there is no {name}") from None
    except OSError as error:
        raise CalibrationError(f"{name} cannot be read ({error.strerror})") from None
    except (ValueError, RecursionError):
        raise CalibrationError(f"{name} is damaged") from None


def advisory_criteria(suite: "Suite", read: Callable[[str], bytes]) -> dict[str, str]:
    """The criteria without a current, good calibration, each with the cause."""
    judging = suite.file.judge
    if judging is None:
        return {}
    try:
        calibration = read_calibration(calibration_name(suite.file_name), read)
    except CalibrationError as error:
        return {criterion.name: f"not calibrated: {error}" for criterion in judging.criteria}
    causes = {
        each.name: why_advisory(judging, each, calibration.criteria.get(each.name))
        for each in judging.criteria
    }
    return {name: cause for name, cause in causes.items() if cause}


def why_advisory(
    judging: Judging, criterion: Criterion, found: CriterionCalibration | None
) -> str | None:
    if found is None:
        return "not calibrated: the calibration has no examples for it"
    if changes := _changes(judging.model, criterion, found):
        return f"the calibration is stale: {format_list(changes)} changed"
    counts = found.counts
    if counts.total < MIN_EXAMPLES:
        return f"calibrated on {format_count(counts.total, 'example')}, and needs {MIN_EXAMPLES}"
    fewest, label = min((counts.labelled_pass, "pass"), (counts.labelled_fail, "fail"))
    if fewest < MIN_OF_EACH_LABEL or (kappa := counts.kappa) is None:
        examples = format_count(fewest, "example")
        return f"calibrated on {examples} labelled {label}, and needs {MIN_OF_EACH_LABEL}"
    if kappa.value < judging.min_kappa:
        shown = math.floor(round(kappa.value * 100, 9)) / 100  # 0.599 must not read as 0.60
        return f"kappa {shown:.2f} is under judge.minKappa ({judging.min_kappa:g})"
    return None


def _changes(model: str, criterion: Criterion, found: CriterionCalibration) -> list[str]:
    same_rubric = found.rubric_digest == _rubric_digest(criterion)
    changed = {
        f"the model ({found.model[:100]!r} to {model!r})": found.model != model,
        "the rubric": not same_rubric,
        f"the threshold ({found.threshold:g} to {criterion.threshold:g})": (
            found.threshold != criterion.threshold
        ),
        "agentrollout's prompt": same_rubric and found.prompt_digest != framing_digest(criterion),
    }
    return [what for what, has_changed in changed.items() if has_changed]


def _rubric_digest(criterion: Criterion) -> str:
    """Of the user's words. A built-in rubric counts as part of our prompt."""
    return digest(criterion.rubric and rubric_of(criterion).text)
