"""Which revision runs, as the template and the replicas change."""

import pytest

from rollout_api.state import MAX_MESSAGE_LENGTH, Fault
from rollout_operator.planning.pacing import RESYNC
from rollout_operator.planning.steps import MAX_FORMER_STABLE, MAX_HISTORY
from rollout_operator.planning.targets import TrackTarget
from simulated_phases import PHASES, in_phase, quick
from simulated_pods import Agent
from simulated_rollout import BROKEN, FLAWLESS, NATS_DOWN, Rollout

NO_CONFIG_MAP = Fault(reason="ConfigMapMissing", message="Create it.")


def test_the_first_revision_is_stable_at_once_and_gets_tasks_once_it_pulls():
    rollout = Rollout()
    assert (rollout.status.phase, rollout.status.stable.revision) == ("Pending", "v1")
    assert rollout.route.stable_pods == 0
    rollout.reach("Healthy")
    assert rollout.route.stable_pods == 3
    assert rollout.condition("Ready").status == "True"
    assert [event.reason for event in rollout.events] == ["FirstRevision"]


def test_on_a_rebuilt_cluster_only_the_approved_revision_becomes_stable():
    approved = "0123456789"
    rollout = quick(BROKEN, approvedRevision=approved)
    rollout.submit("v1a", BROKEN, skip="now")
    rollout.run("15m")
    assert (rollout.status.phase, rollout.held) == ("Pending", "NotApproved")
    assert (rollout.last.targets.stable, rollout.route) == (None, None)
    assert f"revision v1a, but approvedRevision is {approved}" in rollout.message
    rollout.submit(approved)
    rollout.reach("Healthy")
    rollout.submit("v1")
    rollout.reach("RolledBack")
    assert rollout.status.stable.revision == approved


def test_the_approved_revision_means_nothing_once_there_is_a_stable():
    rollout = in_phase("Healthy")
    rollout.edit(approvedRevision="0123456789")
    assert rollout.reconcile().status.phase == "Healthy"
    rollout.start_canary(FLAWLESS).finish()
    assert rollout.outcomes == [("v2", "Promoted", "Passed")]


def test_a_first_revision_that_ignores_its_lane_is_told_so_and_gets_no_canary():
    rollout = Rollout(Agent(binds=False))
    rollout.reach("Degraded")
    assert rollout.held == "LaneNotUsed"
    assert "AGENTROLLOUT_STREAM" in rollout.message
    rollout.submit("v2")
    rollout.run("1m")
    assert (rollout.route.stable_pods, rollout.last.targets.canary) == (0, None)
    rollout.submit("v3", skip="now")
    rollout.reach("Healthy")
    assert rollout.route.stable_pods == 3


def test_a_good_revision_is_promoted():
    rollout = quick().start_canary(FLAWLESS)
    assert rollout.last.targets.canary == TrackTarget("v2", 1)
    rollout.reach("Promoting")
    frozen = rollout.status.analysis
    assert rollout.last.targets.stable == TrackTarget("v2", 3)
    assert rollout.last.targets.revisions == {"v1", "v2"}
    assert rollout.status.weight == 10
    rollout.reach("Healthy")
    assert rollout.outcomes == [("v2", "Promoted", "Passed")]
    assert not rollout.status.history[0].unproven
    assert rollout.status.analysis == frozen
    assert (rollout.last.targets.canary, rollout.route.canary) == (None, None)
    reasons = " ".join(event.reason for event in rollout.events)
    assert reasons == "FirstRevision NewCandidate WeightChanged Promoting Promoted"


def test_a_bad_revision_is_rolled_back_with_its_numbers_and_not_tried_again():
    rollout = quick().start_canary(Agent(error_rate=0.3))
    rollout.reach("RolledBack")
    assert (rollout.route.canary, rollout.last.targets.canary) == (None, None)
    assert "on stable (limit 1.10x)" in rollout.message
    assert rollout.message.endswith("aro support agentrollout.dev/request=retry/v2/1")
    rollout.submit("v1")
    assert rollout.status.phase == "Healthy"
    rollout.submit("v2")
    rollout.run("1h")
    assert (rollout.status.phase, rollout.status.attempts) == ("RolledBack", 1)


def test_a_new_revision_starts_afresh_once_the_last_canary_is_gone():
    rollout = quick(canary={"minDuration": "1h", "stepDuration": "10s"}).start_canary()
    rollout.until(lambda: rollout.status.weight == 25)
    rollout.submit("v3")
    assert rollout.outcomes == [("v2", "Superseded", "NewRevision")]
    assert (rollout.reason, rollout.last.targets.canary) == ("Draining", None)
    rollout.until(lambda: rollout.status.weight)
    assert (rollout.status.weight, rollout.route.canary.attempt) == (10, 2)
    assert (rollout.evidence.stages, rollout.evidence.served_seconds) == ((), 0)
    assert rollout.status.analysis.verdict.canary_tasks == 0


def test_a_new_revision_in_mid_promotion_waits_and_is_judged_on_its_own():
    rollout = in_phase("Promoting")
    rollout.submit("v3", BROKEN)
    assert rollout.last.targets.stable.revision == "v2"
    rollout.until(lambda: rollout.status.stable.revision == "v2")
    assert (rollout.status.candidate.revision, rollout.status.analysis) == ("v3", None)
    rollout.reach("RolledBack")
    assert rollout.status.stable.revision == "v2"


@pytest.mark.parametrize("phase", ["Canary", "Promoting", "RolledBack"])
def test_reverting_goes_back_to_stable(phase):
    rollout = in_phase(phase)
    pods = [id(pod) for pod in rollout.stable.pods]
    rollout.submit("v1")
    assert rollout.last.targets.stable == TrackTarget("v1", 3)
    assert (rollout.status.candidate, rollout.route.canary) == (None, None)
    rollout.reach("Healthy")
    rollout.run("1m")
    assert [id(pod) for pod in rollout.stable.pods] == pods


@pytest.mark.parametrize("replicas", [0, 1, 30])
@pytest.mark.parametrize("phase", PHASES)
def test_changing_replicas_starts_no_rollout(phase, replicas):
    rollout = in_phase(phase)
    attempts, outcomes = rollout.status.attempts, rollout.outcomes
    rollout.tasks_a_minute = 0
    rollout.edit(replicas=replicas)
    rollout.until(lambda: rollout.last.targets.stable.replicas == replicas, "3m")
    rollout.run("12m")
    assert rollout.status.attempts == attempts
    promoted = [("v2", "Promoted", "Requested")] if phase == "Promoting" else []
    assert rollout.outcomes == outcomes + promoted


@pytest.mark.parametrize("replicas", [0, 30])
@pytest.mark.parametrize("phase", ["Healthy", "Canary", "Promoting", "RolledBack"])
def test_changing_replicas_with_the_template_starts_one_ordinary_attempt(phase, replicas):
    rollout = in_phase(phase)
    attempts = rollout.status.attempts
    rollout.edit(replicas=replicas)
    rollout.submit("v3", BROKEN)
    if not replicas:
        rollout.run("20m")
        assert (rollout.reason, rollout.held) == ("ScaledToZero", None)
        rollout.edit(replicas=2)
    rollout.reach("RolledBack")
    assert rollout.status.attempts == attempts + 1


def test_changing_replicas_with_the_template_while_paused_scales_now_and_rolls_out_later():
    rollout = in_phase("Canary")
    rollout.edit(paused=True)
    rollout.reconcile()
    rollout.edit(replicas=5)
    rollout.submit("v3", FLAWLESS)
    rollout.run("2m")
    assert (rollout.reason, rollout.status.ready_replicas) == ("Paused", 5)
    rollout.edit(paused=False)
    rollout.reach("Healthy")
    assert rollout.outcomes == [("v2", "Superseded", "NewRevision"), ("v3", "Promoted", "Passed")]


def test_a_canary_that_wins_the_race_up_from_zero_is_still_judged():
    rollout = quick(Agent(start_seconds=60), replicas=0)
    rollout.edit(replicas=3)
    rollout.submit("v2", BROKEN)
    rollout.finish()
    assert rollout.status.history[0].result == "RolledBack"


def test_tasks_in_a_lane_keep_a_worker_at_zero_replicas():
    rollout = Rollout(Agent(task_seconds=60, error_rate=0))
    rollout.reach("Healthy")
    rollout.publish(5)
    rollout.edit(replicas=0)
    assert rollout.reconcile().targets.stable.replicas == 1
    assert rollout.route.stable_pods == 0
    rollout.until(lambda: rollout.last.targets.stable.replicas == 0)


@pytest.mark.parametrize(
    ("first", "later", "skipped"),
    [
        (None, ["a"], [True]),
        ("a", ["a"], [False]),
        ("a", ["b", "b"], [True, False]),
        ("a", [None, "a"], [False, True]),
    ],
)
def test_analysis_is_skipped_only_by_the_revision_that_changes_the_value(first, later, skipped):
    rollout = quick()
    if first:
        rollout.submit("v1a", skip=first)
    for number, skip in enumerate(later):
        rollout.reach("Healthy")
        rollout.submit(f"w{number}", FLAWLESS, skip)
        rollout.finish()
    attempts = reversed(rollout.status.history[: len(later)])
    assert [(c.reason == "SkipAnalysis", c.unproven) for c in attempts] == [(s, s) for s in skipped]


@pytest.mark.parametrize("reverts_first", [True, False])
def test_undoing_a_failed_hotfix_does_not_make_a_hotfix_of_the_next_change(reverts_first):
    rollout = quick()
    rollout.submit("v2", skip="a")
    rollout.reach("Healthy")
    rollout.submit("v3", Agent(crashes=True), skip="b")
    rollout.reach("RolledBack")
    if reverts_first:
        rollout.submit("v2", skip="a")
    rollout.submit("v4", BROKEN, skip="a")
    rollout.finish()
    assert rollout.status.stable.revision == "v2"


def test_a_hotfix_waits_while_paused_and_cuts_a_promotion_short():
    rollout = in_phase("Promoting")
    rollout.edit(paused=True)
    rollout.submit("v3", skip="a")
    assert (rollout.reason, rollout.last.targets.stable.revision) == ("Paused", "v1")
    rollout.edit(paused=False)
    rollout.reach("Healthy")
    assert rollout.status.stable.revision == "v3"


def test_nothing_is_promoted_while_the_template_is_unknown():
    rollout = quick().start_canary(FLAWLESS)
    rollout.template_fault = NO_CONFIG_MAP
    rollout.run("3m")
    assert rollout.status.analysis.verdict.decision == "Promote"
    assert (rollout.status.phase, rollout.held) == ("Canary", "ConfigMapMissing")
    rollout.template_fault = None
    rollout.reach("Promoting", "10s")


@pytest.mark.parametrize("phase", ["Healthy", "Canary", "Promoting", "RolledBack"])
def test_deletion_drains_and_never_promotes(phase):
    rollout = in_phase(phase)
    rollout.publish(20)
    rollout.delete()
    targets = rollout.last.targets
    assert (targets.stable, targets.canary, targets.tear_down) == (
        TrackTarget("v1", 3),
        None,
        False,
    )
    assert (rollout.route.stable_pods, rollout.route.canary) == (0, None)
    assert rollout.reason == "Draining"
    rollout.until(lambda: rollout.last.targets.tear_down, "3m")
    assert rollout.status.stable.revision == "v1"


@pytest.mark.parametrize("gate", [{"paused": True}, {"canary": {"promotion": "Manual"}}])
def test_deletion_at_a_gate_neither_waits_for_it_nor_opens_it(gate):
    rollout = quick().start_canary(FLAWLESS)
    rollout.edit(**gate)
    rollout.until(lambda: rollout.status.analysis.verdict.decision == "Promote")
    rollout.delete()
    rollout.edit(paused=False, canary={"promotion": "Automatic"})
    rollout.until(lambda: rollout.last.targets.tear_down, "3m")
    assert rollout.outcomes == [("v2", "Superseded", "Deleted")]
    assert rollout.stable.target.revision == "v1"


@pytest.mark.parametrize("phase", PHASES)
def test_with_no_event_every_phase_looks_again_and_asks_for_its_route_and_pods(phase):
    targets = in_phase(phase).reconcile().targets
    assert targets.look_again_in <= RESYNC
    assert (targets.route.consumer, targets.stable.replicas) == ("support", 3)


def test_deletion_waits_for_nats_but_not_for_ever_for_a_hung_task():
    rollout = Rollout(Agent(hangs=True))
    rollout.reach("Healthy")
    rollout.publish(1)
    rollout.delete()
    assert not rollout.run("19m", lambda: rollout.last.targets.tear_down)
    rollout.source_fault = NATS_DOWN
    assert not rollout.run("5m", lambda: rollout.last.targets.tear_down)
    assert rollout.held == "NatsUnreachable"
    rollout.source_fault = None
    assert rollout.reconcile().targets.tear_down


@pytest.mark.parametrize(
    ("reason", "pods"), [("SourceNotFound", 3), ("SourceNotAllowed", 0), ("SourceUnsupported", 0)]
)
def test_a_fault_of_the_source_ends_the_share_and_closes_only_a_refused_route(reason, pods):
    rollout = in_phase("Canary")
    rollout.source_fault = Fault(reason=reason, message="Correct it.")
    rollout.reconcile()
    assert (rollout.held, rollout.route.stable_pods, rollout.route.canary) == (reason, pods, None)


def test_dead_letters_are_announced_once_and_not_forgotten_in_an_outage():
    rollout = in_phase("Healthy")
    rollout.dead_letters = 4
    rollout.run("1m")
    rollout.source_fault = NATS_DOWN
    rollout.run("1m")
    assert rollout.condition("DeadLetters").message.startswith("4 tasks")
    assert [event.reason for event in rollout.events].count("DeliveriesExhausted") == 1


@pytest.mark.parametrize("phase", ["Healthy", "RolledBack", "Degraded"])
@pytest.mark.parametrize("is_idle", [True, False])
def test_a_rollout_at_rest_is_not_written_but_to_validate_its_tasks(phase, is_idle):
    rollout = in_phase(phase)
    rollout.tasks_a_minute = 0 if is_idle else 60
    rollout.edit(validators={"enabled": is_idle})
    rollout.run("15m")
    writes, events = rollout.writes, len(rollout.events)
    rollout.run("15m")
    assert (rollout.writes, len(rollout.events)) == (writes, events)


def test_status_and_the_revisions_to_keep_stay_bounded_over_a_thousand_revisions():
    rollout = Rollout(Agent(start_seconds=0))
    rollout.reach("Healthy")
    rollout.checks_repeats = False
    sizes, kept = [], []
    for number in range(1000):
        rollout.seen = {"changes": tuple(f"variable V{number:03}_{n}" for n in range(8))}
        rollout.submit(f"w{number:03}", Agent(start_seconds=0))
        kept.append(len(rollout.last.targets.revisions))
        # Every third is left to be superseded.
        if verb := ("promote", "abort", None)[number % 3]:
            assert rollout.ask(f"{verb}/{rollout.wanted}/{number + 1}")
            rollout.finish()
        sizes.append(len(rollout.status.model_dump_json(exclude_none=True)))
    assert (rollout.status.attempts, rollout.status.stable.revision) == (1000, "w999")
    assert max(kept) == 2 + MAX_FORMER_STABLE
    assert max(sizes) < min(15_000, 1.05 * max(sizes[:100]))


def test_status_stays_small_whatever_it_is_given():
    rollout = in_phase("Healthy")
    for number in range(3 * MAX_HISTORY):
        rollout.submit(f"w{number}", skip="x" * 200_000 + str(number))
    rollout.ask("y" * 200_000)
    rollout.source_fault = Fault(reason="LanesRefused", message="z" * 200_000)
    rollout.reconcile()
    assert len(rollout.status.history) == MAX_HISTORY
    assert len(rollout.message) == MAX_MESSAGE_LENGTH
    assert len(rollout.status.model_dump_json()) < 15_000
