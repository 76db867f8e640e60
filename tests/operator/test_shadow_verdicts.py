"""When the shadow is compared, and what follows."""

import json
from datetime import timedelta
from functools import partial

import pytest

from rollout_api.shadow_verdict import Irregularities
from rollout_api.state import Fault
from rollout_operator.planning import pacing
from simulated_phases import shadowed
from simulated_pods import Agent
from simulated_rollout import BROKEN, EPOCH, GOOD, Rollout

CHANGED = Agent(tools=("refund", "lookup"))
NEVER = {"minPairs": 1_000_000}
METHODS = ["Sequential", "Threshold"]


@pytest.fixture
def seldom(monkeypatch):
    """Fewer passes, only to keep long runs short."""
    monkeypatch.setattr(pacing, "_COLLECT_EVERY", timedelta(seconds=170))
    monkeypatch.setattr(pacing, "RESYNC", timedelta(seconds=170))


def compared_at(rollout):
    return rollout.status.comparison and rollout.status.comparison.at - EPOCH


def test_it_is_compared_on_schedule_after_a_missed_hour_and_on_request(seldom):
    rollout = shadowed(shadow={"schedule": "0 * * * *"} | NEVER, tasks_a_minute=2).start_shadow()
    rollout.until(lambda: rollout.status.comparison, "2h")
    assert compared_at(rollout) == timedelta(hours=1)
    assert rollout.last.report
    assert rollout.reconcile().report is None
    rollout.pass_time(timedelta(minutes=150))
    rollout.reconcile()
    assert compared_at(rollout) == timedelta(minutes=210)
    assert rollout.status.candidate.shadow.ran_seconds < 3600
    assert rollout.status.comparison.verdict.pairs > 350
    rollout.run("10m")
    assert "04:00:00 UTC" in rollout.message
    assert rollout.ask("compare/v2/1")
    assert compared_at(rollout) == timedelta(minutes=220)
    assert rollout.message.endswith("compare/v2/1/again")


def test_a_comparison_that_could_not_be_made_is_made_once_it_can():
    rollout = shadowed(shadow={"schedule": "@daily"}).start_shadow()
    rollout.store_fault = Fault(reason="StoreUnreachable", message="It does not answer.")
    assert rollout.ask("compare/v2/1")
    rollout.run("1m")
    assert rollout.status.comparison is None
    rollout.store_fault = None
    assert rollout.reconcile().status.comparison


@pytest.mark.parametrize(
    ("method", "agent", "reason"),
    [
        ("Sequential", BROKEN, "MoreFailures"),
        ("Sequential", Agent(hangs=True), "MoreFailures"),
        ("Sequential", Agent(task_seconds=10), "Slower"),
        ("Sequential", Agent(tokens=2000), "Costlier"),
        ("Sequential", Agent(output_valid=False), "OutputInvalid"),
        ("Threshold", BROKEN, "MoreFailures"),
        ("Threshold", Agent(task_seconds=7), "Slower"),
        ("Threshold", Agent(output_valid=False), "OutputInvalid"),
    ],
)
def test_harm_is_rolled_back_before_any_real_task(method, agent, reason):
    rollout = shadowed(shadow={"method": method}).start_shadow(agent)
    rollout.reach("RolledBack", "10m")
    assert rollout.outcomes == [("v2", "RolledBack", reason)]
    assert rollout.last.report
    assert (rollout.shadow.target, rollout.canary_lane.deliveries) == (None, 0)


def test_threshold_does_not_judge_latency_on_a_few_pairs():
    rollout = shadowed(shadow={"method": "Threshold"}, tasks_a_minute=5)
    rollout.start_shadow(Agent(task_seconds=7)).run("3m")
    assert (rollout.status.comparison.verdict.reason, rollout.outcomes) == ("TooFewPairs", [])


def test_threshold_does_not_count_replayed_pairs_as_timed():
    rollout = shadowed(
        shadow={"method": "Threshold", "replay": 400, "concurrency": 100}, tasks_a_minute=5
    )
    rollout.history += [GOOD] * 400
    rollout.start_shadow(Agent(task_seconds=7)).run("5m")
    verdict = rollout.status.comparison.verdict
    assert verdict.pairs > 400
    assert (verdict.decision, rollout.status.phase) == ("Open", "Shadow")
    assert verdict.summary.endswith("timed")


def test_overwritten_results_hold_and_never_roll_back(monkeypatch):
    overwritten = partial(Irregularities, overwritten=3)
    monkeypatch.setattr("simulated_feed.Irregularities", overwritten)
    rollout = shadowed().start_shadow(BROKEN)
    rollout.run("10m")
    assert (rollout.held, rollout.outcomes) == ("ResultsOverwritten", [])


def test_kept_headers_reach_the_route():
    rollout = Rollout(GOOD, shadow={}, isolation={"keep": {"headers": ["Cookie"]}}).start_shadow()
    assert rollout.route.keep_headers == ("Cookie",)


@pytest.mark.parametrize("method", METHODS)
def test_changed_behaviour_holds_until_it_is_approved(method):
    rollout = shadowed(shadow={"method": method}).start_shadow(CHANGED)
    rollout.until(lambda: rollout.held)
    rollout.run("5m")
    assert (rollout.held, rollout.shadow.target) == ("BehaviourChanged", None)
    assert rollout.ask(rollout.message.rpartition("=")[2])
    assert rollout.status.phase == "Canary"


def test_changed_behaviour_goes_on_if_the_spec_says_so():
    rollout = shadowed().start_shadow(CHANGED)
    rollout.until(lambda: rollout.held)
    rollout.edit(shadow={"onChanged": "Canary"})
    assert rollout.reconcile().status.phase == "Canary"


@pytest.mark.parametrize(
    ("changes", "reason"), [({"error_rate": 0.9}, "UnlikeProduction"), ({"reports": 0}, "NoData")]
)
def test_an_isolation_that_spoils_both_tracks_holds_and_proves_nothing(changes, reason):
    rollout = shadowed()
    rollout.shadow.changes = rollout.control.changes = changes
    rollout.start_shadow().until(lambda: rollout.held)
    assert (rollout.held, rollout.shadow.target) == (reason, None)
    assert rollout.ask("promote/v2/1/shadow")
    assert rollout.status.candidate.shadow.cleared == ()


@pytest.mark.parametrize("method", METHODS)
def test_an_agent_that_writes_no_records_never_passes(method):
    mute = Agent(reports=0)
    rollout = shadowed(mute, {"method": method, "minPairs": 5}).start_shadow(mute)
    rollout.until(lambda: rollout.held)
    assert rollout.held == "NoData"


@pytest.mark.parametrize("least", [{"minPairs": 2400}, {"minDuration": "20m"}])
def test_it_waits_for_its_minimums(least):
    rollout = shadowed(shadow=least).start_shadow()
    assert timedelta(minutes=19) < rollout.reach("Canary") < timedelta(minutes=23)


@pytest.mark.parametrize(
    ("limit", "raised", "reason"),
    [
        ({"maxTokens": 100_000}, {"maxTokens": 10**9}, "TokenCapReached"),
        ({"maxDuration": "2m"}, {"maxDuration": "1h"}, "Inconclusive"),
    ],
)
def test_a_limit_stops_the_pods_at_once_and_raising_it_goes_on(limit, raised, reason):
    rollout = shadowed(shadow=limit | {"schedule": "@daily"}).start_shadow()
    rollout.until(lambda: rollout.held, "3m")
    assert (rollout.held, rollout.shadow.target, rollout.control.target) == (reason, None, None)
    rollout.edit(shadow=raised | {"schedule": "@every 1m"})
    rollout.reach("Canary")


def test_a_verdict_within_the_cap_waits_for_min_duration_with_no_pods():
    rollout = shadowed(shadow={"maxTokens": 2_000_000, "minDuration": "20m"}).start_shadow()
    rollout.run("15m")
    assert (rollout.reason, rollout.shadow.target) == ("Shadowing", None)
    assert "maxTokens is spent" in rollout.message
    rollout.reach("Canary", "7m")


def replaying(tasks, **settings):
    rollout = shadowed(shadow={"replay": tasks}, **settings)
    rollout.history += [GOOD] * tasks
    return rollout


def test_a_replay_goes_on_while_it_may_clear_more_guards():
    strict = {"analysis": {"metrics": {"errorRate": {"tolerance": 1, "guard": 1.05}}}}
    rollout = replaying(2000, canary=strict).start_shadow()
    rollout.until(lambda: rollout.status.comparison)
    rollout.until(lambda: rollout.status.comparison.verdict.decision == "Pass")
    assert rollout.status.phase == "Shadow"
    rollout.reach("Canary")
    assert rollout.status.comparison.verdict.pairs >= 2000


@pytest.mark.parametrize("spoiler", [None, "a tighter guard", "an override"])
def test_guards_carry_over_unless_they_no_longer_apply(spoiler):
    rollout = replaying(4000)
    rollout.hidden = ("MODEL in container agent",) if spoiler == "an override" else ()
    rollout.start_shadow().run("1m")
    rollout.hidden = ()
    rollout.reach("Canary")
    if spoiler == "a tighter guard":
        rollout.edit(canary={"analysis": {"metrics": {"errorRate": {"guard": 1.2}}}})
    assert rollout.run("6m", lambda: rollout.outcomes) == (spoiler is None)
    assert ("hid the change to MODEL" in rollout.status.path) == (spoiler == "an override")


def test_a_quiet_fleet_is_promoted_on_the_evidence_of_its_replay(seldom):
    agent, canary = Agent(task_seconds=300), {"analysis": {"interval": "5m"}}
    rollout = Rollout(
        agent, tasks_a_minute=150 / 1440, shadow={"replay": 3000}, isolation={}, canary=canary
    )
    rollout.checks_repeats = False
    rollout.history += [agent] * 3000
    rollout.start_shadow(agent).reach("Canary", "48h")
    rollout.finish("24h")
    assert rollout.outcomes == [("v2", "Promoted", "Passed")]
    assert not rollout.status.history[0].unproven


def test_status_stays_small_for_three_days(seldom):
    rollout = shadowed(shadow={"schedule": "@hourly"} | NEVER, tasks_a_minute=0.5)
    rollout.checks_repeats = False
    rollout.start_shadow(CHANGED)
    sizes = []
    while not rollout.run("1h", lambda: rollout.held) and len(sizes) < 80:
        sizes.append(len(json.dumps(rollout.status.to_wire())))
    assert (rollout.held, len(sizes)) == ("Inconclusive", 72)
    assert max(sizes) < 1.1 * max(sizes[:24])
    assert len(json.dumps(rollout.status.to_wire())) < 10_000
    assert len(rollout.events) < 6


def test_a_shadow_with_no_tasks_writes_status_once_a_minute():
    rollout = Rollout(shadow={}, isolation={}).start_shadow()
    rollout.run("1m")
    writes = rollout.writes
    rollout.run("10m")
    assert rollout.writes - writes <= 10
