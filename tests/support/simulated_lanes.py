"""Tasks passing through a lane on a virtual clock. Times are seconds."""

import heapq
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from agentrollout.contract import ResultRecord
from rollout_analyzers.staging import StageBuilder
from rollout_api.evidence import Stage
from rollout_backends.lanes import Lane
from simulated_pods import Agent

_SPREAD = 0.8  # the standard deviation of a duration's logarithm


def result_of(agent: Agent, draw: float, chance: random.Random, timeout: float) -> ResultRecord:
    """`draw` is the task's own luck, from 0 to 1."""
    is_error = draw < agent.error_rate
    is_escalated = draw > 1 - agent.escalation_rate
    mean = agent.failure_seconds if is_error else agent.task_seconds
    # Cut off and not made an error, so that an agent's error rate is the one it was given.
    seconds = min(mean * _lognormal(chance), timeout)
    return ResultRecord(
        task_id="task",
        outcome="errored" if is_error else "escalated" if is_escalated else "completed",
        duration_ms=1000 * seconds,
        input_tokens=round(agent.tokens * _lognormal(chance)),
        context_utilization=0.55,
        tools=agent.tools,
        output_valid=agent.output_valid,
    )


def _lognormal(chance: random.Random) -> float:
    return chance.lognormvariate(-(_SPREAD**2) / 2, _SPREAD)


@dataclass
class SimulatedLane:
    chance: random.Random
    scrape_seconds: float = 0
    """Zero for result records, which show at once."""
    copies: int = 1
    """How often each result is reported."""
    stuck: int = 0
    deliveries: int = 0
    _finishing: list[float] = field(default_factory=list)
    _results: list[tuple[float, int, ResultRecord]] = field(default_factory=list)
    _phase: float | None = None

    def copy(self) -> "SimulatedLane":
        return replace(self, _finishing=[*self._finishing], _results=[*self._results])

    def deliver(self, agent: Agent, at: float, timeout: float) -> None:
        self.deliveries += 1
        if agent.hangs:
            self.stuck += 1
            return
        record = result_of(agent, self.chance.random(), self.chance, timeout)
        seconds = record.duration_ms / 1000
        heapq.heappush(self._finishing, at + seconds)
        if self.chance.random() < agent.reports:
            heapq.heappush(self._results, (self._shown_at(at + seconds), self.deliveries, record))

    def redeliver(self, at: float, seconds: float) -> None:
        """A second attempt, which is never reported."""
        self.deliveries += 1
        heapq.heappush(self._finishing, at + seconds)

    def observe(self, now: float) -> Lane:
        while self._finishing and self._finishing[0] <= now:
            heapq.heappop(self._finishing)
        return Lane(in_hand=len(self._finishing) + self.stuck, deliveries=self.deliveries)

    def read(self, start: float, end: float) -> Iterator[tuple[float, ResultRecord]]:
        while self._results and self._results[0][0] <= end:
            at, _, record = heapq.heappop(self._results)
            for _ in range(self.copies if at > start else 0):
                yield at, record

    def _shown_at(self, finished: float) -> float:
        """All of a track's pods are scraped together, which is the worst case."""
        if not self.scrape_seconds:
            return finished
        if self._phase is None:
            self._phase = self.chance.random()
        return (math.ceil(finished / self.scrape_seconds - self._phase) + self._phase) * (
            self.scrape_seconds
        )


def read_stage(stable: SimulatedLane, canary: SimulatedLane, start: float, end: float) -> Stage:
    """A record has its own time. What Prometheus scraped has only that of its look."""
    stage = StageBuilder()
    for track, lane in (("stable", stable), ("canary", canary)):
        for at, record in lane.read(start, end):
            stage.add(track, record, int(end if lane.scrape_seconds else at))
    return stage.build()
