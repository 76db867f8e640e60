"""What the suite runs against: a Python agent, an agent on NATS, or recorded results."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from agentrollout.contract import ResultRecord
from rollout_cli.errors import InputError
from rollout_evals.agents.interface import Agent, AgentUnavailableError
from rollout_evals.agents.recorded import RecordedAgent
from rollout_evals.suites.model import Scenario, as_name
from rollout_evals.suites.suite import Suite


@dataclass(frozen=True)
class Nats:
    subject: str | None
    results_subject: str | None
    url: str | None
    config: Path | None
    connection: str
    send_anyway: bool
    id_from: str | None


@dataclass(frozen=True)
class Tested:
    description: str
    opening: AbstractAsyncContextManager[Agent | RecordedAgent]


def choose(
    path: Path, whole: Suite, chosen: Suite, agent: str | None, results: Path | None, nats: Nats
) -> Tested:
    given = {"--agent": agent, "--results": results, "--subject": nats.subject}
    named = [option for option, value in given.items() if value is not None]
    if len(named) > 1:
        raise InputError(f"Give only one of {' and '.join(named)}.")
    if nats.subject is None and (nats.results_subject or nats.send_anyway or nats.id_from):
        raise InputError("Name the subject that the agent takes its tasks from, with --subject.")
    if results:
        return _recorded(results, whole, chosen)
    if not chosen.file.scenarios:
        raise InputError(f"{path} has no scenarios. Add some, or check records with --results.")
    if nats.subject is not None:
        return Tested(f"The agent on {nats.subject}", _on_nats(nats, nats.subject))
    if agent is not None:
        return _python(agent, Path.cwd())
    if chosen.file.agent:
        return _python(chosen.file.agent, path.parent)
    raise InputError(
        f"{path} names no agent. Set its agent, or pass --agent, --subject or --results."
    )


def _python(target: str, base: Path) -> Tested:
    from rollout_evals.agents.python.agent import load_agent
    from rollout_evals.agents.python.importing import AgentLoadError

    try:
        agent = _MustBuild(target, load_agent(target, base))
    except AgentLoadError as error:
        raise _unusable(target, error) from None
    return Tested(f"Python agent {target}", contextlib.nullcontext(agent))


@dataclass
class _MustBuild:
    """A Python agent that has never been built is bad input, and no outage."""

    target: str
    agent: Agent
    has_run: bool = False

    async def run(self, scenario: Scenario, run_id: str, timeout: float) -> ResultRecord:
        try:
            record = await self.agent.run(scenario, run_id, timeout)
        except AgentUnavailableError as error:
            if self.has_run:
                raise
            raise _unusable(self.target, error) from None
        self.has_run = True
        return record


def _unusable(target: str, error: Exception) -> InputError:
    return InputError(f"Agent {target}: {str(error).removesuffix('.')}.")


def _recorded(path: Path, whole: Suite, chosen: Suite) -> Tested:
    from rollout_cli.records.reading import RecordFile, plain_task_id

    names = {each.name for each in whole.file.scenarios}
    left_out = names - {each.name for each in chosen.file.scenarios}
    spellings = {plain_task_id(name.strip()): name for name in names}
    records = []
    for task_id, record in RecordFile(path, keeps_repeats=True):
        name = record.task_id
        if name not in names:
            name = spellings.get(as_name(task_id), task_id)
        if name not in left_out:
            is_same = name == record.task_id
            records.append(record if is_same else record.model_copy(update={"task_id": name}))
    return Tested(f"Results in {path}", contextlib.nullcontext(RecordedAgent(records)))


@contextlib.asynccontextmanager
async def _on_nats(nats: Nats, subject: str) -> AsyncIterator[Agent]:
    from rollout_api.connections import ConfigurationError
    from rollout_backends.credentials import CredentialsError
    from rollout_cli.serving import read_connections
    from rollout_evals.agents.nats import NatsAgent, SubjectError

    try:
        known = read_connections(nats.config, nats.url, None).nats
        if nats.connection not in known:
            raise InputError(f"--connection {nats.connection} is not one of: {', '.join(known)}.")
        async with NatsAgent(
            known[nats.connection],
            subject,
            nats.results_subject,
            starts_on_demand=nats.send_anyway,
            id_from=nats.id_from,
        ) as agent:
            yield agent
    except (ConfigurationError, CredentialsError, SubjectError) as error:
        raise InputError(" ".join(str(error).split())) from None
