"""What the operator records. It is the rollout's whole state: nothing lives in the process.

Every later release must open what this one stored: a new field needs a default.
"""

from datetime import datetime
from typing import Literal

from rollout_api.candidate import Candidate
from rollout_api.model import Stored
from rollout_api.stage_reports import CheckReport, Comparison, Report
from rollout_api.state import Fault, State
from rollout_api.validators import Validator

Phase = Literal[
    "Pending", "Healthy", "Checking", "Shadow", "Canary", "Promoting", "RolledBack", "Degraded"
]
Result = Literal["Promoted", "RolledBack", "Superseded"]


class Condition(Stored):
    type: str
    """`Ready`, `Progressing`, `Held` (a person is needed), `DeadLetters`, `Regressed` or
    `Leftover`. For a day after the lanes' stream was lost, `LanesLost`."""
    status: Literal["True", "False"]
    """Whether it applies."""
    reason: str
    """The cause, in one CamelCase word."""
    message: str
    """What happened, and what to do."""
    observed_generation: int
    """The generation of the spec that it describes."""
    last_transition_time: datetime
    """When `status` last changed."""


class Stable(State):
    """The revision that serves production."""

    revision: str
    """The revision's id."""
    skip_analysis: str | None = None
    """A fingerprint of its `agentrollout.dev/skip-analysis` value."""
    started: bool = False
    """One of its pods has been ready."""
    bound: bool = False
    """It has been seen to pull from its lane. Until then it gets no tasks."""
    troubled_since: datetime | None = None
    """Since when it has had no working pod, or has not been bound."""


class Conclusion(State):
    """How an attempt ended."""

    revision: str
    """The revision's id."""
    attempt: int
    """The attempt's number."""
    result: Result
    """`Superseded`: it was cut short, as by a new template, a release or a deletion."""
    reason: str
    """The cause, in one CamelCase word."""
    message: str
    """The same in words, with the numbers."""
    unproven: bool = False
    """It was promoted without evidence that ruled out every guard."""
    changes: tuple[str, ...] = ()
    """What differed from the stable of the time, by name: what to revert after a rollback."""
    request: str | None = None
    """The request that decided it, if one did."""
    at: datetime
    """When."""

    def describe(self) -> str:
        verb = "Rolled back" if self.result == "RolledBack" else self.result
        unproven = ", unproven" if self.unproven else ""
        return f"{verb} revision {self.revision}{unproven}: {self.message}."


class Acknowledgement(Stored):
    """The answer to the annotation `agentrollout.dev/request`."""

    request: str
    """The annotation's value."""
    accepted: bool
    """It was carried out."""
    message: str
    """What was done, or why not."""


class Finding(Stored):
    check: str
    """What was checked: `nats`, `consumer`, `router`, `binding`, `results`, `query`, `store`,
    `suite` or `judge`."""
    state: Literal["Passed", "Failed", "Unknown"]
    """`Unknown`: it cannot be told just now, as with no tasks."""
    message: str
    """What was found and, if it failed, how to fix it."""


class Diagnosis(Stored):
    """The answer to the latest `diagnose` request."""

    request: str
    """The request that it answers."""
    at: datetime
    """When it was made."""
    findings: tuple[Finding, ...]
    """One for each check."""


class Release(State):
    """The agent is being handed back to a plain Deployment on the user's own consumer."""

    deployment: str
    """That Deployment's name. It has no owner, and outlives the rollout."""
    since: datetime
    """When it was asked for."""
    works: bool = False
    """It has been seen to pull from the user's consumer. Until then, the router goes on."""
    drained: bool = False
    """The lanes hold no more work."""
    done: bool = False
    """The Deployment works and the lanes have drained. The rollout does nothing more."""


class Validation(State):
    """How stable has done since its promotion."""

    revision: str
    """The revision that is validated."""
    source: str
    """A fingerprint of the data source. With another, the baseline is learnt anew."""
    since: datetime
    """When it became stable, or else when its baseline began to be learnt."""
    former: str | None = None
    """The revision that it replaced, unless by an undo."""
    former_was_down: bool = False
    """That revision did not work, and is nothing to roll back to."""
    looked_at: datetime
    """When a look was last tried."""
    read_until: datetime
    """Results up to this time have been read."""
    sequence: int = 0
    """The last message of the results stream that has been read."""
    deliveries: int = 0
    """Those that stable's lane had settled at the last look. No more means no look."""
    expects_results: bool = False
    """Some were new then, and their results may be late."""
    tasks: int = 0
    """How many have been read."""
    gap: Fault | None = None
    """Why the last look failed."""
    validators: tuple[Validator, ...] = ()
    """One for each metric."""


class Status(State):
    observed_generation: int = 0
    """The generation of the spec that this describes."""
    phase: Phase = "Pending"
    """Where the rollout stands."""
    summary: str = ""
    """The verdict so far, in a few words."""
    weight: int = 0
    """The share of tasks that is routed to the canary, in percent."""
    replicas: int = 0
    """Stable's pods."""
    ready_replicas: int = 0
    """Stable's pods that are ready."""
    selector: str = ""
    """Selects stable's pods, for autoscalers."""
    attempts: int = 0
    """The number of the latest attempt."""
    skip_analysis: str | None = None
    """A fingerprint of the last template's `agentrollout.dev/skip-analysis` value."""
    stable: Stable | None = None
    candidate: Candidate | None = None
    promotion: Conclusion | None = None
    """The decision to promote, while stable is being rolled."""
    path: str | None = None
    """Why the latest attempt has a shadow, or none."""
    check: CheckReport | None = None
    comparison: Comparison | None = None
    analysis: Report | None = None
    validation: Validation | None = None
    history: tuple[Conclusion, ...] = ()
    """The latest 20 attempts, newest first."""
    former_stable: tuple[str, ...] = ()
    """The last five revisions that were stable, newest first. `undo` can return to them."""
    record_details: tuple[str, ...] = ()
    """What the suite's rules need result records to hold, as of when it could last be read."""
    restarted_at: datetime | None = None
    """When a restart of the pods was last requested."""
    request: Acknowledgement | None = None
    diagnosis: Diagnosis | None = None
    release: Release | None = None
    conditions: tuple[Condition, ...] = ()
    """The standard Kubernetes conditions."""

    def raised(self, kind: str) -> Condition | None:
        """The condition of that type, if it applies."""
        return next((c for c in self.conditions if c.type == kind and c.status == "True"), None)
