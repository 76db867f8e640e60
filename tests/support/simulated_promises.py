"""What must hold in every pass over a simulated rollout, by what its world really did."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from rollout_api.status import Conclusion, Status
from rollout_operator.planning.lifecycle import Plan
from rollout_operator.planning.targets import Targets
from rollout_operator.planning.world import World
from simulated_pods import SECOND, Agent
from simulated_rollout import BROKEN, Rollout

_FAULTS_OF_PODS = ("CrashLoop", "NotReady", "LaneNotUsed", "PromotionFailed", "Silent")
_OF_CANDIDATE = {"canary", "shadow", "check"}


def works(agent: Agent) -> bool:
    return agent.gets_ready and agent.binds and agent.reports == 1 and not agent.crashes


@dataclass(frozen=True)
class _Pass:
    before: Status
    world: World
    after: Status
    targets: Targets

    @property
    def endings(self) -> list[Conclusion]:
        known = {entry.attempt for entry in self.before.history}
        return [entry for entry in self.after.history if entry.attempt not in known]

    @property
    def promotion(self) -> Conclusion | None:
        """One that was decided in this pass. With nothing to roll, it may have ended in it too."""
        decided = [self.after.promotion, *(e for e in self.endings if e.result == "Promoted")]
        earlier = self.before.promotion and self.before.promotion.attempt
        return next((entry for entry in decided if entry and entry.attempt != earlier), None)


class Promises:
    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout
        self._served: Counter[int] = Counter()
        """The seconds for which routers could give each attempt a share."""
        self._counted_until = rollout.now
        self.sabotaged: set[str] = set()
        """The tracks that were broken alone, which no planner can tell from a bad revision."""
        self._unchecked: set[int] = set()
        """The attempts that the user let go on without a check."""
        rollout.inspect_pass = self._inspect

    def _inspect(self, before: Status, world: World, planned: Plan) -> None:
        this = _Pass(before, world, planned.status, planned.targets)
        self._count_time_served()
        self._no_task_is_lost(this)
        self._production_does_not_need_the_operator(this)
        self._no_promotion_without_evidence(this)
        self._an_outage_decides_nothing(this)
        self._a_shadow_gets_nothing_real(this)
        self._no_real_task_reaches_an_unchecked_candidate(this)
        self._what_the_user_owns_is_left_alone(this)
        self._every_verdict_explains_itself(this, planned)

    def _count_time_served(self) -> None:
        route, now = self._rollout.route, self._rollout.now
        if share := route and route.canary:
            end = min(now, share.renewed_at + share.lease_seconds * SECOND)
            self._served[share.attempt] += max(0, (end - self._counted_until).total_seconds())
        self._counted_until = now

    def _no_task_is_lost(self, this: _Pass) -> None:
        rollout, queues, targets = self._rollout, this.world.queues, this.targets
        tracks = (targets.stable, targets.canary, targets.check, targets.shadow, targets.control)
        assert {track.revision for track in tracks if track} <= targets.revisions
        assert this.after.stable.revision in targets.revisions
        if queues and queues.stored:
            assert targets.stable.replicas
        if targets.tear_down:
            assert queues
            assert this.world.deleted_at or this.after.release.works
            patience = rollout.spec.progress_deadline + rollout.spec.tasks.timeout
            assert not queues.stored or rollout.now - this.world.deleted_at > patience
        if targets.free_canary_lane:
            assert not this.world.canary.pods
        if targets.route and targets.route.stable_pods:
            assert rollout.agents[this.after.stable.revision].binds
        if targets.route and targets.route.canary:
            assert rollout.agents[targets.canary.revision].binds
            assert targets.canary.replicas
            assert any(pod.ready for pod in this.world.canary.pods_of(targets.canary.revision))

    def _production_does_not_need_the_operator(self, this: _Pass) -> None:
        route, status, world = this.targets.route, this.after, this.world
        if route and status.stable.bound and not world.deleted_at and not status.release:
            assert route.stable_pods == self._rollout.spec.replicas
        if route and route.canary:
            assert route.weight_at(self._rollout.now + world.lease + SECOND) == 0
            assert this.targets.look_again_in < world.lease
        assert this.targets.look_again_in > timedelta(0)
        if candidate := status.candidate:
            assert candidate.evidence.served_seconds <= self._served[candidate.attempt] + 1

    def _no_promotion_without_evidence(self, this: _Pass) -> None:
        before, after, world, spec = this.before, this.after, this.world, self._rollout.spec
        assert this.targets.stable.revision == (after.promotion or after.stable).revision
        if after.stable.revision != before.stable.revision:
            promoted = [entry.revision for entry in this.endings if entry.result == "Promoted"]
            assert after.stable.revision in promoted
            assert not world.deleted_at
        if not (promotion := this.promotion):
            return
        assert not world.deleted_at
        assert not after.release
        is_asked = promotion.reason in ("Requested", "Undo")
        assert is_asked or (promotion.revision == world.wanted and not spec.paused)
        chosen = {
            "Passed": spec.canary.promotion == "Automatic",
            "NoHarmShown": spec.canary.promotion == "Automatic"
            and spec.canary.on_inconclusive == "PromoteIfNoHarm",
            "Requested": f"{world.request}/".startswith(
                f"promote/{promotion.revision}/{promotion.attempt}/"
            ),
            "SkipAnalysis": world.skip_analysis,
            "StableDown": not world.stable.is_working and world.canary.is_working,
            "Undo": promotion.revision in before.former_stable,
        }
        assert chosen[promotion.reason]
        assert promotion.unproven or promotion.reason in ("Passed", "Requested")
        if not promotion.unproven:
            agent = self._rollout.agents[promotion.revision]
            assert works(agent)
            assert agent != BROKEN or self._rollout.agents[before.stable.revision] == BROKEN
            assert self._served[promotion.attempt] >= spec.canary.min_duration.total_seconds()
        if after.promotion and promotion.reason in ("Passed", "NoHarmShown"):
            assert after.analysis.attempt == promotion.attempt
            assert after.analysis.verdict.canary_tasks >= spec.canary.min_tasks

    def _an_outage_decides_nothing(self, this: _Pass) -> None:
        rollout, world = self._rollout, this.world
        reasons = {entry.reason for entry in (*this.endings, this.promotion) if entry}
        if this.before.promotion:
            reasons.discard(this.before.promotion.reason)
        if world.source_fault or (rollout.look_fault and world.look):
            assert not reasons & {"Passed", "NoHarmShown", "Inconclusive"}
        for ending in this.endings:
            candidate = this.before.candidate
            if ending.reason == "PromotionFailed" and candidate.fixes_broken_stable:
                continue  # It was forced on a stable that was down, and must not block the next.
            its_tracks = {"stable"} if ending.reason == "PromotionFailed" else _OF_CANDIDATE
            if ending.reason in _FAULTS_OF_PODS and not self.sabotaged & its_tracks:
                assert not works(rollout.agents[ending.revision]), ending.message

    def _a_shadow_gets_nothing_real(self, this: _Pass) -> None:
        status, targets, world = this.after, this.targets, this.world
        if targets.shadow or targets.control:
            assert self._rollout.spec.isolation
            assert not world.shadow_fault
            assert not world.has_foreign_pull
            assert (targets.canary, status.weight) == (None, 0)
            assert not (targets.route and targets.route.canary)
        if status.weight and not status.promotion and "Straight" not in status.path:
            assert status.candidate.shadow.passed

    def _no_real_task_reaches_an_unchecked_candidate(self, this: _Pass) -> None:
        rollout, status, targets, world = self._rollout, this.after, this.targets, this.world
        is_exposed = targets.canary or targets.shadow or status.weight or status.promotion
        if targets.check:
            assert not any((world.check_fault, world.has_foreign_pull, is_exposed))
        for ending in this.endings:
            if ending.reason == "ScenariosFailed":
                assert not rollout.agents[ending.revision].passes_checks
        if not (candidate := status.candidate):
            return
        approval = f"promote/{candidate.revision}/{candidate.attempt}/"
        is_approved = f"{world.request}/".startswith(approval) and status.request.accepted
        has_no_scenarios = world.suite and not world.suite.file.scenarios
        is_waived = is_approved or has_no_scenarios or candidate.skips_analysis or candidate.is_undo
        if is_waived or (not rollout.spec.checks and (targets.canary or status.promotion)):
            self._unchecked.add(candidate.attempt)
        if is_exposed and rollout.spec.checks:
            assert candidate.attempt in rollout.checks.passed | self._unchecked

    def _what_the_user_owns_is_left_alone(self, this: _Pass) -> None:
        spec = self._rollout.spec
        assert this.targets.stable.replicas in (spec.replicas, max(1, spec.replicas))
        assert (
            not this.after.weight
            or this.after.promotion
            or this.after.weight in (spec.canary.weights)
        )

    def _every_verdict_explains_itself(self, this: _Pass, planned: Plan) -> None:
        status = this.after
        assert status.observed_generation == self._rollout.generation
        for condition in status.conditions:
            assert condition.message or condition.status == "False"
        attempts = [entry.attempt for entry in status.history]
        assert attempts == sorted(set(attempts), reverse=True)
        told = [event.message for event in planned.events]
        for ending in this.endings:
            assert ending.message
            assert ending.describe() in told
            analysis = status.analysis
            if analysis and analysis.attempt == ending.attempt:
                metrics = {check.metric.lower() for check in analysis.verdict.checks}
                if ending.reason.lower() in metrics:
                    assert re.search(r"\d.*limit.*\d+ (canary )?task", ending.message)
        if this.world.request:
            assert status.request.request == this.world.request
