"""What a run of a suite found.

A scenario is run `repeats` times, and each of those is a trial. A trial that fails is tried again
up to `retries` times, and each try is a run. A trial's state is that of its last run.
"""

from typing import Literal

from pydantic import Field

from agentrollout.contract import ResultRecord
from rollout_analyzers.rules import Finding
from rollout_api.model import Stored
from rollout_evals.judging.interface import Score

State = Literal["Passed", "Failed", "Undecided"]
Verdict = Literal["Passed", "Failed", "Inconclusive"]

OUTCOME_RULE = "outcome"
"""The name of the finding for an outcome that the scenario does not expect."""
_MOST_NAMED = 3


class Run(Stored):
    """One try. It holds the agent's output and the judge's words: not for status or logs."""

    run_id: str
    state: State
    record: ResultRecord | None = None
    """None if the agent was not reached."""
    unavailable: str | None = None
    """Why it was not."""
    findings: tuple[Finding, ...] = ()
    scores: tuple[Score, ...] = ()
    """Empty after a Tier 1 failure."""
    failed: tuple[str, ...] = ()
    """The rules and criteria that failed it, by name. Never an advisory criterion."""
    undecided: tuple[str, ...] = ()
    """Those that could not be decided."""
    duration_ms: float | None = None

    @property
    def is_unaided(self) -> bool:
        """The agent did not start its answer again."""
        return self.record is None or not self.record.retries

    def explain(self) -> list[str]:
        """A line for each cause of its not passing."""
        causes = [(finding.rule, finding.detail or finding.state) for finding in self.findings]
        for score in self.scores:
            if score.value is None and score.criterion in self.undecided:
                causes.append((score.criterion, f"no score: {score.reason}"))
            elif score.criterion in self.failed:
                shortfall = f"{score.value:g} is below {score.threshold:g}"
                causes.append((score.criterion, f"{shortfall}: {score.reason}"))
        lines = [f"{name}: {cause}" for name, cause in causes]
        return [self.unavailable, *lines] if self.unavailable else lines


class Trial(Stored):
    scenario: str
    repeat: int
    """From 1."""
    runs: tuple[Run, ...]

    @property
    def last(self) -> Run:
        return self.runs[-1]

    @property
    def state(self) -> State:
        return self.last.state

    @property
    def first_pass_state(self) -> State:
        """Without any retry, the runner's or the agent's own."""
        return self.runs[0].state if self.runs[0].is_unaided else "Failed"

    def explain(self) -> list[str]:
        """Why it did not pass, and then what failed before its last run, which a retry hides."""
        causes = [] if self.state == "Passed" else self.last.explain()
        earlier = dict.fromkeys(line for run in self.runs[:-1] for line in run.explain())
        return causes + [f"before a retry, {line}" for line in earlier if line not in causes]


class ScenarioResult(Stored):
    name: str
    trials: tuple[Trial, ...]

    @property
    def passed(self) -> int:
        return sum(trial.state == "Passed" for trial in self.trials)

    @property
    def state(self) -> State:
        """Passed only if every repeat did."""
        states = {trial.state for trial in self.trials}
        return (
            "Failed" if "Failed" in states else "Undecided" if "Undecided" in states else "Passed"
        )


class Quality(Stored):
    passed: int
    failed: int
    undecided: int
    """These three count trials."""
    pass_rate: float
    """Each scenario's share of repeats that passed, averaged. An undecided one has not passed."""
    best_pass_rate: float
    """What it would be if every undecided trial had passed."""
    mean_scores: dict[str, float] = {}
    """By criterion, over the runs that got a score."""

    @property
    def trials(self) -> int:
        return self.passed + self.failed + self.undecided


class Latency(Stored):
    """Of the agent alone, over every run."""

    p50_ms: float
    p95_ms: float


class Cost(Stored):
    input_tokens: int | None = None
    output_tokens: int | None = None
    """None if nothing reported them."""
    amount: float | None = None
    """In the currency of the suite's prices. None without prices or tokens: unknown, not 0."""
    unmeasured: int = 0
    """Runs or judge's calls that reported no tokens. With any, the figures are a lower bound."""


class CriterionResult(Stored):
    """Over each trial's last run."""

    name: str
    threshold: float
    advisory: bool
    """It is scored and shown, but decides nothing."""
    passed: int
    failed: int
    unscored: int
    mean_score: float | None = None


class Evaluation(Stored):
    suite: str
    fingerprint: str
    verdict: Verdict
    """Inconclusive only if the undecided trials could change it."""
    min_pass_rate: float
    first_pass: Quality
    after_retries: Quality
    """The verdict rests on this one."""
    latency: Latency | None = None
    generation_cost: Cost = Cost()
    judge_cost: Cost = Cost()
    failed_rules: dict[str, int] = {}
    """Trials that each rule failed, commonest first, like the next two."""
    failed_criteria: dict[str, int] = {}
    undecided_checks: dict[str, int] = {}
    """Undecided trials, by the rule or criterion that left them so."""
    unavailable: int = 0
    """Trials in which the agent was not reached, or that have no record."""
    criteria: tuple[CriterionResult, ...] = ()
    warnings: tuple[str, ...] = ()
    # asyncio.run takes the repr of its result, which for 100,000 trials outlasts the run.
    scenarios: tuple[ScenarioResult, ...] = Field(default=(), repr=False)

    @property
    def pass_rate(self) -> float:
        return self.after_retries.pass_rate

    @property
    def message(self) -> str:
        """The verdict's grounds, in names and counts only."""
        quality = self.after_retries
        if not quality.trials:
            return "There was nothing to check."
        sentences = [
            f"{quality.passed:,} of {quality.trials:,} trials passed: a pass rate of "
            f"{percent(quality.pass_rate)}, where {percent(self.min_pass_rate)} is needed."
        ]
        for label, counts in (
            ("Failed rules", self.failed_rules),
            ("Failed criteria", self.failed_criteria),
            ("Undecided", self.undecided_checks),
        ):
            if counts:
                named = [f"{name} ({count:,})" for name, count in counts.items()][:_MOST_NAMED]
                rest = f" and {len(counts) - len(named):,} more" if len(counts) > len(named) else ""
                sentences.append(f"{label}: {', '.join(named)}{rest}.")
        if self.unavailable:
            sentences.append(f"{self.unavailable:,} got no result from the agent.")
        return " ".join(sentences)


def percent(share: float) -> str:
    # With enough digits that one failure in 100,000 does not read as 100%.
    return f"{share * 100:.{3 if 0.999 < share < 1 else 1}f}".rstrip("0").rstrip(".") + "%"
