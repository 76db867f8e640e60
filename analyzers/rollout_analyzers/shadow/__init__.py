"""Comparing a shadow with its baseline, task by task: answers, then a tally, then a verdict."""

from rollout_analyzers.rules.output_schema import SchemaError
from rollout_analyzers.shadow.answers import UNANSWERED, Answer, fingerprint
from rollout_analyzers.shadow.costs import timed_pairs
from rollout_analyzers.shadow.judging import judge
from rollout_analyzers.shadow.pairing import Pairing
from rollout_analyzers.shadow.reporting import build_report

__all__ = [
    "UNANSWERED",
    "Answer",
    "Pairing",
    "SchemaError",
    "build_report",
    "fingerprint",
    "judge",
    "timed_pairs",
]
