"""The part of status that is one attempt: its stages, and the evidence so far."""

from datetime import datetime

from rollout_api.evidence import Stage
from rollout_api.model import Stored
from rollout_api.shadow_verdict import ClearedGuard
from rollout_api.state import Fault, State
from rollout_api.verdict import Forecast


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

    @property
    def counted(self) -> Counts:
        """The tasks in all stages."""
        return Counts(
            stable=sum(stage.stable.tasks for stage in self.stages),
            canary=sum(stage.canary.tasks for stage in self.stages),
        )


class CheckRun(State):
    """An attempt's check stage. Its records and the judge's verdicts are kept in NATS."""

    launched: bool = False
    """Its pod has been asked for."""
    listening_since: datetime | None = None
    """Before the launch: since when the user's consumer has been watched for other pullers."""
    foreign_pull_at: datetime | None = None
    """When something other than a router or its pod last pulled production's tasks."""
    passed: bool = False
    """The attempt has gone on to its next stage."""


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
    began_at: datetime
    """When the attempt began."""
    check: CheckRun | None = None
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
