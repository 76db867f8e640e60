"""How soon a canary that fails every task loses its share, on the sandbox's real processes.

The baseline is Flagger's rule at its best, on the same records: a check every 10 s from when the
share began, the first failed one of which rolls back at no cost. Flagger itself is not run.
"""

import argparse
import asyncio
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import nats
from nats.aio.msg import Msg

from agentrollout.contract import ResultRecord
from benchmarks.installed import NAME, Installed, installed, manifest
from benchmarks.reporting import Goal, show_goals
from rollout_backends.names import Names
from rollout_backends.routes import ROUTES_PREFIX, parse_route

NAMES = Names("default", NAME)
RATE = 20
# So many that one is always on its way to the canary when the verdict comes.
BUSY_RATE, BUSY_WEIGHT = 200, 50
CHECK_SECONDS = 10
# Longer than the target, so that a task that misses it is seen.
WATCHED_SECONDS = 1.5
TIMEOUT_SECONDS = 120


@dataclass
class Trial:
    """Times on this machine's clock, which the operator shares."""

    began_at: float = 0
    verdict_at: float = 0
    ended_at: float = 0
    routed_at: list[float] = field(default_factory=list)
    failed_at: list[float] = field(default_factory=list)

    @property
    def flagger_ends_at(self) -> float:
        checks = (self.began_at + number * CHECK_SECONDS for number in count(1))
        return next(at for at in checks if at >= self.failed_at[0])


async def try_broken_canary(ours: Installed, number: int, canary: dict[str, Any]) -> Trial:
    trial, ended = Trial(), asyncio.Event()

    async def on_route(message: Msg) -> None:
        route = parse_route(message.data)
        if route and route.canary and route.canary.weight:
            trial.began_at = trial.began_at or time.time()
        elif trial.began_at and not ended.is_set():
            trial.ended_at = time.time()
            ended.set()

    async def on_task(_: Msg) -> None:
        trial.routed_at.append(time.time())

    async def on_record(message: Msg) -> None:
        if ResultRecord.model_validate_json(message.data).outcome != "completed":
            trial.failed_at.append(time.time())

    async with (
        asyncio.timeout(TIMEOUT_SECONDS),
        await nats.connect(ours.sandbox.nats.url) as client,
    ):
        await client.subscribe(ROUTES_PREFIX + NAMES.route_key, cb=on_route)
        await client.subscribe(NAMES.lane_subject("canary"), cb=on_task)
        await client.subscribe(NAMES.results_subject("canary", "*"), cb=on_record)
        await asyncio.to_thread(ours.sandbox.apply, manifest(canary, FAILS=str(number)))
        await ended.wait()
        await asyncio.sleep(WATCHED_SECONDS)
    conclusion = ours.sandbox.status(NAME).history[0]
    if (conclusion.attempt, conclusion.result) != (number, "RolledBack"):
        raise SystemExit(f"Attempt {number} was not rolled back: {conclusion.describe()}")
    # When the deciding pass began, so reading the evidence and writing status are counted.
    trial.verdict_at = conclusion.at.timestamp()
    return trial


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.2f} s, at worst {max(seconds):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs, numbers = parser.parse_args().runs, count(1)
    with installed(RATE) as ours:
        usual = [asyncio.run(try_broken_canary(ours, next(numbers), {})) for _ in range(runs)]
        ours.traffic.stop()
        ours.traffic.start(BUSY_RATE)
        busy = [
            asyncio.run(try_broken_canary(ours, next(numbers), {"weights": [BUSY_WEIGHT]}))
            for _ in range((runs + 1) // 2)
        ]
    to_zero = [trial.ended_at - trial.routed_at[0] for trial in usual]
    flagger = [trial.flagger_ends_at - trial.routed_at[0] for trial in usual]
    to_last_task = [max(0, trial.routed_at[-1] - trial.verdict_at) for trial in busy]
    to_route = [trial.ended_at - trial.verdict_at for trial in busy]
    tasks = statistics.median(len(trial.routed_at) for trial in usual)
    goals = [
        Goal(
            f"First task until the share is zero, at {RATE} tasks/s and default settings",
            f"{spread(to_zero)}; {tasks:g} tasks",
            f"a check every {CHECK_SECONDS} s: {spread(flagger)}",
            "5 s",
            max(to_zero) <= 5,
        ),
        Goal(
            f"Verdict until the canary's last task, at {BUSY_RATE} tasks/s and {BUSY_WEIGHT}%",
            spread(to_last_task),
            f"until the route is written: {spread(to_route)}",
            "0.5 s",
            max(to_last_task) <= 0.5,
        ),
    ]
    title = f"**A canary that fails every task**, as medians of {len(usual)} and {len(busy)} runs:"
    show_goals(title, goals)


if __name__ == "__main__":
    main()
