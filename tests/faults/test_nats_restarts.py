"""NATS comes back, with its store and without."""

import shutil

import pytest

from audited_rollout import SHADOW
from fault_trial import SOURCES, throughout

pytestmark = pytest.mark.soak


def test_with_the_same_store(trial, site):
    rollouts = trial.in_mid_canary(SOURCES)
    for end in (site.nats.stop, site.nats.kill):
        end()
        for rollout in rollouts:
            rollout.wait_for_condition("Held", "NatsUnreachable")
        site.nats.start()
        trial.recover()
    trial.conclude("NATS stopped, then killed: same store")


def test_with_an_empty_store(trial, site):
    rollouts = trial.in_mid_canary(SOURCES)
    for rollout in rollouts:
        rollout.traffic.stop()
    site.nats.kill()
    shutil.rmtree(site.directory / "nats" / "jetstream")
    site.nats.start()
    for rollout in rollouts:
        rollout.destroyed = frozenset(rollout.traffic.published)
        rollout.wait_for_condition("Held", "SourceNotFound")
        rollout.traffic.create_source()  # As the user's own controller or producer would.
        rollout.traffic.start()
    trial.conclude("NATS killed: empty store")
    assert all("LanesLost" in rollout.events() for rollout in rollouts)


def test_with_the_operator_down_too_for_longer_than_a_shadows_patience(trial, site):
    rollout = trial.add()
    shadow = SHADOW | {"minDuration": "1h"}
    rollout.release(isolation={}, shadow=shadow, tasks={"timeout": "2s"})
    rollout.serve()
    rollout.release()
    rollout.wait(lambda s: s.comparison and s.comparison.verdict.pairs > 20)
    site.operator.kill()
    site.nats.kill()
    throughout(25, lambda: None)
    site.nats.start()
    rollout.completes(100, "stable")
    site.operator.start()

    judged = len(rollout.traffic.published)
    status = rollout.wait(lambda s: not s.candidate or s.comparison.verdict.pairs > judged)
    assert (status.phase, status.comparison.irregularities.unanswered) == ("Shadow", 0)
    trial.settle("NATS and the operator killed in mid-shadow")
