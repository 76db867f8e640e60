"""An agent, as a suite sees it."""

from typing import Protocol

from agentrollout.contract import ResultRecord
from rollout_evals.suites.model import Scenario


class AgentUnavailableError(Exception):
    """The agent was not reached, which says nothing about its quality."""


class Agent(Protocol):
    async def run(self, scenario: Scenario, run_id: str, timeout: float) -> ResultRecord:
        """`run_id` is `<scenario's position>-<repeat>-<try>`, from 1, and the same in every run of
        the suite. A task that raises or outlasts `timeout` gives an `errored` record."""
        ...
