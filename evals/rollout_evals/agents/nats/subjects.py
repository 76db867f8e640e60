"""The subjects that a user names."""

import re

from rollout_api.subjects import covers

_WORD = r"[^\s.*>\x00-\x1f\x7f]+"
_SUBJECT = re.compile(rf"{_WORD}(\.{_WORD})*")
_PATTERN = re.compile(rf"(({_WORD}|\*)\.)*({_WORD}|\*|>)")


class SubjectError(Exception):
    """A subject cannot be used as it was given."""


def check_subjects(subject: str, results_subject: str | None) -> None:
    if not _SUBJECT.fullmatch(subject):
        raise SubjectError(
            f"--subject {subject!r} must be words with dots between, and no space or wildcard."
        )
    if results_subject is None:
        return
    if not _PATTERN.fullmatch(results_subject):
        raise SubjectError(f"--results-subject {results_subject!r} is not a NATS subject.")
    if covers(results_subject, subject):
        raise SubjectError(
            f"--results-subject {results_subject} must not match the tasks' subject."
        )
