"""What a fleet's tasks are like, and what a new version does to them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Change:
    """The new version, as multiples of stable. The default is an identical one."""

    errors: float = 1
    escalation: float = 1
    completion: float = 1
    """Left at 1, completion still falls by as much as errors and escalations rise."""
    duration: float = 1
    tokens: float = 1
    added_errors: float = 0
    """A share of all tasks, for a baseline that has no errors to multiply."""
    context: float | None = None
    loops: float = 0
    """The share of tasks that it sends into a retry loop, beyond the workload's own."""


@dataclass(frozen=True)
class Spells:
    """Stretches in which tasks error. They start at random, and their length is exponential."""

    on: Literal["both", "each"]
    """Both tracks together, or each by itself."""
    every_minutes: float
    minutes: float
    errors: tuple[float, float]
    """The range of the share of tasks that one spell takes."""
    first_within_minutes: float | None = None
    """So that no run is over before it has met one."""


@dataclass(frozen=True)
class Keys:
    """Sticky keys, each with a difficulty of its own: conversations, or else Zipf tenants."""

    tenants: int | None = None
    conversation_tasks: float = 6
    turn_seconds: float = 60
    cost_spread: float = 0.5
    """The standard deviation of the logarithm of a key's duration and tokens."""
    failure_shape: float = 2
    """Of the gamma distribution, with mean 1, that multiplies a key's chance of failing."""


@dataclass(frozen=True)
class Scrapes:
    """Results are read from Prometheus: late, as sums, and with neither keys nor kinds."""

    seconds: float = 15
    gap_every_minutes: float | None = None
    """On each track. Counters lose nothing, so the next scrape brings all that was missed."""
    gap_minutes: float = 2


Recorded = tuple[float, float, float, float, float]
"""Completed, errored and escalated as 0 or 1, then seconds and tokens, or NaN if unknown."""


@dataclass(frozen=True)
class Workload:
    completed: float = 0.92
    errored: float = 0.02
    escalated: float = 0.05
    seconds: float = 30
    tokens: float = 1000
    context: float = 0.55
    duration_spread: float = 0.8
    """The standard deviation of the logarithm, as is `token_spread`."""
    token_spread: float = 1.0
    correlation: float = 0.7
    error_seconds: float | None = None
    """The mean time to an error, where that is not the time of any other task."""
    timeout_seconds: float = 600
    loops: float = 0
    """The share of tasks that go into a retry loop, which multiplies duration and tokens."""
    loop_cost: float = 25
    minute_correlation: float = 0
    """Between the errors of one minute, on the canary alone."""
    spells: Spells | None = None
    keys: Keys | None = None
    kinds: tuple[tuple[float, float], ...] = ()
    """Each kind's share of tasks, and its multiple of `seconds` and `tokens`."""
    names_kinds: bool = True
    scrapes: Scrapes | None = None
    recorded: tuple[Recorded, ...] = ()
    """Tasks are drawn from these, in place of the distributions above."""
