"""A shadow run's copies on a virtual clock, paired by the real analyzer. Times are seconds."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from rollout_analyzers.shadow import UNANSWERED, Answer, Pairing, fingerprint
from rollout_api.shadow import Shadow
from rollout_api.shadow_verdict import Irregularities
from rollout_backends.shadow.collecting import Progress
from simulated_lanes import result_of
from simulated_pods import Agent

_TIMEOUT = 600


@dataclass
class _Worker:
    answers: list[Answer] = field(default_factory=list)
    busy_until: float = 0


class SimulatedFeed:
    def __init__(self, attempt: int, shadow: Shadow, history: list[Agent]) -> None:
        """`history` has the agent that did each task in production, and goes on growing."""
        self.key = self.key_of(attempt, shadow)
        self.tokens = 0
        self._history = history
        self._replayed = min(shadow.replay, len(history))
        self._first = len(history) - self._replayed
        self._tracks = ("shadow", "control") if shadow.method == "Sequential" else ("shadow",)
        self._pairing = Pairing(shadow)
        self._tally = self._pairing.tally()
        self._chance = random.Random(attempt)
        self._workers: dict[str, _Worker] = defaultdict(_Worker)
        self._judged = self._unanswered = 0

    @staticmethod
    def key_of(attempt: int, shadow: Shadow) -> object:
        return attempt, fingerprint(shadow)

    def work(self, track: str, agent: Agent, start: float, end: float, concurrency: int) -> None:
        worker = self._workers[track]
        worker.busy_until = max(worker.busy_until, start)
        while worker.busy_until < end and len(worker.answers) < self._copies:
            answer = self._answer(agent, len(worker.answers))
            worker.answers.append(answer)
            worker.busy_until += agent.task_seconds / concurrency
            self.tokens += answer.tokens or 0

    def collect(self) -> Progress:
        done = min(len(self._workers[track].answers) for track in self._tracks)
        for index in range(self._judged, done):
            answers = {track: self._workers[track].answers[index] for track in self._tracks}
            self._unanswered += sum(not answer.answered for answer in answers.values())
            production = self._answer(self._history[self._first + index], index)
            self._pairing.add(
                f"TASKS:{index}",
                production if production.answered else None,
                answers["shadow"],
                answers.get("control"),
                replayed=index < self._replayed,
                position=index,
            )
        if done > self._judged:
            self._judged, self._tally = done, self._pairing.tally()
        return Progress(
            tally=self._tally,
            irregularities=Irregularities(unanswered=self._unanswered),
            tokens=self.tokens,
            waiting=self._copies - done,
            replay_left=max(0, self._replayed - done),
            replayed=self._replayed,
            is_full=False,
            lanes={},
        )

    @property
    def _copies(self) -> int:
        return len(self._history) - self._first

    def _answer(self, agent: Agent, index: int) -> Answer:
        if agent.hangs or self._chance.random() >= agent.reports:
            return UNANSWERED
        # A task is as hard, and as long, on every track. The rest is chance.
        task = random.Random(index)
        record = result_of(agent, task.random(), task, _TIMEOUT)
        noise = {
            "duration_ms": record.duration_ms * self._chance.uniform(0.8, 1.2),
            "input_tokens": round(record.input_tokens * self._chance.uniform(0.9, 1.1)),
        }
        return self._pairing.answer(record.model_copy(update=noise))
