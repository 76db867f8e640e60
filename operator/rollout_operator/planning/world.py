"""Everything that a plan may depend on, as it was just observed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from rollout_api.evidence import Stage
from rollout_api.state import Fault
from rollout_api.status import Finding
from rollout_backends.lanes import Lane
from rollout_backends.origin import Origin
from rollout_backends.results import Tally
from rollout_backends.routes import Route
from rollout_backends.shadow.collecting import Progress
from rollout_operator.children import Owner
from rollout_operator.risk import Risk

if TYPE_CHECKING:  # Slow to load, and only a rollout with checks needs them.
    from rollout_analyzers.rules import RuleSet
    from rollout_evals.suites.suite import Suite


@dataclass(frozen=True)
class Pod:
    revision: str
    ready: bool = False
    running: bool = False
    terminating: bool = False
    just_restarted: bool = False
    crashed_at: datetime | None = None
    """When a container last crashed, if that was in the last few minutes."""
    crash_loop: str | None = None
    problem: str | None = None
    """What Kubernetes says about why it is not ready."""

    @property
    def is_working(self) -> bool:
        """A pod with no probe is ready for a moment between two crashes. That does not count."""
        return self.ready and not self.just_restarted

    def crash_loop_after(self, moment: datetime) -> str | None:
        """A pod in back-off may only be waiting for its turn to find that an outage is over."""
        return self.crash_loop if self.crashed_at and self.crashed_at > moment else None


@dataclass(frozen=True)
class Workload:
    """A track's Deployment and pods."""

    revision: str | None = None
    """None if there is no Deployment."""
    replicas: int = 0
    rolled_out: bool = False
    stalled_at: datetime | None = None
    """When the Deployment missed its progress deadline."""
    pods: tuple[Pod, ...] = ()
    pulling: str | None = None
    """The revision that has been seen to pull from the track's lane."""
    refusal: Fault | None = None
    """Why the API server would not take the Deployment, or make its pods."""

    @property
    def active(self) -> tuple[Pod, ...]:
        return tuple(pod for pod in self.pods if not pod.terminating)

    @property
    def ready(self) -> int:
        return sum(pod.ready for pod in self.active)

    @property
    def is_working(self) -> bool:
        return any(pod.is_working for pod in self.active)

    @property
    def is_gone(self) -> bool:
        return self.revision is None and not self.pods

    @property
    def only_revision(self) -> str | None:
        """The revision, if nothing else can be pulling from the lane and one pod is ready."""
        return self.revision if self.ready and self._revisions == {self.revision} else None

    @property
    def _revisions(self) -> set[str | None]:
        return {pod.revision for pod in self.pods}

    def pods_of(self, revision: str) -> tuple[Pod, ...]:
        return tuple(pod for pod in self.active if pod.revision == revision)

    @property
    def problem(self) -> str:
        problems = [pod.crash_loop or pod.problem for pod in self.active]
        refusal = self.refusal.message if self.refusal else None
        return next(filter(None, [refusal, *problems]), "no pod is ready")


@dataclass(frozen=True)
class Queues:
    """The rollout's state in NATS."""

    stable: Lane = field(default_factory=Lane)
    canary: Lane = field(default_factory=Lane)
    has_lanes: bool = True
    stored: int = 0
    stored_on_canary: int = 0
    dead_letters: int = 0
    results_sequence: int = 0
    route: Route | None = None
    origin_backlog: int = 0
    """Tasks that wait in the user's stream, or are in a router's hand."""


@dataclass(frozen=True)
class Look:
    """What happened between the period's `read_until` and `end`."""

    end: datetime
    sequence: int
    reported: Stage
    routed: Tally | None
    malformed: int = 0


@dataclass(frozen=True)
class Change:
    """How risky it is to go from one revision to another."""

    stable: str
    candidate: str
    risk: Risk
    hidden: tuple[str, ...] = ()
    """The parts of it that the isolation's overrides keep a shadow from trying."""


@dataclass(frozen=True)
class CheckProgress:
    """How far the run of the present suite has come."""

    attempt: int
    finished: int = 0
    has_passed: bool | None = None
    """None until it is decided."""
    message: str = ""
    failures: tuple[str, ...] = ()
    fault: Fault | None = None
    """Why the last try decided nothing."""


@dataclass(frozen=True)
class World:
    owner: Owner
    generation: int
    wanted: str | None
    """The spec's revision. None if `template_fault` keeps it from being known."""
    skip_analysis: str | None = None
    template_fault: Fault | None = None
    request: str | None = None
    deleted_at: datetime | None = None
    stable: Workload = Workload()
    canary: Workload = Workload()
    shadow: Workload = Workload()
    control: Workload = Workload()
    queues: Queues | None = None
    """None if NATS cannot be read."""
    origin: Origin | None = None
    """None if `source_fault` keeps it from being served."""
    source_fault: Fault | None = None
    look: Look | Fault | None = None
    """None if no look was due."""
    production: Look | Fault | None = None
    """What stable reported since its validators last looked. None if no look was due."""
    analysis_fault: Fault | None = None
    """The canary's data source or overrides are not right."""
    evidence_delay: timedelta = timedelta(0)
    queries: tuple[str, ...] = ()
    lease: timedelta = timedelta(seconds=30)
    change: Change | None = None
    """From stable to the spec's revision, where there is a shadow to choose."""
    shadow_fault: Fault | None = None
    """Why the spec's shadow could not run: its isolation, schedule, schema or store."""
    feed: Progress | Fault | None = None
    """None if no shadow run is being fed."""
    has_foreign_pull: bool = False
    """Something other than a router has pulled from the user's consumer."""
    changes: tuple[str, ...] = ()
    """What differs between stable and the spec's revision, by name."""
    has_slot: bool = True
    """The limit on concurrent rollouts leaves room for this one."""
    released: Workload = Workload()
    """The plain Deployment of a release."""
    findings: tuple[Finding, ...] | None = None
    """The checks, if a diagnosis is asked for."""
    suite: "Suite | None" = None
    """None if the spec has no checks, or `suite_fault` keeps it from being known."""
    suite_fault: Fault | None = None
    advisory: Mapping[str, str] = field(default_factory=dict)
    """The suite's criteria that have no current calibration, and why."""
    check: Workload = Workload()
    check_fault: Fault | None = None
    """Why the spec's checks could not run: their suite, isolation or judge."""
    checked: CheckProgress | Fault | None = None
    """None if no check has a lane."""

    @property
    def has_no_isolated_pods(self) -> bool:
        return self.check.is_gone and self.shadow.is_gone and self.control.is_gone

    @property
    def rules(self) -> "RuleSet | None":
        """What every shadow and canary result is held to."""
        return self.suite.rules if self.suite else None
