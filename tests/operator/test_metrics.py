"""What a scrape of the operator shows of a rollout."""

import dataclasses

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rollout_operator.metrics import RolloutMetrics
from rollout_operator.planning.world import Queues
from rollout_operator.witnessing import Sighting
from simulated_checks import CHECKS
from simulated_phases import PHASES, in_phase, quick, regressed, shadowed
from simulated_rollout import BROKEN, FLAWLESS, NATS_DOWN, OWNER


class Scraper:
    def __init__(self):
        self.metrics = RolloutMetrics()

    def see(self, rollout, **world):
        seen = dataclasses.replace(rollout._observe(), **world)
        self.metrics.see(Sighting(rollout.spec, rollout.status, seen, ()))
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
