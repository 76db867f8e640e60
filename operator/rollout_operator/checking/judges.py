"""The judge that a suite names, on the operator's connection to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from rollout_api.connections import JudgeConnection
from rollout_backends.credentials import CredentialsError, read_judge_login
from rollout_backends.errors import UnavailableError
from rollout_backends.verdicts import Verdicts
from rollout_evals.judging.model_judge import ModelJudge
from rollout_operator.suites import Gate


@contextlib.asynccontextmanager
async def open_judge(
    gate: Gate, connection: JudgeConnection | None, cache: Verdicts | None
) -> AsyncIterator[ModelJudge | None]:
    """Its files are read each time, so that a key can be rotated."""
    judging, judge = gate.suite.file.judge, None
    if judging and connection:
        try:
            key, tls = await asyncio.to_thread(read_judge_login, connection)
            judge = ModelJudge(str(connection.url), key, judging.model, cache, tls=tls)
        except CredentialsError as error:
            if gate.needs_judge:
                raise UnavailableError("JudgeUnavailable", str(error)) from None
    async with judge or contextlib.nullcontext():
        yield judge
