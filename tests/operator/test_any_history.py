"""What holds whatever users, pods and servers do, in whatever order.

Each pass is checked by `Promises`, and reads the status that the last one stored, so each is a
restart. `HISTORIES` and `SEED` in the environment ask for more histories, and for others.
"""

import dataclasses
import os
import sys
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import simulated_rollout
from rollout_api.state import Fault
from simulated_checks import CHECKS, suite
from simulated_phases import quick, shadowed
from simulated_pods import Agent
from simulated_promises import Promises, works
from simulated_release import WORKING
from simulated_rollout import BROKEN, FLAWLESS, NATS_DOWN

HISTORIES = int(os.environ.get("HISTORIES", "60"))
SEED = int(os.environ.get("SEED") or 1)

# Poor enough that a good revision is proven within a minute or two.
FIRST = Agent(error_rate=0.15, escalation_rate=0.2)
AGENTS = {
    "good": FLAWLESS,
    "better": FLAWLESS,
    "v1": FIRST,
    "broken": BROKEN,
    "crashing": Agent(crashes=True),
    "unready": Agent(gets_ready=False),
    "unbound": Agent(binds=False),
    "changed": Agent(error_rate=0, tools=("refund",)),
    "trespassing": Agent(error_rate=0, trespasses=True),
    "inventing": dataclasses.replace(FLAWLESS, passes_checks=False),
    "mute": Agent(reports=0),
}
FAULT = Fault(reason="Injected", message="Something is missing.")
OUTAGES = [
    ("source_fault", NATS_DOWN),
    ("source_fault", Fault(reason="SourceNotFound", message="There is no such consumer.")),
    ("template_fault", FAULT),
    ("look_fault", FAULT),
    ("look_fault", Fault(reason="PrometheusUnreachable", message="It does not answer.")),
    ("shadow_fault", FAULT),
    ("store_fault", FAULT),
    ("suite_fault", FAULT),
    ("judge_fault", FAULT),
    ("has_router", False),
    ("spill", 0.5),
    ("is_consumer_shared", True),
    ("tasks_a_minute", 0),
    ("seen", {"has_slot": False}),
]
TRACKS = ["stable", "canary", "check", "shadow", "control"]
SETTINGS = {
    "tasks_a_minute": 120,
    "progressDeadline": "1m",
    "tasks": {"timeout": "30s"},
    "validators": {"interval": "20s"},
}
CANARY = {"weights": [25, 50], "stepDuration": "30s", "minTasks": 5, "maxDuration": "2m"}
SHADOW = {"schedule": "@every 20s", "minPairs": 20, "minDuration": "20s", "maxDuration": "3m"}
POLICIES = [
    *({"analysis": {"method": method}} for method in ("Threshold", "Sequential")),
    *({"onInconclusive": policy} for policy in ("Rollback", "PromoteIfNoHarm", "Hold")),
    *({"onFailure": policy} for policy in ("Hold", "Rollback")),
    *({"promotion": policy} for policy in ("Manual", "Automatic")),
]
METRICS = [
    {"tokenUsage": {"tolerance": 1, "guard": 1.001}},
    {"taskDuration": {"advisory": True}},
    {"escalationRate": {"disabled": True}},
]
CANARY_EDITS = [
    *POLICIES,
    *({"weights": weights} for weights in ([50], [5, 20, 40, 80])),
    *({"analysis": {"metrics": metrics}} for metrics in METRICS),
    *({"analysis": {"prometheus": source}} for source in ({}, None)),
]
SHADOW_EDITS = [
    *({"method": method} for method in ("Threshold", "Sequential")),
    *({"maxTokens": tokens} for tokens in (20_000, None)),
    *({"when": when} for when in ({"env": ["MODEL"]}, None)),
    {"onChanged": "Canary"},
]
EDITS = st.one_of(
    st.sampled_from([{"paused": True}, {"paused": False}, *({"replicas": n} for n in (0, 1, 12))]),
    st.sampled_from([CHECKS, {"checks": None}]),
    st.sampled_from([{"canary": edit} for edit in CANARY_EDITS]),
    st.sampled_from(
        [{"shadow": None}, *({"shadow": SHADOW | e, "isolation": {}} for e in SHADOW_EDITS)]
    ),
    st.sampled_from(
        [{"validators": {"enabled": on, "onRegression": "Rollback"}} for on in (True, False)]
    ),
)
VERBS = ["promote", "abort", "retry", "compare", "undo", "restart", "diagnose", "release"]
WAITS = st.sampled_from(["6s", "1ms", "30s", "90s"])

# Once faults have ended, a rollout may wait only for a decision, or for an agent that works.
DECISIONS = {"AwaitingApproval", "Inconclusive", "CheckFailed", "BehaviourChanged"}
DECISIONS |= {"TokenCapReached"}
BAD_AGENTS = {"StableDown", "LaneNotUsed", "NoData", "LowCoverage", "ControlDown"}


class AnyHistory(RuleBasedStateMachine):
    rollout = None

    @initialize(
        has_shadow=st.booleans(),
        policies=st.lists(st.sampled_from(POLICIES), max_size=3),
        revision=st.sampled_from(["good", "broken", "changed", "mute", "inventing"]),
        has_checks=st.booleans(),
    )
    def install(self, has_shadow, policies, revision, has_checks=False):
        spec = SETTINGS | {"canary": CANARY}
        rollout = shadowed(FIRST, SHADOW, **spec) if has_shadow else quick(FIRST, **spec)
        for policy in policies:
            rollout.edit(canary=policy)
        if has_checks:
            rollout.edit(**CHECKS)
        self.rollout, self.promises = rollout, Promises(rollout)
        self.requests = ["promote/v1/0"]
        start = rollout.start_shadow if has_shadow else rollout.start_canary
        (rollout.start_check if has_checks else start)(AGENTS[revision], revision)

    @rule(wait=st.sampled_from(["90s", "3m"]))
    def go_on(self, wait):
        self.rollout.reconcile()
        self.rollout.run(wait, until=self._is_gone)

    @rule(revision=st.sampled_from(list(AGENTS)), is_hotfix=st.booleans(), wait=WAITS)
    def submit(self, revision, is_hotfix, wait):
        name, skip = (f"{revision}_hotfix", revision) if is_hotfix else (revision, None)
        self.rollout.submit(name, AGENTS[revision], skip)
        self.go_on(wait)

    @rule(changes=EDITS, wait=WAITS)
    def edit(self, changes, wait):
        self.rollout.edit(**changes)
        self.go_on(wait)

    @rule(scenarios=st.sampled_from([2, 0, 1]), wait=WAITS)
    def edit_the_suite(self, scenarios, wait):
        self.rollout.checks.suite = suite(scenarios)
        self.go_on(wait)

    @rule(verb=st.sampled_from(VERBS), wait=WAITS)
    def ask(self, verb, wait):
        status = self.rollout.status
        revision = self.rollout.wanted if verb in VERBS[:4] else status.stable.revision
        if verb == "undo" and status.former_stable:
            revision = status.former_stable[0]
        self.requests.append(f"{verb}/{revision}/{status.attempts}")
        self.rollout.request = self.requests[-1]
        self.go_on(wait)

    @rule(
        age=st.integers(0, 5),
        suffix=st.sampled_from(["/again", "", "/shadow", "/check"]),
        wait=WAITS,
    )
    def ask_what_may_be_stale(self, age, suffix, wait):
        self.rollout.request = self.requests[-1 - age % len(self.requests)] + suffix
        self.go_on(wait)

    @rule(outage=st.sampled_from(OUTAGES), wait=WAITS)
    def begin_outage(self, outage, wait):
        setattr(self.rollout, *outage)
        self.go_on(wait)

    @rule(track=st.sampled_from([*TRACKS, "all"]), is_evicted=st.booleans(), wait=WAITS)
    def fail_pods(self, track, is_evicted, wait):
        for name in TRACKS if track == "all" else [track]:
            if is_evicted:
                getattr(self.rollout, name).evict(self.rollout.now)
            else:
                getattr(self.rollout, name).is_down = True
        if not is_evicted and track != "all":
            self.promises.sabotaged.add(track)
        self.go_on(wait)

    @rule(lost=st.sets(st.sampled_from(["status", "route", *TRACKS]), min_size=1), wait=WAITS)
    def lose_writes(self, lost, wait):
        self.rollout.lost = lost
        self.go_on(wait)

    @rule(seconds=st.sampled_from([180, 20]), wait=WAITS)
    def lose_the_operator(self, seconds, wait):
        # Kubernetes goes on meanwhile. In one leap, new pods would be made only at its end.
        for _ in range(seconds // 5):
            self.rollout.pass_time(timedelta(seconds=5))
        self.go_on(wait)

    @rule(wait=WAITS)
    def mend(self, wait):
        rollout = self.rollout
        rollout.source_fault = rollout.template_fault = rollout.look_fault = None
        rollout.shadow_fault = rollout.store_fault = rollout.request = None
        rollout.suite_fault = rollout.judge_fault = None
        rollout.has_router, rollout.spill, rollout.is_consumer_shared = True, 0, False
        rollout.tasks_a_minute, rollout.lost, rollout.seen = SETTINGS["tasks_a_minute"], set(), {}
        for track in TRACKS:
            getattr(rollout, track).is_down = False
        self.go_on(wait)

    @rule(is_deleted=st.sampled_from([False, False, False, True]), wait=WAITS)
    def leave(self, is_deleted, wait):
        rollout = self.rollout
        if is_deleted:
            rollout.deleted_at = rollout.deleted_at or rollout.now
        elif rollout.status.release:
            rollout.seen = {"released": WORKING, "has_foreign_pull": True}
            rollout.checks_repeats = False  # Closing the route is itself news to the next pass.
        self.go_on(wait)

    @invariant()
    def install_again_once_it_is_gone(self):
        if self._is_gone():
            self.install(self.rollout.spec.shadow is not None, [], "good")

    def teardown(self):
        """Once faults end it comes to rest or holds with a reason, and a hotfix always lands."""
        if not (rollout := self.rollout) or sys.exc_info()[0]:
            return
        rollout.edit(replicas=3, paused=False)
        self.mend("1ms")
        rollout.until(self._has_settled, "20m")
        if not self._is_gone():
            rollout.submit("last_hotfix", FLAWLESS, skip="last")
            rollout.reach("Healthy", "5m")
            assert rollout.status.stable.revision == "last_hotfix"

    def _is_gone(self):
        return self.rollout.last.targets.tear_down

    def _has_settled(self):
        rollout, status = self.rollout, self.rollout.status
        if rollout.deleted_at or status.release:
            return self._is_gone()
        agents = [
            rollout.agents[held.revision] for held in (status.stable, status.candidate) if held
        ]
        holds = DECISIONS if all(map(works, agents)) else DECISIONS | BAD_AGENTS
        is_at_rest = status.phase in ("Healthy", "RolledBack") and not rollout.held
        return rollout.held in holds or (is_at_rest and not rollout.route.canary)


def test_a_planner_that_sticks_is_found_out(monkeypatch):
    history = AnyHistory()
    history.install(False, [], "good")
    history.rollout.inspect_pass = lambda *_: None  # Only coming to rest is in question.
    stuck = dataclasses.replace(history.rollout.last, events=())
    monkeypatch.setattr(simulated_rollout, "plan", lambda *_: stuck)
    with pytest.raises(AssertionError, match=r"^Canary: ") as failure:
        history.teardown()
    assert failure.traceback[-2].name == "teardown"  # and not the hotfix's `reach`


@pytest.mark.timeout(10 * max(HISTORIES, 60))
def test_every_pass_keeps_the_promises_and_no_history_leaves_it_stuck():
    """The simulation itself checks that no pass writes status when nothing has changed."""
    run_state_machine_as_test(
        seed(SEED)(AnyHistory),
        settings=settings(
            max_examples=HISTORIES,
            stateful_step_count=14,
            deadline=None,
            database=None,
            phases=[Phase.generate],  # A history is short, and shrinking one takes minutes.
            report_multiple_bugs=False,
            suppress_health_check=[HealthCheck.too_slow],
        ),
    )
