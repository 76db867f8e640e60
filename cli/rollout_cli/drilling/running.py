"""The runs of one command, one rollout after another, until a signal ends them."""

import asyncio
import contextlib
import signal
from collections.abc import Sequence
from functools import partial

from rollout_backends.names import Names
from rollout_cli.cluster.api_server import Document
from rollout_cli.cluster.rollouts import Rollouts
from rollout_cli.drilling.options import Options
from rollout_cli.drilling.outcomes import Outcome, exit_code, problem_of
from rollout_cli.drilling.patience import patiently
from rollout_cli.drilling.run import Run
from rollout_cli.drilling.subjects import read_subject
from rollout_cli.errors import Exit

_INTERRUPTED = (Exit.INTERRUPTED, "The run was interrupted.")


async def run_each(
    rollouts: Rollouts, listed: Sequence[Document], revision: str, options: Options
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    run: Run | None = None
    interrupted = asyncio.Event()

    def interrupt() -> None:
        interrupted.set()
        if run:
            run.stop(*_INTERRUPTED)

    for number in (signal.SIGINT, signal.SIGTERM):
        with contextlib.suppress(RuntimeError):  # off the main thread, and on Windows
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
    for rollout in listed:
        own, name = rollouts.beside(rollout), rollout["metadata"]["name"]
        outcome = Outcome(Names(own.namespace, name))
        try:
            # Afresh, because the runs before it may have taken hours.
            current = await patiently(partial(own.get, name))
            subject = await patiently(partial(read_subject, own, current, revision))
            if not interrupted.is_set():
                run = Run(rollouts.api, subject, options)
                outcome = run.outcome
                await run.carry_out()
        except Exception as error:
            outcome.problems.append((Exit.ERROR, problem_of(error)))
        run = None
        outcomes.append(outcome)
        if interrupted.is_set() or (options.fail_fast and exit_code([outcome]) == Exit.REJECTED):
            break
    if interrupted.is_set() and _INTERRUPTED not in outcomes[-1].problems:
        outcomes[-1].problems.append(_INTERRUPTED)
    return outcomes
