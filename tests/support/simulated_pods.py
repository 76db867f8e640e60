"""A Deployment and its pods on a virtual clock, as far as a plan can tell them from real ones."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from rollout_api.state import Fault
from rollout_operator.planning.targets import TrackTarget
from rollout_operator.planning.world import Pod, Workload

SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class Agent:
    """How a revision behaves."""

    start_seconds: float = 3
    gets_ready: bool = True
    crashes: bool = False
    binds: bool = True
    hangs: bool = False
    reports: float = 1.0
    """The share of its tasks that it reports."""
    error_rate: float = 0.02
    escalation_rate: float = 0.05
    task_seconds: float = 5
    failure_seconds: float = 0.5
    tokens: float = 1000
    tools: tuple[str, ...] = ("lookup",)
    output_valid: bool = True
    trespasses: bool = False
    """In isolation, it pulls production's tasks."""
    passes_checks: bool = True


@dataclass
class SimulatedPod:
    revision: str
    tries_at: datetime
    running: bool = False
    ready: bool = False
    restarts: int = 0
    crashed_at: datetime | None = None
    gone_at: datetime | None = None

    def run(self, agent: Agent, now: datetime, *, is_down: bool) -> None:
        if now < self.tries_at:
            return
        self.running = True
        self.ready = agent.gets_ready and not agent.crashes and not is_down
        if agent.crashes or is_down:
            self.crashed_at = now
            self.tries_at = now + min(10 * 2**self.restarts, 300) * SECOND
            self.restarts += 1

    def observe(self, now: datetime) -> Pod:
        is_recent = self.crashed_at is not None and now - self.crashed_at < 600 * SECOND
        return Pod(
            revision=self.revision,
            ready=self.ready,
            running=self.running,
            terminating=self.gone_at is not None,
            crashed_at=self.crashed_at if is_recent else None,
            crash_loop="exit code 1" if is_recent and self.restarts >= 3 else None,
            problem=None if self.ready else "container agent is not ready",
        )


@dataclass
class SimulatedDeployment:
    agents: dict[str, Agent]
    target: TrackTarget | None = None
    pods: list[SimulatedPod] = field(default_factory=list)
    is_down: bool = False
    """Something that its pods need is down, so they crash."""
    has_room: bool = True
    """New pods can be scheduled."""
    refusal: Fault | None = None
    progressed_at: datetime | None = None
    changes: dict[str, object] = field(default_factory=dict)
    """What the track's surroundings do to every agent."""

    def agent(self, revision: str) -> Agent:
        agent = self.agents[revision]
        return replace(agent, **self.changes) if self.changes else agent

    def apply(self, target: TrackTarget | None, now: datetime) -> None:
        if target != self.target and not (self.refusal and target):
            self.target, self.progressed_at = target, now

    def evict(self, now: datetime, count: int | None = None) -> None:
        for pod in self._active[:count]:
            pod.gone_at = now + 2 * SECOND

    def run(self, now: datetime) -> None:
        self.pods = [pod for pod in self.pods if not pod.gone_at or now < pod.gone_at]
        target = self.target or TrackTarget("", 0)
        new = [pod for pod in self._active if pod.revision == target.revision]
        old = [pod for pod in self._active if pod.revision != target.revision]
        for _ in range(target.replicas - len(new)):
            start = now + self.agent(target.revision).start_seconds * SECOND
            self.pods.append(SimulatedPod(target.revision, start))
        for pod in self._active:
            if pod.running or self.has_room:
                pod.run(self.agent(pod.revision), now, is_down=self.is_down)
        unavailable = max(0, target.replicas - sum(pod.ready for pod in new))
        for pod in new[target.replicas :] + old[unavailable:]:
            pod.gone_at = now + 2 * SECOND

    def observe(self, now: datetime, deadline: timedelta) -> Workload:
        pods = tuple(pod.observe(now) for pod in self.pods)
        if not self.target:
            return Workload(pods=pods, refusal=self.refusal)
        revision, replicas = self.target.revision, self.target.replicas
        states = [(pod.revision, pod.ready) for pod in self._active]
        rolled_out = states == [(revision, True)] * replicas
        if rolled_out:
            self.progressed_at = None
        stalls_at = self.progressed_at + deadline + 2 * SECOND if self.progressed_at else None
        is_pulling = self.agent(revision).binds and set(states) == {(revision, True)}
        return Workload(
            revision=revision,
            replicas=replicas,
            rolled_out=rolled_out,
            stalled_at=stalls_at if stalls_at and stalls_at <= now else None,
            pods=pods,
            pulling=revision if is_pulling else None,
            refusal=self.refusal,
        )

    @property
    def is_changing(self) -> bool:
        """Pod events would wake the operator."""
        return bool(self.target and self.progressed_at) or self.pods != self._active

    @property
    def worker(self) -> str | None:
        """The revision that takes the track's tasks."""
        return next((pod.revision for pod in self._active if pod.ready), None)

    @property
    def _active(self) -> list[SimulatedPod]:
        return [pod for pod in self.pods if not pod.gone_at]
