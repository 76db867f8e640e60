import numpy as np
import pytest

from benchmarks.verdicts import peers
from benchmarks.verdicts.streams import Stream
from benchmarks.verdicts.workloads import Change, Workload

USUAL = [0.92, 0.02, 0.05, 30, 1000, 0.55]
LIMITS = np.array([0.83, 0.04, 0.1, 45, 1400, 0.95])
COMPLETION, ERRORS = 0, 1


@pytest.mark.parametrize(
    ("metric", "value", "minutes", "decision", "at"),
    [
        (ERRORS, 0.03, range(120), "Promote", 120),
        (ERRORS, 0.05, range(120), "Rollback", 10),
        (COMPLETION, 0.8, range(120), "Rollback", 10),
        (COMPLETION, 1, range(120), "Promote", 120),
        # One bad minute is in ten windows, unless the canary ends first.
        (ERRORS, 0.5, [50], "Rollback", 60),
        (ERRORS, 0.5, [111], "Promote", 120),
        (ERRORS, 0.1, [50], "Promote", 120),
    ],
)
def test_the_window_check_rolls_back_at_its_tenth_failure(metric, value, minutes, decision, at):
    counts, means = np.full((120, 6), 100.0), np.tile(USUAL, (120, 1))
    means[list(minutes), metric] = value
    outcome = peers.judge_windows(counts, counts * means, LIMITS)
    assert (outcome.decision, outcome.minutes, outcome.tasks) == (decision, at, 100 * at)


def test_empty_windows_neither_fail_nor_pass():
    nothing = np.zeros((120, 6))
    assert peers.judge_windows(nothing, nothing, LIMITS).decision == "Open"


@pytest.mark.parametrize(
    ("canary", "baseline", "is_higher"),
    [
        (range(20, 50), range(30), True),
        (range(30), range(20, 50), False),
        (range(3, 33), range(30), False),
        # Significant, but the interval reaches below a quarter of the shift.
        (range(7, 37), range(30), False),
        ([8, 9], [1, 2], False),
        ([0] * 30, [0] * 30, False),
        ([1] * 30, [0] * 30, True),
        # Ranks do not see what happens in a few minutes only.
        ([0] * 25 + [1] * 5, [0] * 30, False),
    ],
)
def test_mann_whitney_needs_a_clear_shift(canary, baseline, is_higher):
    assert peers.is_higher(np.array(canary, float), np.array(baseline, float)) == is_higher


@pytest.mark.parametrize("rule", [peers.window_check, peers.mann_whitney])
@pytest.mark.parametrize(
    ("change", "decision"),
    [
        (Change(), "Promote"),
        (Change(errors=0, duration=0.5), "Promote"),
        (Change(duration=2), "Rollback"),
        (Change(completion=0.7), "Rollback"),
    ],
)
def test_the_peers_are_right_about_clear_cases_on_a_busy_fleet(rule, change, decision):
    assert rule(Stream(Workload(), change, 1000)).decision == decision
