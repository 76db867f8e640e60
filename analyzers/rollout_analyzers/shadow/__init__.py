"""Comparing a shadow with its baseline, task by task: answers, then a tally, then a verdict."""

from rollout_analyzers.output_schema import RulesError
from rollout_analyzers.shadow.answers import UNANSWERED, Answer, fingerprint
from rollout_analyzers.shadow.costs import timed_pairs
from rollout_analyzers.shadow.judging import judge
from rollout_analyzers.shadow.pairing import Pairing
from rollout_analyzers.shadow.reporting import build_report
from rollout_api.pair_tally import PairTally

__all__ = [
    "UNANSWERED",
    "Answer",
    "PairTally",
    "Pairing",
    "RulesError",
    "build_report",
    "fingerprint",
    "judge",
    "timed_pairs",
]
