"""What the operator records. It is the rollout's whole state: nothing lives in the process.

Every later release must open what this one stored: a new field needs a default.
"""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator

from rollout_api.evidence import Stage
from rollout_api.model import Stored
from rollout_api.shadow_verdict import ClearedGuard, Irregularities, ShadowVerdict
from rollout_api.validators import Validator
from rollout_api.verdict import Forecast, Verdict

Phase = Literal["Pending", "Healthy", "Shadow", "Canary", "Promoting", "RolledBack", "Degraded"]
Result = Literal["Promoted", "RolledBack", "Superseded"]

MAX_MESSAGE_LENGTH = 2000


class State(Stored):
    def but(self, **changes: object) -> Self:
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)


class Fault(Stored):
    reason: str
    """The cause, in one CamelCase word."""
    # A fault may quote a server, at any length.
    message: Annotated[str, AfterValidator(lambda text: text[:MAX_MESSAGE_LENGTH])]
    """What happened, and what to do."""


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


class Counts(Stored):
    stable: int = 0
    """On stable."""
    canary: int = 0
    """On the canary."""

    def plus(self, stable: int, canary: int) -> "Counts":
        return Counts(stable=self.stable + stable, canary=self.canary + canary)


class Wait(State):
    owed: int = 0
    """Tasks routed to the track in this period, less those that it reported."""
    unanswered: int = 0
    """Tasks routed to it since it last reported."""
    deliveries: int = 0
    """Its lane's deliveries at the last look."""
    since: datetime | None = None
    """Since when an answer has been expected."""
    reported_at: datetime | None = None
    """When it last reported."""


class Period(State):
    """An unbroken time in which the canary is served one weight."""

    weight: int
    """The canary's share of tasks, in percent."""
    since: datetime
    """When it began."""
    read_until: datetime
    """Evidence up to this time has been read."""
    sequence: int
    """The last message of the results stream that has been read."""
    router_seen_at: datetime | None = None
    """When a router last said that it serves the weight."""
    inherited: int = 0
    """Tasks in stable's lane when it began."""
    idle_at: datetime | None = None
    """When both lanes were first seen empty, which ends the warm-up."""
    warm_up: Stage = Stage()
    """What was reported during the warm-up, until that ends."""
    counting: bool = False
    """The warm-up is over, and the last stage belongs to this period."""
    spilling: bool = False
    """In the last stage, the canary was served less than its weight."""
    routed: Counts = Counts()
    """The router's counts for the warm-up, and then for the last stage."""
    deliveries_before: Counts = Counts()
    """Deliveries that each lane had settled when the period began."""
    reported: Counts = Counts()
    """Tasks reported since then, which cannot honestly exceed the deliveries."""
    stable_wait: Wait = Wait()
    """The answers that stable owes."""
    canary_wait: Wait = Wait()
    """The answers that the canary owes."""
    pod_stopped_at: datetime | None = None
    """When a canary pod was last seen stopping. Tasks routed before then may go unanswered."""


class Evidence(State):
    """What has been measured in this attempt."""

    source: str = ""
    """A fingerprint of the data source. Evidence from two sources is never mixed."""
    stages: tuple[Stage, ...] = ()
    """Oldest first. Past 16, the neighbours whose shares are most alike are pooled."""
    routed: Counts = Counts()
    """The router's own counts for the time that the stages cover."""
    served_seconds: float = 0
    """How long the canary has been served its share. Every duration in the spec counts this."""
    short_since_seconds: float | None = None
    """The time served when many results began to be missing."""
    uneven_since_seconds: float | None = None
    """The time served when one track's results began to lag the other's."""
    period: Period | None = None
    malformed_records: int = 0
    """Result records that could not be read, and were left out."""
    gap: Fault | None = None
    """Why no evidence can be had just now."""


class ShadowRun(State):
    """An attempt's shadow stage. Its pairs and cursors are kept in NATS, beside the records."""

    launched: bool = False
    """Its pods have been asked for."""
    listening_since: datetime | None = None
    """Before the launch: since when the user's consumer has been watched for other pullers."""
    foreign_pull_at: datetime | None = None
    """When something other than a router or the shadow last pulled production's tasks."""
    hidden: tuple[str, ...] = ()
    """Up to five parts of the change that `isolation.overrides` kept it from trying."""
    control_bound: bool = False
    """The control has been seen to pull its copies."""
    control_troubled_since: datetime | None = None
    """Since when the control has had no ready pod, or has not been bound."""
    ran_seconds: float = 0
    """How long its pods have worked. The shadow's durations in the spec count this."""
    stalled_seconds: float = 0
    """How long its pods have been kept while they, or the store, did not work."""
    counted_until: datetime | None = None
    """The time up to which both are counted."""
    tokens: int = 0
    """Spent by the shadow and the control."""
    is_full: bool = False
    """So many copies wait that no more are made."""
    compared_at: datetime | None = None
    """When results were last compared, or else when the run began."""
    compared_generation: int = 0
    """The generation of the spec at that time. A change is compared at once."""
    compare_requested: bool = False
    """A comparison was asked for, and not yet made."""
    hold: Fault | None = None
    """Why it waits for a person. Its pods are stopped meanwhile."""
    passed: bool = False
    """The attempt has gone on to the canary."""
    cleared: tuple[ClearedGuard, ...] = ()
    """The guards that the canary need not rule out again."""


class Candidate(State):
    """One attempt to make a revision stable."""

    revision: str
    """The revision's id."""
    attempt: int
    """The attempt's number, which a request must name."""
    began_at: datetime | None = None
    """When the attempt began."""
    shadow: ShadowRun | None = None
    launched: bool = False
    """The canary's pods have been asked for. Until then it waits for its turn."""
    started: bool = False
    """One of its pods has been ready."""
    bound: bool = False
    """It has been seen to pull from its lane. Until then it gets no tasks."""
    troubled_since: datetime | None = None
    """Since when it has had no ready pod, or has not been bound."""
    accountable_since: datetime | None = None
    """Since when no outage or eviction excuses a failure of its pods."""
    changes: tuple[str, ...] = ()
    """What differs from stable, by name."""
    is_undo: bool = False
    """It returns to a former stable revision, and is not the template's."""
    skips_analysis: bool = False
    """It changed the value of `agentrollout.dev/skip-analysis`."""
    fixes_broken_stable: bool = False
    """Stable has had no working pod ever since this attempt began."""
    step: int = 0
    """The position in `weights`."""
    step_began_seconds: float = 0
    """The time served when this step began."""
    step_began_tasks: int = 0
    """The canary's tasks when this step began."""
    judged_at_seconds: float | None = None
    """`Threshold`: the time served when it last extended the soak."""
    evidence: Evidence = Evidence()
    forecast: Forecast | None = None
    failed_advisories: tuple[str, ...] = ()
    """The advisory metrics that have failed at some time in this attempt."""


class Conclusion(State):
    """How an attempt ended."""

    revision: str
    """The revision's id."""
    attempt: int
    """The attempt's number."""
    result: Result
    """`Superseded` means that the template changed, or the rollout was deleted."""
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


class Report(Stored):
    """The latest analysis. It is frozen once an attempt is decided."""

    revision: str
    """The revision that was judged."""
    attempt: int
    """The attempt that was judged."""
    method: str
    """`Sequential` or `Threshold`."""
    verdict: Verdict
    served: str
    """The time that the canary has served."""
    time_to_go: str | None = None
    """About how long a verdict will take, at the present rate of tasks."""
    measured_share: float | None = None
    """The canary's share of tasks by the router's counts, in percent."""
    coverage: float | None = None
    """Results over routed tasks, in percent, on the track that has fewer."""
    malformed_records: int = 0
    """Result records that could not be read, and were left out."""
    queries: tuple[str, ...] = ()
    """The Prometheus selectors or NATS subjects that the evidence is read from."""


class Comparison(Stored):
    """The latest attempt's last shadow comparison. `agentrollout report` prints the whole."""

    revision: str
    """The revision that was judged."""
    attempt: int
    """The attempt that was judged."""
    method: str
    """`Sequential` or `Threshold`."""
    at: datetime
    """When it was made."""
    verdict: ShadowVerdict
    """What the evidence alone says."""
    ran: str
    """How long the shadow had worked."""
    replayed: int = 0
    """How many tasks it started in the past."""
    waiting: int = 0
    """Copies that were not yet compared."""
    tokens: int = 0
    """Spent by the shadow and the control."""
    irregularities: Irregularities = Irregularities()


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
    """What was checked: `nats`, `consumer`, `router`, `binding`, `results`, `query` or `store`."""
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
    comparison: Comparison | None = None
    analysis: Report | None = None
    validation: Validation | None = None
    history: tuple[Conclusion, ...] = ()
    """The latest 20 attempts, newest first."""
    former_stable: tuple[str, ...] = ()
    """The last five revisions that were stable, newest first. `undo` can return to them."""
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
