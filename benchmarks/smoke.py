"""How long `agentrollout smoke` takes, on the seven example agents and on ten times as many."""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.reporting import Goal, show_goals
from benchmarks.timing import timed

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "agents"
TARGET_SECONDS = 5
RUNS = 3


def goal(path: Path, agents: int) -> Goal:
    argv = [sys.executable, "-m", "rollout_cli", "smoke", "--strict", str(path)]
    runs = [timed(argv) for _ in range(RUNS)]
    if any(f"{agents} of {agents} agents passed.".encode() not in run.output for run in runs):
        raise SystemExit(runs[-1].output.decode())
    seconds = statistics.median(run.seconds for run in runs)
    cpu_seconds = statistics.median(run.cpu_seconds for run in runs)
    target = TARGET_SECONDS * agents / 7
    result = f"{seconds:.1f} s, {cpu_seconds:.1f} s of CPU"
    return Goal(f"{agents} agents", result, "", f"under {target:g} s", seconds < target)


def main() -> None:
    with tempfile.TemporaryDirectory() as many:
        for team in range(10):
            shutil.copytree(EXAMPLES, Path(many, f"team{team}"))
        show_goals("Smoke checks", [goal(EXAMPLES, 7), goal(Path(many), 70)])


if __name__ == "__main__":
    main()
