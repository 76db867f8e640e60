"""A rollout in a world that follows the plan's targets, on a virtual clock."""

import dataclasses
import json
import random
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from rollout_analyzers.samples import SampleBuilder
from rollout_api.evidence import Stage
from rollout_api.model import parse_duration
from rollout_api.spec import Spec
from rollout_api.state import Fault
from rollout_api.status import Condition, Status
from rollout_backends.names import Names
from rollout_backends.origin import Origin
from rollout_backends.results import Tally
from rollout_backends.routes import Route
from rollout_operator.children import Owner
from rollout_operator.planning.events import Event
from rollout_operator.planning.lifecycle import Plan, plan
from rollout_operator.planning.measuring import unbroken_period
from rollout_operator.planning.steps import is_shadowing
from rollout_operator.planning.validating import due_validation
from rollout_operator.planning.world import Change, Look, Queues, World
from rollout_operator.risk import Risk
from sandbox_rollout import merged
from simulated_checks import SimulatedChecks
from simulated_feed import SimulatedFeed
from simulated_lanes import SimulatedLane, read_stage, result_of
from simulated_pods import SECOND, Agent, SimulatedDeployment

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
OWNER = Owner(Names("acme", "support"), "uid")
NATS_DOWN = Fault(reason="NatsUnreachable", message="NATS does not answer.")
MINIMAL_SPEC = {
    "replicas": 3,
    "template": {"spec": {"containers": [{"name": "agent", "image": "agent"}]}},
    "tasks": {"jetstream": {"stream": "TASKS", "consumer": "support"}},
}
GOOD = Agent()
# Clearly better, so that a few hundred tasks prove it whatever the seed.
FLAWLESS = Agent(error_rate=0, escalation_rate=0, task_seconds=3, tokens=600)
BROKEN = Agent(error_rate=1, escalation_rate=0)


class Rollout:
    """Tests set the public attributes to change the world. The first revision is `v1`."""

    def __init__(
        self,
        first: Agent = GOOD,
        *,
        tasks_a_minute: float = 0,
        burst: int = 1,
        scrape_seconds: float = 0,
        seed: int = 0,
        **spec: Any,
    ) -> None:
        self.spec = Spec.model_validate(MINIMAL_SPEC)
        self.generation = 0
        self.edit(**spec)
        if scrape_seconds:
            self.edit(canary={"analysis": {"prometheus": {}}})
        self.status = Status()
        self.now = EPOCH
        self.events: list[Event] = []
        self.writes = 0
        self.checks_repeats = True
        self.inspect_pass: Callable[[Status, World, Plan], None] = lambda *_: None
        """Is given the status before each pass that is stored, what it saw, and its plan."""
        self.lost: set[str] = set()
        """The writes that fail: `status`, which ends the pass, `route`, or a track's name."""

        self.agents = {"v1": first}
        self.wanted = "v1"
        self.skip_analysis: str | None = None
        self.request: str | None = None
        self.deleted_at: datetime | None = None
        self.template_fault: Fault | None = None
        self.source_fault: Fault | None = None
        self.look_fault: Fault | None = None
        self.dead_letters = 0
        self.seen: dict[str, Any] = {}
        """Further fields of the World."""
        self.shadow_fault: Fault | None = None
        self.suite_fault: Fault | None = None
        self.judge_fault: Fault | None = None
        self.checks = SimulatedChecks()
        self.store_fault: Fault | None = None
        self.is_consumer_shared = False
        self.high_risk: set[str] = set()
        """The revisions that `shadow.when` matches, where it is set."""
        self.hidden: tuple[str, ...] = ()
        self.history: list[Agent] = []
        self.feed: SimulatedFeed | None = None

        self.stable = SimulatedDeployment(self.agents)
        self.canary = SimulatedDeployment(self.agents)
        self.check = SimulatedDeployment(self.agents)
        self.shadow = SimulatedDeployment(self.agents)
        self.control = SimulatedDeployment(self.agents)
        self.chance = random.Random(seed)
        self.stable_lane = SimulatedLane(self.chance, scrape_seconds)
        self.canary_lane = SimulatedLane(self.chance, scrape_seconds)
        self.tasks_a_minute = tasks_a_minute
        self.burst = burst
        self.has_router = True
        self.spill = 0.0
        """The part of the canary's share that goes to stable."""
        self.route: Route | None = None
        self._routed: deque[tuple[float, bool, bool]] = deque()
        self._unvalidated: deque[tuple[str, Agent]] = deque(maxlen=500)
        self._production_chance = random.Random(seed)
        self.production_looks = 0
        self.last: Plan = self.reconcile()

    # What a user does

    def edit(self, **changes: Any) -> None:
        self.spec = Spec.model_validate(merged(self.spec.to_wire(), changes))
        self.generation += 1

    def submit(self, revision: str, agent: Agent | None = None, skip: str | None = None) -> None:
        self.agents[revision] = agent or self.agents.get(revision, GOOD)
        self.wanted, self.skip_analysis = revision, skip
        self.generation += 1
        self.reconcile()

    def ask(self, request: str) -> bool:
        self.request = request
        return self.reconcile().status.request.accepted

    def delete(self) -> None:
        self.deleted_at = self.now
        self.reconcile()

    # What a user sees

    def condition(self, kind: str) -> Condition:
        return next(c for c in self.status.conditions if c.type == kind)

    @property
    def reason(self) -> str:
        return self.condition("Ready").reason

    @property
    def message(self) -> str:
        return self.condition("Ready").message

    @property
    def held(self) -> str | None:
        held = self.condition("Held")
        return held.reason if held.status == "True" else None

    @property
    def outcomes(self) -> list[tuple[str, str, str]]:
        return [(c.revision, c.result, c.reason) for c in reversed(self.status.history)]

    @property
    def evidence(self):
        return self.status.candidate.evidence

    # Time

    def run(self, duration: str, until: Callable[[], object] = lambda: False) -> bool:
        end = self.now + parse_duration(duration)
        while self.now < end and not until():
            is_changing = any(deployment.is_changing for deployment in self._deployments)
            wait = self.last.targets.look_again_in
            self.pass_time(min(wait, end - self.now, 5 * SECOND if is_changing else wait))
            self.reconcile()
        return bool(until())

    def until(self, condition: Callable[[], object], within: str = "1h") -> timedelta:
        began = self.now
        assert self.run(within, condition), f"{self.status.phase}: {self.message}"
        return self.now - began

    def reach(self, phase: str, within: str = "1h") -> timedelta:
        return self.until(lambda: self.status.phase == phase, within)

    def finish(self, within: str = "1h") -> timedelta:
        return self.until(lambda: not self.status.candidate, within)

    def start_canary(self, agent: Agent | None = None, revision: str = "v2") -> "Rollout":
        self.reach("Healthy")
        self.submit(revision, agent)
        self.until(lambda: self.status.weight)
        return self

    def start_shadow(self, agent: Agent | None = None, revision: str = "v2") -> "Rollout":
        self.reach("Healthy")
        self.submit(revision, agent)
        self.until(lambda: self.last.targets.shadow)
        return self

    def start_check(self, agent: Agent | None = None, revision: str = "v2") -> "Rollout":
        self.reach("Healthy")
        self.submit(revision, agent)
        self.until(lambda: self.last.targets.check)
        return self

    def pass_time(self, duration: timedelta) -> None:
        """With no operator."""
        at, end = _seconds(self.now), _seconds(self.now + duration)
        while self.tasks_a_minute:
            at += self.chance.expovariate(self.tasks_a_minute / 60 / self.burst)
            if at > end:
                break
            self.publish(self.burst, at)
        for track, deployment in (("shadow", self.shadow), ("control", self.control)):
            agent = deployment.worker and deployment.agent(deployment.worker)
            if agent and agent.binds and self.feed and self.spec.shadow:
                self.feed.work(track, agent, _seconds(self.now), end, self.spec.shadow.concurrency)
        self.now += duration
        for deployment in self._deployments:
            deployment.run(self.now)
        if not self.canary.pods:
            self.canary_lane.stuck = 0

    def publish(self, tasks: int, at: float | None = None, to_canary: bool | None = None) -> None:
        route, at = self.route, at or _seconds(self.now) + 0.001
        if not self.has_router or not route or not route.stable_pods or not self.stable.worker:
            return
        weight = route.weight_at(EPOCH + at * SECOND) if self.canary.worker else 0
        for _ in range(tasks):
            in_share = 100 * self.chance.random() < weight if to_canary is None else to_canary
            is_canary = in_share and self.chance.random() >= self.spill
            lane = self.canary_lane if is_canary else self.stable_lane
            agent = self.agents[(self.canary if is_canary else self.stable).worker]
            lane.deliver(agent, at, self.spec.tasks.timeout.total_seconds())
            self._routed.append((at, is_canary, in_share))
            if not is_canary:
                self._unvalidated.append((self.stable.worker, agent))
            if route.history_rate and not is_canary:
                self.history.append(agent)

    # The operator

    def reconcile(self) -> Plan:
        if "status" in self.lost:
            return self._plan_in_vain()
        world, before = self._observe(), self.status
        self.last = planned = plan(self.spec, before, world, self.now)
        self.status = Status.model_validate(json.loads(json.dumps(planned.status.to_wire())))
        self.writes += planned.status != before
        self.events += planned.events
        self.inspect_pass(before, world, planned)
        for track in ("stable", "canary", "check", "shadow", "control"):
            if track not in self.lost:
                getattr(self, track).apply(getattr(planned.targets, track), self.now)
        self.feed = self.feed if planned.targets.keeps_mirror else None
        if "route" not in self.lost:
            self.route = planned.targets.route or self.route
        if self.checks_repeats and not self.lost:
            self._check_repeat(world)
        return planned

    def _plan_in_vain(self) -> Plan:
        """A look uses up what it reads here, whereas real results can be read again."""
        unread = self._routed.copy(), self._unvalidated.copy()
        lanes = self.stable_lane.copy(), self.canary_lane.copy()
        planned = plan(self.spec, self.status, self._observe(), self.now)
        self._routed, self._unvalidated = unread
        self.stable_lane, self.canary_lane = lanes
        return planned

    def _check_repeat(self, world: World) -> None:
        """A pass that sees nothing new writes nothing."""
        queues = world.queues and dataclasses.replace(world.queues, route=self.route)
        world = dataclasses.replace(world, look=None, production=None, queues=queues)
        again = plan(self.spec, self.status, world, self.now)
        assert again.status == self.status
        assert not again.events

    def _observe(self) -> World:
        stable, canary = (
            lane.observe(_seconds(self.now)) for lane in (self.stable_lane, self.canary_lane)
        )
        queues = Queues(
            stable=stable,
            canary=canary,
            stored=stable.work + canary.work,
            stored_on_canary=canary.work,
            dead_letters=self.dead_letters,
            route=self.route,
        )
        world = World(
            owner=OWNER,
            generation=self.generation,
            wanted=None if self.template_fault else self.wanted,
            skip_analysis=None if self.template_fault else self.skip_analysis,
            template_fault=self.template_fault,
            request=self.request,
            deleted_at=self.deleted_at,
            stable=self.stable.observe(self.now, self.spec.progress_deadline),
            canary=self.canary.observe(self.now, self.spec.progress_deadline),
            queues=None if self.source_fault == NATS_DOWN else queues,
            origin=None if self.source_fault else Origin("TASKS", "support"),
            source_fault=self.source_fault,
            evidence_delay=30 * SECOND if self.spec.canary.analysis.prometheus else 0 * SECOND,
            lease=3 * max(self.spec.canary.analysis.interval, 10 * SECOND),
        )
        world = dataclasses.replace(world, **self.seen)
        look, production = self._look(world), self._look_at_production(world)
        return self._with_shadow(dataclasses.replace(world, look=look, production=production))

    def _look_at_production(self, world: World) -> Look | Fault | None:
        """The results are drawn afresh, because the canary's looks use up the lane's."""
        validation = due_validation(self.spec, self.status, world, self.now)
        if not validation:
            return None
        self.production_looks += 1
        if self.look_fault:
            return self.look_fault
        sample, chance = SampleBuilder(), self._production_chance
        for revision, agent in self._unvalidated:
            is_reported = not agent.hangs and chance.random() < agent.reports
            if revision == validation.revision and is_reported:
                timeout = self.spec.tasks.timeout.total_seconds()
                sample.add(result_of(agent, chance.random(), chance, timeout))
        self._unvalidated.clear()
        return Look(self.now, 0, Stage(stable=sample.build()), None)

    def _with_shadow(self, world: World) -> World:
        shadow, status, deadline = self.spec.shadow, self.status, self.spec.progress_deadline
        candidate = status.candidate
        world = dataclasses.replace(
            world,
            shadow=self.shadow.observe(self.now, deadline),
            control=self.control.observe(self.now, deadline),
        )
        world = self.checks.observe(self, world)
        if not shadow or not status.stable:
            return world
        if revision := world.wanted or (candidate and candidate.revision):
            is_high = not shadow.when or revision in self.high_risk
            risk = Risk(is_high, "MODEL changed" if is_high else "MODEL is the same")
            change = Change(status.stable.revision, revision, risk, self.hidden)
            world = dataclasses.replace(world, change=change)
        if self.shadow_fault or not is_shadowing(candidate) or not world.origin:
            return dataclasses.replace(world, shadow_fault=self.shadow_fault)
        may_start = world.has_no_isolated_pods and world.has_slot and not self.spec.paused
        if not candidate.shadow.launched and not may_start:
            return world
        worker = self.shadow.worker
        if self.is_consumer_shared or (worker and self.agents[worker].trespasses):
            return dataclasses.replace(world, has_foreign_pull=True)
        if self.store_fault:
            # Pulls are seen through the feed.
            blind = dataclasses.replace(world.shadow, pulling=None)
            return dataclasses.replace(world, feed=self.store_fault, shadow=blind)
        if not self.feed or self.feed.key != SimulatedFeed.key_of(candidate.attempt, shadow):
            self.feed = SimulatedFeed(candidate.attempt, shadow, self.history)
        return dataclasses.replace(world, feed=self.feed.collect())

    def _look(self, world: World) -> Look | Fault | None:
        if not self.status.candidate or self.status.promotion:
            return None
        period = unbroken_period(world, self.evidence, self.now)
        end = self.now - world.evidence_delay
        if not period or end - period.read_until < 0.9 * self.spec.canary.analysis.interval:
            return None
        if self.look_fault:
            return self.look_fault
        window = (_seconds(period.read_until), _seconds(end))
        routed = []
        while self._routed and self._routed[0][0] <= window[1]:
            at, is_canary, in_share = self._routed.popleft()
            routed += [(is_canary, in_share)] * (at > window[0])
        canary = sum(is_canary for is_canary, _ in routed)
        tally = Tally(
            stable=len(routed) - canary, canary=canary, withheld=routed.count((False, True))
        )
        stage = read_stage(self.stable_lane, self.canary_lane, *window)
        return Look(end, 0, stage, tally if self.has_router else None)

    @property
    def _deployments(self) -> tuple[SimulatedDeployment, ...]:
        return self.stable, self.canary, self.check, self.shadow, self.control


def _seconds(moment: datetime) -> float:
    return (moment - EPOCH).total_seconds()
