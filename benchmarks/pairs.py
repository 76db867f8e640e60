"""How long the commands that read files take, from start to exit, on small and large ones.

The baseline only parses the same files, with the standard library. The agent has 24 tools, and
repeats itself on about two tasks in three. Run it on an idle machine.
"""

import argparse
import csv
import itertools
import json
import math
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.reporting import show
from benchmarks.timing import timed
from rollout_sandbox.example.manifests import rollout

Record = dict[str, Any]

SIZES = (1000, 200_000)
TOOLS = [f"tool_{number}" for number in range(24)]
OUTCOMES = ["completed"] * 92 + ["escalated"] * 5 + ["errored"] * 2 + ["failed"]
BATCH = 1000


def pairs(count: int) -> Iterator[tuple[Record, Record]]:
    chance = random.Random(0)

    def calls() -> list[str]:
        return chance.choices(TOOLS, k=chance.randrange(6))

    def run(number: int, outcome: str, tools: list[str], size: float) -> Record:
        return {
            "task_id": f"TASKS:{number}",
            "outcome": outcome if chance.random() < 0.9 else chance.choice(OUTCOMES),
            "tools": tools if chance.random() < 0.83 else calls(),
            "duration_ms": round(5000 * size * math.exp(chance.gauss(0, 0.3)), 1),
            "input_tokens": round(8000 * size * math.exp(chance.gauss(0, 0.2))),
            "output_tokens": chance.randrange(100, 900),
            "context_utilization": round(chance.uniform(0.2, 0.7), 3),
            "output_valid": chance.random() < 0.995,
        }

    for number in range(count):
        task = number, chance.choice(OUTCOMES), calls(), math.exp(chance.gauss(0, 0.7))
        yield run(*task), run(*task)


def write_files(directory: Path, count: int) -> None:
    """The candidate's records are in another order, as a real run's are."""
    for name, side in (("baseline", 0), ("candidate", 1)):
        records = (pair[side] for pair in pairs(count))
        with (
            (directory / f"{name}.jsonl").open("w") as lines,
            (directory / f"{name}.csv").open("w", newline="") as rows,
        ):
            table = csv.writer(rows)
            table.writerow(next(pairs(1))[0])
            while batch := list(itertools.islice(records, BATCH)):
                for record in reversed(batch) if side else batch:
                    lines.write(json.dumps(record) + "\n")
                    table.writerow((record | {"tools": json.dumps(record["tools"])}).values())


def time_commands(directory: Path, count: int) -> Iterator[tuple[str, ...]]:
    write_files(directory, count)
    lines, rows = (
        [str(directory / f"{name}.{suffix}") for name in ("baseline", "candidate")]
        for suffix in ("jsonl", "csv")
    )
    manifests, path = max(1, count // 1000), directory / "rollouts.yaml"
    documents = (rollout() | {"metadata": {"name": f"agent{n}"}} for n in range(manifests))
    path.write_text(yaml.safe_dump_all(documents), encoding="utf-8")
    both = f"{count:,} tasks a file"
    parsing = {
        "json": "[json.loads(line) and 0 for p in sys.argv[1:] for line in open(p)]",
        "csv": "[0 for p in sys.argv[1:] for row in csv.DictReader(open(p))]",
        "yaml": "list(yaml.safe_load_all(open(sys.argv[1])))",
    }
    for name, size, words, parser, files in (
        ("`compare`, JSON Lines", both, "compare", "json", lines),
        ("`compare`, CSV", both, "compare", "csv", rows),
        ("`compare --mode canary`", both, "compare --mode canary", "json", lines),
        ("`plan --results`", f"{count:,} tasks", "plan --rate 40/min --results", "json", lines[:1]),
        ("`lint --offline`", f"{manifests:,} rollouts", "lint --offline", "yaml", [str(path)]),
    ):
        ours = timed([sys.executable, "-m", "rollout_cli", *words.split(), *files, "-o", "json"])
        if words == "compare" and json.loads(ours.output)["pairs"] != count:
            sys.exit("The command did not compare every pair.")
        bare = timed([sys.executable, "-c", f"import sys, {parser}; {parsing[parser]}", *files])
        yield name, size, *(f"{s:.2f}" for s in (ours.seconds, ours.cpu_seconds, bare.seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=SIZES, help="numbers of tasks")
    sizes = parser.parse_args().sizes
    with tempfile.TemporaryDirectory() as name:
        list(time_commands(Path(name), min(SIZES)))  # Only to write the bytecode.
        rows = [row for count in sizes for row in time_commands(Path(name), count)]
    header = ("Command", "Size", "Time", "CPU", "Parsing alone")
    show("**Commands on files**, in seconds:", header, sorted(rows, key=lambda row: row[0]))


if __name__ == "__main__":
    main()
