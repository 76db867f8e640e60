"""False alarms and delays of the production validators, on seeded traffic.

Each look is drawn whole and given to the shipped analyzer. Healthy traffic has a day and a night,
and bursts of errors. Run: python benchmarks/validators.py [MONTHS] [RUNS]
"""

import copy
import math
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from rollout_analyzers import baselines, validators
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.spec import Analysis
from rollout_api.validators import Validator, Validators

LIMITS = MetricLimits()
NOW = datetime(2026, 1, 1, tzinfo=UTC)
LOOK = Validators().interval
MINUTES = round(LOOK.total_seconds() / 60)
DAY = 24 * 60 // MINUTES
# Tasks a minute, and the tasks that the canary and stable had finished at the promotion.
FLEETS = {0.1: (20, 180), 5: (650, 3000), 50: (650, 5400), 500: (6000, 54_000)}
BURSTS_A_DAY, BURST_ERRORS = 4, 0.5


@dataclass(frozen=True)
class Agent:
    errored: float = 0.02
    escalated: float = 0.05
    failed: float = 0.01
    seconds: float = 30
    tokens: float = 1000


HEALTHY = Agent()
REGRESSIONS = {
    "Errors 50%": Agent(errored=0.5),
    "Errors x5": Agent(errored=0.1),
    "Completion -25%": Agent(failed=0.24),
    "Duration x2": Agent(seconds=60),
    "Tokens x2": Agent(tokens=2000),
}


def draw(chance: np.random.Generator, agent: Agent, tasks: int) -> Sample:
    bad = [agent.errored, agent.escalated, agent.failed]
    errored, escalated, _, completed = chance.multinomial(tasks, [*bad, 1 - sum(bad)])

    def lognormal(mean: float, spread: float) -> Sums:
        values = mean * chance.lognormal(-(spread**2) / 2, spread, tasks)
        return Sums(count=tasks, total=values.sum(), squares=values @ values)

    sums: dict[str, Sums] = {
        Metric.COMPLETION_RATE: Sums(count=tasks, total=completed),
        Metric.ERROR_RATE: Sums(count=tasks, total=errored),
        Metric.ESCALATION_RATE: Sums(count=tasks, total=escalated),
        Metric.TASK_DURATION: lognormal(agent.seconds, 0.8),
        Metric.TOKEN_USAGE: lognormal(agent.tokens, 1.0),
    }
    return Sample(tasks=tasks, sums=sums)


class Production:
    """Promoted at a random time of day."""

    def __init__(self, seed: int, tasks_a_minute: float) -> None:
        self._chance = np.random.default_rng(seed)
        self._rate = tasks_a_minute
        self._looks = int(self._chance.integers(DAY))
        canary, stable = (draw(self._chance, self._now(HEALTHY), n) for n in FLEETS[self._rate])
        self._known: tuple[Validator, ...] = baselines.at_promotion(
            Stage(stable=stable, canary=canary), (), LIMITS
        )

    def run(self, agent: Agent, looks: int) -> Iterator[bool]:
        """After each look, whether the condition is raised."""
        for _ in range(looks):
            self._looks += 1
            if tasks := int(self._chance.poisson(self._rate * MINUTES * (1 + self._noon / 2))):
                look, bursts = self._look(self._now(agent), tasks), LOOK / Analysis().burst
                self._known = validators.validate(self._known, look, LIMITS, bursts=bursts, now=NOW)
            yield any(validator.regression for validator in self._known)

    def _look(self, agent: Agent, tasks: int) -> Sample:
        if self._chance.random() >= BURSTS_A_DAY / DAY:
            return draw(self._chance, agent, tasks)
        hit = int(self._chance.binomial(tasks, 1 / MINUTES))
        burst = draw(self._chance, replace(agent, errored=BURST_ERRORS), hit)
        return burst + draw(self._chance, agent, tasks - hit)

    @property
    def _noon(self) -> float:
        return math.sin(2 * math.pi * self._looks / DAY)

    def _now(self, agent: Agent) -> Agent:
        """From night to day, the rates rise 1.5x and the means 1.27x: inside every guard."""
        rates, means = 1 + 0.2 * self._noon, 1 + 0.12 * self._noon
        return replace(
            agent,
            errored=agent.errored * rates,
            escalated=agent.escalated * rates,
            seconds=agent.seconds * means,
            tokens=agent.tokens * means,
        )


def false_alarms(rate: float, months: int) -> int:
    """With a new promotion, and so a new baseline, every ten days."""
    alarms = 0
    for seed in range(3 * months):
        raised = [False, *Production(seed, rate).run(HEALTHY, 10 * DAY)]
        alarms += sum(after > before for before, after in pairwise(raised))
    return alarms


def after_good_days(rate: float, days: int, runs: int) -> list[Production]:
    productions = [Production(1000 + seed, rate) for seed in range(runs)]
    for production in productions:
        list(production.run(HEALTHY, days * DAY))
    return productions


def delay(productions: list[Production], agent: Agent) -> str:
    """The median in minutes, and how many runs had no alarm within a week."""
    minutes = []
    for production in copy.deepcopy(productions):
        looks = enumerate(production.run(agent, 7 * DAY), 1)
        minutes.append(MINUTES * next((n for n, raised in looks if raised), math.inf))
    missed, median = minutes.count(math.inf), statistics.median(minutes)
    return (f"{median:,.0f}" if median < math.inf else "-") + (f" ({missed})" if missed else "")


def main(months: int = 6, runs: int = 15) -> None:
    """Zero leaves that part out."""
    print("| Tasks a minute |", " | ".join(f"{rate:g}" for rate in FLEETS), "|")
    print("|---" * (len(FLEETS) + 1) + "|")
    if months:
        alarms = (str(false_alarms(rate, months)) for rate in FLEETS)
        print(f"| False alarms in {months} months |", " | ".join(alarms), "|", flush=True)
    starts = [[after_good_days(rate, days, runs) for days in (0, 3)] for rate in FLEETS]
    for name, agent in REGRESSIONS.items() if runs else ():
        cells = (" / ".join(delay(start, agent) for start in both) for both in starts)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
