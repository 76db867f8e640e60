import dataclasses
from datetime import timedelta

import pytest

from rollout_api.evidence import Stage
from rollout_api.model import parse_duration
from rollout_api.state import Fault
from rollout_operator.planning.measuring import MAX_STAGES
from simulated_phases import quick
from simulated_pods import Agent
from simulated_rollout import BROKEN, FLAWLESS, Rollout


def soaking(**settings):
    rollout = quick(tasks_a_minute=300, canary={"minDuration": "2h"}, **settings).start_canary()
    rollout.run("3m")
    assert len(rollout.evidence.stages) == 1
    return rollout


def lose_the_operator(rollout):
    rollout.pass_time(timedelta(minutes=20))
    rollout.reconcile()


def lose_the_canary(rollout):
    rollout.canary.evict(rollout.now)
    rollout.reconcile()


def change_the_weight(rollout):
    rollout.edit(canary={"weights": [30]})


def spill(rollout):
    rollout.spill = 0.5


@pytest.mark.parametrize("change", [lose_the_operator, lose_the_canary, change_the_weight, spill])
def test_a_change_in_the_share_served_starts_a_new_stage(change):
    rollout = soaking()
    first = rollout.evidence.stages[0]
    change(rollout)
    rollout.run("1m")
    assert len(rollout.evidence.stages) == 2
    assert rollout.evidence.stages[0].canary.tasks < first.canary.tasks + 20
    assert rollout.evidence.served_seconds <= 4 * 60


def test_a_restart_within_the_lease_loses_nothing():
    rollout = soaking()
    rollout.pass_time(timedelta(seconds=25))
    rollout.reconcile()
    assert (len(rollout.evidence.stages), rollout.evidence.served_seconds) == (1, 205)


def test_another_source_starts_the_evidence_again():
    rollout = soaking()
    rollout.edit(canary={"analysis": {"prometheus": {}}})
    rollout.reconcile()
    assert (rollout.evidence.stages, rollout.evidence.served_seconds) == ((), 0)


def test_stages_are_bounded_and_pooling_them_loses_no_task():
    rollout = soaking()
    rollout.spill, rollout.tasks_a_minute = 0.5, 2400
    rollout.run("7m")
    assert len(rollout.evidence.stages) == MAX_STAGES
    assert rollout.status.analysis.coverage > 97
    assert len(rollout.status.model_dump_json()) < 50_000


def test_without_a_router_no_time_is_served():
    rollout = soaking()
    rollout.has_router = False
    rollout.run("30s")
    writes = rollout.writes
    rollout.run("10m")
    assert (rollout.held, rollout.evidence.served_seconds) == ("NoRouter", 180)
    assert rollout.writes - writes <= 60
    assert [event.reason for event in rollout.events].count("NoRouter") == 1
    rollout.has_router = True
    rollout.until(lambda: not rollout.held, "30s")


@pytest.mark.parametrize("policy", ["Rollback", "PromoteIfNoHarm"])
@pytest.mark.parametrize("reason", ["PrometheusUnreachable", "NoData", "BadData"])
def test_a_fault_of_prometheus_holds_and_decides_nothing(reason, policy):
    rollout = soaking(scrape_seconds=15)
    rollout.look_fault = Fault(reason=reason, message="Check Prometheus.")
    rollout.until(lambda: rollout.held, "20s")
    rollout.edit(canary={"minDuration": "1m", "maxDuration": "1m", "onInconclusive": policy})
    rollout.tasks_a_minute = 10
    rollout.run("70m")
    assert (rollout.held, rollout.message, rollout.outcomes) == (reason, "Check Prometheus.", [])
    assert [event.reason for event in rollout.events].count(reason) == 1
    rollout.look_fault = None
    rollout.finish("5m")


def test_what_happened_while_prometheus_was_unreachable_is_read_afterwards():
    rollout = soaking(scrape_seconds=15)
    rollout.look_fault = Fault(reason="PrometheusUnreachable", message="Check Prometheus.")
    rollout.agents["v2"] = BROKEN
    rollout.run("5m")
    rollout.look_fault = None
    rollout.reach("RolledBack", "10s")


@pytest.mark.parametrize("track", ["v1", "v2"])
def test_low_coverage_blocks_promotion_and_says_so(track):
    rollout = quick(tasks_a_minute=600, tasks={"timeout": "1m"}).start_canary(FLAWLESS)
    rollout.agents[track] = dataclasses.replace(rollout.agents[track], reports=0.85)
    rollout.run("10m")
    assert rollout.status.analysis.verdict.decision == "Promote"
    assert (rollout.status.phase, rollout.held) == ("Canary", "LowCoverage")
    assert "promotion needs 95%" in rollout.message


def test_low_coverage_that_keeps_the_weight_down_says_so():
    canary = {"minDuration": "2h", "stepDuration": "2m"}
    rollout = quick(canary=canary, tasks={"timeout": "30s"}).start_canary(Agent(reports=0.5))
    rollout.run("3m")
    assert (rollout.held, rollout.status.weight) == ("LowCoverage", 10)


def test_low_coverage_does_not_disarm_rollback():
    rollout = quick(tasks_a_minute=100, scrape_seconds=15)
    rollout.start_canary(Agent(reports=0.5, tokens=4000)).reach("RolledBack", "15m")


def test_agents_that_report_nothing_are_held_even_past_max_duration():
    mute, canary = Agent(reports=0), {"maxDuration": "5m", "onInconclusive": "Rollback"}
    rollout = quick(mute, tasks_a_minute=60, canary=canary).start_canary(mute)
    rollout.until(lambda: rollout.held, "12m")
    rollout.run("20m")
    assert (rollout.held, rollout.outcomes) == ("NoData", [])


def test_results_that_are_counted_twice_are_not_used():
    rollout = quick().start_canary(FLAWLESS)
    rollout.stable_lane.copies = rollout.canary_lane.copies = 2
    rollout.run("3m")
    assert (rollout.held, rollout.evidence.stages) == ("TooManyResults", ())
    rollout.stable_lane.copies = rollout.canary_lane.copies = 1
    rollout.reach("Promoting")


@pytest.mark.parametrize(("traffic_so_far", "minutes"), [("15s", 1), ("20m", 7)])
def test_slow_tasks_get_a_long_warm_up_even_if_only_failures_were_timed(traffic_so_far, minutes):
    slow = Agent(task_seconds=300, error_rate=0.2)
    rollout = Rollout(slow, tasks_a_minute=200)
    rollout.reach("Healthy")
    rollout.run(traffic_so_far)
    rollout.start_canary(slow)
    assert rollout.status.summary == "Warming up"
    assert timedelta(minutes=minutes) < rollout.until(lambda: rollout.evidence.stages, "11m")


@pytest.mark.parametrize(("scrape_seconds", "quiet"), [(0, "1ms"), (60, "100s")])
def test_a_burst_into_empty_lanes_is_counted_whole(scrape_seconds, quiet):
    rollout = Rollout(scrape_seconds=scrape_seconds).start_canary()
    rollout.run(quiet)
    rollout.publish(500)
    rollout.run("4m")
    total = sum(rollout.evidence.stages, Stage())
    assert total.stable.tasks + total.canary.tasks == 500
    assert not [event for event in rollout.events if event.is_warning]


@pytest.mark.parametrize(("timeout", "minutes"), [("10m", 20), ("70s", 9.3)])
def test_a_promotion_waits_for_the_canarys_slow_tasks(timeout, minutes):
    slow = Agent(error_rate=0, task_seconds=60)
    canary = {"weights": [50], "minDuration": "1m"}
    rollout = Rollout(slow, tasks_a_minute=200, canary=canary, tasks={"timeout": timeout})
    rollout.reach("Healthy")
    rollout.start_canary(slow).until(lambda: rollout.status.history, "2h")
    assert rollout.status.history[0].result == "Promoted"
    assert (
        minutes <= parse_duration(rollout.status.analysis.served).total_seconds() / 60 < 2 * minutes
    )
