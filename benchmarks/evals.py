"""How long `eval` takes from start to exit, on recorded results and on the example's agent, and
how long a suite takes to load and to grade, as it does in the operator too.

The example's agent calls no model and there is no judge, so this is the command's own cost.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.reporting import show
from benchmarks.timing import timed
from rollout_cli.records.reading import RecordFile
from rollout_evals.agents.recorded import RecordedAgent
from rollout_evals.running import run_suite
from rollout_evals.suites.loading import load_suite_file

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/evals"
SIZES = (10, 10_000)
RECORDS_A_SCENARIO = 10


def write_files(directory: Path, count: int) -> None:
    example = yaml.safe_load((EXAMPLE / "refunds.yaml").read_text(encoding="utf-8"))
    kinds = example.pop("scenarios")
    scenarios = [kinds[n % len(kinds)] | {"name": f"scenario {n}"} for n in range(count)]
    # Through JSON, so that no part is shared, which YAML would write as an anchor.
    suite = json.loads(json.dumps(example | {"scenarios": scenarios}))
    (directory / "scenarios.yaml").write_text(yaml.safe_dump(suite), encoding="utf-8")
    (directory / "rules.yaml").write_text(yaml.safe_dump(example), encoding="utf-8")
    for n, scenario in enumerate(suite["scenarios"]):
        scenario["rules"] = {name: f"{test} || {n} < 0" for name, test in scenario["rules"].items()}
    (directory / "distinct.yaml").write_text(yaml.safe_dump(suite), encoding="utf-8")
    record = {
        "outcome": "completed",
        "output": {"decision": "refund", "amount": 40, "reply": "We have refunded 40.00."},
        "calls": [{"name": "issue_refund", "arguments": {"order_id": "A-100", "amount": 40}}],
        "duration_ms": 5120,
    }
    lines = (json.dumps(record | {"task_id": n}) for n in range(count * RECORDS_A_SCENARIO))
    (directory / "results.jsonl").write_text("\n".join(lines), encoding="utf-8")


def time_commands(directory: Path, count: int) -> Iterator[tuple[str, ...]]:
    write_files(directory, count)
    files = [f"--{form}={directory / f'report.{form}'}" for form in ("json", "junit", "html")]
    for against, trials, suite, option in (
        ("Python agent", count, "scenarios.yaml", f"--agent={EXAMPLE / 'refunds'}"),
        (
            "Recorded results",
            count * RECORDS_A_SCENARIO,
            "rules.yaml",
            f"--results={directory / 'results.jsonl'}",
        ),
    ):
        command = [sys.executable, "-m", "rollout_cli", "eval", str(directory / suite), option]
        table, everything = timed(command), timed([*command, *files])
        if f"{trials:,} of {trials:,} trials passed".encode() not in table.output:
            sys.exit("Not every trial ran and passed.")
        figures = (seconds for run in (table, everything) for seconds in run[:2])
        yield against, f"{trials:,}", *(f"{seconds:.2f}" for seconds in figures)


def time_steps(directory: Path, count: int) -> Iterator[tuple[str, ...]]:
    """On the files that `time_commands` wrote."""
    for step, name in (("Load", "scenarios.yaml"), ("Load, with no rule shared", "distinct.yaml")):
        path, began = directory / name, time.process_time()
        load_suite_file(path)
        seconds = time.process_time() - began
        yield step, f"{count:,} scenarios, {path.stat().st_size / 1e6:.1f} MB", f"{seconds:.2f}"
    suite = load_suite_file(directory / "rules.yaml")
    agent = RecordedAgent(record for _, record in RecordFile(directory / "results.jsonl"))
    began = time.process_time()
    passed = asyncio.run(run_suite(suite, agent, None)).after_retries.passed
    seconds = time.process_time() - began
    if passed != count * RECORDS_A_SCENARIO:
        sys.exit("Not every record was graded and passed.")
    yield "Grade by a schema and two rules", f"{passed:,} records", f"{seconds:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=SIZES, help="numbers of scenarios")
    sizes = parser.parse_args().sizes
    with tempfile.TemporaryDirectory() as name:
        list(time_commands(Path(name), min(SIZES)))  # Only to write the bytecode.
        list(time_steps(Path(name), min(SIZES)))  # Only to import CEL.
        rows: list[tuple[str, ...]] = []
        steps: list[tuple[str, ...]] = []
        for count in sizes:
            rows += time_commands(Path(name), count)
            steps += time_steps(Path(name), count)
    header = ("Against", "Trials", "Table", "CPU", "All four reports", "CPU")
    show("**`eval`**, in seconds:", header, sorted(rows, key=lambda row: row[0]))
    show("**A suite**, in CPU-seconds:", ("Step", "Size", "CPU"), sorted(steps, key=lambda r: r[0]))


if __name__ == "__main__":
    main()
