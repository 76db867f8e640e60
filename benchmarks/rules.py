"""Verdicts on `ruleViolations`, on seeded traffic, and the time that rules take.

Run: python -m benchmarks.rules [RUNS]
"""

import statistics
import sys
import time
import timeit

from benchmarks.refunds import INSPECTOR, record, run_canary
from benchmarks.reporting import show

# Stable's rate of breaking the rule, the canary's, and both tracks' rate of breaking another.
CASES = [
    (0, 0, 0),
    (0.01, 0.01, 0),
    (0.1, 0.1, 0),
    (0, 0.01, 0),
    (0, 0.02, 0),
    (0, 0.03, 0),
    (0, 0.02, 0.1),
    (0.01, 0.03, 0),
    (0.1, 0.2, 0),
]


def verdicts(stable: float, canary: float, other: float, runs: int) -> list[str]:
    ends = [run_canary(seed, stable, canary, rudeness=other) for seed in range(runs)]
    row = [f"{rate:.0%}" for rate in (stable, canary, other)]
    for decision in ("Rollback", "Promote"):
        tasks = [count for end, count in ends if end == decision]
        row += [str(len(tasks)), f"{statistics.median(tasks):,.0f}" if tasks else ""]
    return row


def microseconds(calls: int) -> list[str]:
    result = record(calls=[{"name": "look_up", "arguments": {"note": "n" * 80}}] * calls)
    timer = timeit.Timer(lambda: INSPECTOR.inspect(result), timer=time.process_time)
    return [f"{len(result.model_dump_json()):,}", f"{min(timer.repeat(5, 100)) * 1e4:,.0f}"]


def main(runs: int = 200) -> None:
    header = ("Stable", "Canary", "Another rule", "Rolled back", "Tasks", "Promoted", "Tasks")
    show(f"Of {runs} runs", header, [verdicts(*case, runs) for case in CASES])
    show("Two rules", ("Bytes", "Microseconds"), [microseconds(calls) for calls in (1, 50, 500)])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
