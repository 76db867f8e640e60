"""Timing a command from start to exit."""

import os
import resource
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

TIMEOUT_SECONDS = 300


class Timed(NamedTuple):
    seconds: float
    cpu_seconds: float
    output: bytes


def timed(argv: Sequence[str], exports: Mapping[str, str] = {}) -> Timed:
    """A verdict is an exit code too, so a command has failed if it prints no result."""
    # An installed program has its bytecode, and this one gets it in its first run.
    environment = {**os.environ, **exports, "PYTHONDONTWRITEBYTECODE": ""}
    began, used = time.perf_counter(), _cpu_seconds()
    done = subprocess.run(
        argv, env=environment, capture_output=True, check=False, timeout=TIMEOUT_SECONDS
    )
    if done.returncode and not done.stdout:
        raise SystemExit(f"{' '.join(argv)} failed: {done.stderr.decode()}")
    return Timed(time.perf_counter() - began, _cpu_seconds() - used, done.stdout)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
