"""What a scrape of the operator shows of a rollout."""

import dataclasses

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rollout_api.drill_results import DRILLS_KEY, stored_run
from rollout_api.drills import Drills
from rollout_operator.metrics import RolloutMetrics
from rollout_operator.planning.world import Queues
from rollout_operator.witnessing import Sighting
from simulated_checks import CHECKS
from simulated_phases import PHASES, in_phase, quick, regressed, shadowed
from simulated_rollout import BROKEN, FLAWLESS, NATS_DOWN, OWNER
from stored_drills import BEGAN_AT_SECONDS, drills_config_map, result


class Scraper:
    def __init__(self):
        self.metrics = RolloutMetrics()

    def see(self, rollout, drills=None, **world):
        seen = dataclasses.replace(rollout._observe(), **world)
        self.metrics.see(Sighting(rollout.spec, rollout.status, seen, (), stored_run(drills)))
        return self

    @property
    def samples(self):
        families = text_string_to_metric_families(self.metrics.exposition())
        return [sample for family in families for sample in family.samples]

    def value(self, name, **labels):
        labels |= {"namespace": "acme", "rollout": "support"}
        wanted = (f"agentrollout_{name}", labels)
        return next((s.value for s in self.samples if (s.name, s.labels) == wanted), None)


@pytest.mark.parametrize("phase", PHASES)
def test_every_phase_has_few_series_and_a_revision_only_in_info(phase):
    scraper = Scraper().see(in_phase(phase))
    assert [p for p in PHASES if scraper.value("phase", phase=p)] == [phase]
    samples = scraper.samples
    assert len({(s.name, *sorted(s.labels.items())) for s in samples}) == len(samples) < 100
    assert {s.name for s in samples if {"v1", "v2"} & set(s.labels.values())} <= {
        "agentrollout_info"
    }


def test_a_rollback_shows_with_its_numbers_until_the_next_attempt():
    rollout, scraper = quick().start_canary(BROKEN), Scraper()
    assert scraper.see(rollout).value("weight_ratio") == 0.1
    rollout.finish()
    scraper.see(rollout)
    assert scraper.value("rolled_back", reason=rollout.status.history[0].reason) == 1
    assert scraper.value("check_value", metric="errorRate", track="canary") == 1
    assert scraper.value("check_value", metric="errorRate", track="stable") < 0.2
    assert scraper.value("check_limit", metric="errorRate", limit="tolerance") == 1.1

    rollout.submit("v3", FLAWLESS)
    assert scraper.see(rollout).value("rolled_back") == 0
    assert scraper.value("check_value", metric="errorRate", track="canary") is None
    rollout.finish()
    promoted = scraper.see(rollout).value("last_conclusion_timestamp_seconds", result="Promoted")
    assert promoted == rollout.status.history[0].at.timestamp()
    assert scraper.value("info", revision="v3") == 1


def test_a_gap_in_the_evidence_shows_with_its_reason():
    rollout = quick().start_canary()
    rollout.has_router = False
    rollout.until(lambda: rollout.held)
    scraper = Scraper().see(rollout)
    assert scraper.value("evidence_gap", reason="NoRouter") == 1
    assert scraper.value("held", reason="NoRouter") == 1


def test_a_shadow_shows_its_alignment_and_its_clock_runs():
    rollout = shadowed().start_shadow()
    rollout.until(lambda: rollout.status.comparison)
    scraper, verdict = Scraper().see(rollout), rollout.status.comparison.verdict
    assert scraper.value("shadow_alignment_ratio", track="shadow") == verdict.alignment > 0
    assert scraper.value("attempt_seconds") > 0


def test_a_check_shows_how_far_it_has_come():
    rollout = in_phase("Healthy")
    rollout.edit(**CHECKS)
    rollout.start_check()
    rollout.until(lambda: rollout.status.check.finished)
    assert Scraper().see(rollout).value("attempt_trials") == rollout.status.check.finished


def test_the_backlog_is_all_unfinished_work_and_is_never_guessed():
    rollout, scraper = in_phase("Healthy"), Scraper()
    scraper.see(rollout, queues=Queues(stored=3, origin_backlog=40))
    assert scraper.value("backlog_tasks") == 43
    rollout.source_fault = NATS_DOWN
    assert scraper.see(rollout).value("backlog_tasks") is None


def test_a_deleted_rollout_leaves_no_series():
    scraper = Scraper().see(in_phase("Canary"))
    scraper.metrics.forget(OWNER.names)
    assert [(s.name, s.value) for s in scraper.samples] == [("agentrollout_operator_rollouts", 0)]


def test_only_a_metric_past_its_guard_has_that_series():
    scraper = Scraper().see(regressed())
    assert scraper.value("past_guard", metric="errorRate") == 1
    assert scraper.value("past_guard", metric="tokenUsage") is None


def test_custom_and_advisory_metrics_are_shown_and_disabled_ones_are_not():
    rollout, scraper = in_phase("Canary"), Scraper()
    scraper.see(rollout)
    refunded = {"type": "Rate", "tolerance": 1.1, "guard": 3, "advisory": True}
    metrics = {"custom": {"refunded": refunded}, "tokenUsage": {"disabled": True}}
    spec = rollout.spec.to_wire()
    spec["canary"]["analysis"]["metrics"] = metrics
    rollout.spec = type(rollout.spec).model_validate(spec)
    scraper.see(rollout)
    assert scraper.value("check_limit", metric="refunded", limit="guard") == 3
    assert [scraper.value("check_advisory", metric=m) for m in ("refunded", "errorRate")] == [1, 0]
    assert scraper.value("check_limit", metric="tokenUsage", limit="guard") is None


def drill_series(config_map, drills=Drills()):  # noqa: B008
    rollout = in_phase("Healthy")
    rollout.spec = rollout.spec.model_copy(update={"drills": drills})
    return [
        (
            s.name.removeprefix("agentrollout_"),
            s.labels.get("drill"),
            s.labels.get("state"),
            s.value,
        )
        for s in Scraper().see(rollout, config_map).samples
        if "drill" in s.name
    ]


def test_each_drill_shows_its_last_result_and_when_that_was():
    earlier = result("burst", "Failed", beganAt="1970-01-02T00:00:00Z")
    stored = drills_config_map("support", result("pod-kill", "Passed"), earlier)
    assert drill_series(stored) == [
        ("drill_result", "pod-kill", "Passed", 1),
        ("drill_result", "burst", "Failed", 1),
        ("drill_timestamp_seconds", "pod-kill", None, BEGAN_AT_SECONDS),
        ("drill_timestamp_seconds", "burst", None, 86400),
        ("drills_timestamp_seconds", None, None, BEGAN_AT_SECONDS),
    ]
    assert drill_series(stored, drills=None) == []
    unset = drills_config_map("support", result("burst", "NotRun", isSkipped=True))
    assert drill_series(unset)[0] == ("drill_result", "burst", "Skipped", 1)


@pytest.mark.parametrize(
    "config_map",
    [
        None,
        {"data": None},
        {"data": {DRILLS_KEY: "[" * 10_000}},
        drills_config_map("support", result("burst", "Splendid")),
        drills_config_map("support", beganAt="0001-01-01T00:00:00"),
    ],
)
def test_drills_with_no_readable_result_were_never_run(config_map):
    assert drill_series(config_map) == [("drills_timestamp_seconds", None, None, 0)]


def test_the_drills_series_are_bounded_whatever_is_stored():
    names = ['a"} 1\n', "x" * 41, "", "twice", "twice", *(f"d{n}" for n in range(1000))]
    series = drill_series(drills_config_map("support", *(result(n, "Failed") for n in names)))
    shown = [drill for name, drill, *_ in series if name == "drill_result"]
    assert shown == ["twice", *(f"d{n}" for n in range(23))]
