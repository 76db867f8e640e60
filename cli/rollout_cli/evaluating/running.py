"""Running a suite, with a progress bar where a person is watching."""

import asyncio
import contextlib
import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rollout_cli.evaluating.agents import Tested
from rollout_evals.evaluation import Evaluation, Trial
from rollout_evals.running import count_trials, run_suite
from rollout_evals.suites.suite import Suite

if TYPE_CHECKING:
    from rollout_evals.judging.model_judge import ModelJudge


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """The collector would walk every result again and again. An agent's cycles still need it."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 50, 50)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def run(suite: Suite, tested: Tested, judge: "ModelJudge | None") -> Evaluation:
    async def evaluate() -> Evaluation:
        async with tested.opening as agent, judge or contextlib.nullcontext():
            with _progress(count_trials(suite, agent)) as on_trial:
                return await run_suite(suite, agent, judge, on_trial=on_trial)

    return asyncio.run(evaluate())


@contextlib.contextmanager
def _progress(trials: int) -> Iterator[Callable[[Trial], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    states = Counter[str]()
    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}"),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task("", total=trials)

        def advance(trial: Trial) -> None:
            states[trial.state.lower()] += 1
            tally = ", ".join(f"{count:,} {state}" for state, count in states.items())
            bar.update(task, advance=1, description=tally)

        yield advance
