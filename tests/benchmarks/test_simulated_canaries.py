from datetime import timedelta

import numpy as np
import pytest

from agentrollout.contract import ResultRecord
from benchmarks.verdicts.canaries import simulate
from benchmarks.verdicts.changes import AT_TOLERANCE, REGRESSIONS
from benchmarks.verdicts.fleets import Fleet
from benchmarks.verdicts.streams import CANARY, STABLE, Stream
from benchmarks.verdicts.workloads import Change, Keys, Scrapes, Spells, Workload
from rollout_analyzers.staging import StageBuilder, key_cell, kind_cell
from rollout_api.evidence import Stage
from rollout_api.spec import Canary
from simulated_pods import Agent
from simulated_rollout import BROKEN, FLAWLESS, Rollout

LABELLED = Workload(keys=Keys(), kinds=((0.7, 1), (0.3, 4)))
KEYS = {key_cell(str(n)): str(n) for n in range(1000)}
KINDS = {kind_cell(f"kind-{n}"): f"kind-{n}" for n in range(2)}


def flattened(value, path=()):
    if not isinstance(value, dict | tuple):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for name, part in parts for at, leaf in flattened(part, (*path, name)).items()}


@pytest.mark.parametrize("level", [0, 4])
def test_a_stage_made_from_sums_is_the_one_that_the_product_makes_of_the_records(level):
    results = Fleet(Stream(LABELLED, Change(errors=5), 100), 30).read_until(600).results
    builder = StageBuilder()
    for second, on_canary, values, key, kind in zip(*vars(results).values(), strict=True):
        *outcomes, seconds, tokens, context = values
        record = ResultRecord(
            task_id="task",
            outcome=["completed", "errored", "escalated", "failed"][[*outcomes, 1].index(1)],
            duration_ms=1000 * seconds,
            input_tokens=int(tokens),
            context_utilization=context,
            key=KEYS[key],
            kind=KINDS[kind],
        )
        builder.add("canary" if on_canary else "stable", record, int(second))
    built = builder.build()
    built = built.model_copy(update={"by_time": built.by_time.at_level(level)})

    assert built.canary.tasks > 100
    made = results.stage(results.shows, level)
    assert flattened(made.model_dump()) == pytest.approx(flattened(built.model_dump()))


@pytest.mark.parametrize("workload", [LABELLED, Workload(scrapes=Scrapes(gap_every_minutes=5))])
def test_how_often_a_fleet_is_read_changes_nothing_that_it_reports(workload):
    def totals(looks):
        fleet, whole = Fleet(Stream(workload, Change(), 200), 10), Stage()
        for end in np.linspace(0, 3600, looks + 1)[1:]:
            results = fleet.read_until(end).results
            whole += results.stage(results.shows, 8)
            if end == 1800:
                fleet.set_weight(50)
        return whole

    often = totals(60)
    assert often.canary.tasks == pytest.approx(0.3 * 12_000, rel=0.2)
    assert flattened(often.model_dump()) == pytest.approx(flattened(totals(2).model_dump()))


def test_a_stream_has_the_figures_that_were_asked_for():
    means = Stream(Workload(), AT_TOLERANCE, 400_000).batch(0).values.mean(axis=0)
    assert means[STABLE] == pytest.approx([0.92, 0.02, 0.05, 30, 1000, 0.55], rel=0.03)
    ratios = [0.95, 1.1, 1.25, 1.2, 1.15, 0.85 / 0.55]
    assert means[CANARY] / means[STABLE] == pytest.approx(ratios, rel=0.015)


@pytest.mark.parametrize(("on", "is_shared"), [("both", True), ("each", False)])
def test_an_outage_takes_both_tracks_and_a_burst_takes_one(on, is_shared):
    workload = Workload(completed=0.94, errored=0, spells=Spells(on, 20, 5, (1, 1)))
    errors = Stream(workload, Change(), 1).batch(0).values[:, :, 1]
    assert errors.mean() == pytest.approx(0.2, abs=0.06)
    assert (errors[:, STABLE] == errors[:, CANARY]).all() == is_shared


def test_the_seed_alone_decides_a_run():
    first, again, other = (
        simulate(Stream(LABELLED, REGRESSIONS["errors x5"], 50, seed), Canary())
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_a_canary_that_is_too_quiet_ends_as_its_spec_says():
    short = {"max_duration": timedelta(hours=3), "min_tasks": 5}
    held, forced = (
        simulate(Stream(Workload(), Change(), 1), Canary(**short, on_inconclusive=policy))
        for policy in ("Hold", "PromoteIfNoHarm")
    )
    assert (held.decision, held.minutes) == ("Open", 180)
    assert (forced.decision, forced.minutes, forced.unproven) == ("Promote", 180, True)


# The planner's world draws its own tasks, so these cases are clear enough for any draw.
LIKE_ITS_AGENT = Workload(completed=0.93, seconds=5, error_seconds=0.5, token_spread=0.8)
BETTER = Change(errors=0, escalation=0, duration=0.6, tokens=0.6)
RAMP = {"stepDuration": "3m", "minDuration": "12m"}
FIXED_RULE = {"weights": [50], "minDuration": "5m", "analysis": {"method": "Threshold"}}


@pytest.mark.parametrize(
    ("agent", "change", "canary", "ends", "slack"),
    [
        (FLAWLESS, BETTER, RAMP, ("Promoted", "Promote"), 0.15),
        (Agent(error_rate=0.3), Change(errors=15), FIXED_RULE, ("RolledBack", "Rollback"), 0.2),
        (BROKEN, REGRESSIONS["outage"], RAMP, ("RolledBack", "Rollback"), 1),
    ],
)
def test_it_ends_as_the_real_planner_does(agent, change, canary, ends, slack):
    rollout = Rollout(tasks_a_minute=200, canary=canary)
    rollout.checks_repeats = False
    rollout.start_canary(agent)
    took = rollout.until(lambda: rollout.outcomes or rollout.status.promotion)
    tasks = rollout.canary_lane.deliveries
    rollout.finish()

    stream = Stream(LIKE_ITS_AGENT, change, 200)
    outcome = simulate(stream, rollout.spec.canary, every_task=False)
    assert (rollout.outcomes[-1][1], outcome.decision) == ends
    assert outcome.minutes == pytest.approx(took.total_seconds() / 60, abs=0.6)
    assert outcome.tasks == pytest.approx(tasks, rel=slack, abs=10)
