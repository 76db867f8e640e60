import json
from itertools import islice, repeat

import numpy as np
import pytest

from benchmarks.verdicts import quiet, shadow
from benchmarks.verdicts.changes import IDENTICAL, REGRESSIONS
from benchmarks.verdicts.shadow_pairs import Synthetic, recordings
from benchmarks.verdicts.shadow_runs import simulate_shadow
from rollout_analyzers.shadow import Answer
from rollout_api.shadow import Shadow


@pytest.mark.parametrize(("dependence", "shared"), [(0, 0.02), (0.8, 0.8)])
def test_dependence_is_the_share_of_errors_that_both_tracks_have(dependence, shared):
    tasks = islice(Synthetic(dependence).draw(IDENTICAL, np.random.default_rng(0)), 10_000)
    also = [one.outcome == "errored" for _, one, control in tasks if control.outcome == "errored"]
    assert sum(also) / len(also) == pytest.approx(shared, abs=0.08)


@pytest.mark.parametrize(("pod_concurrency", "hours"), [(None, 2.5), (2, 12.5)])
def test_a_shadow_works_as_fast_as_its_pods_and_its_concurrency_allow(pod_concurrency, hours):
    tasks = repeat((Answer("completed", duration_ms=300_000),) * 3)
    settings = Shadow(replay=300, concurrency=10, schedule="@every 10m")
    ending = simulate_shadow(tasks, settings, 1, np.random.default_rng(0), pod_concurrency)
    assert ending.goes_on
    assert ending.hours == pytest.approx(hours, abs=0.2)


@pytest.mark.parametrize("change", [IDENTICAL, REGRESSIONS["tokens +40%"]])
def test_a_quiet_fleet_promotes_only_a_good_version(change):
    done = quiet.release(quiet.FLEETS[1], change, Shadow(replay=3000), [0])
    assert done.is_promoted == done.carries_all == (change == IDENTICAL)


def test_only_versions_with_reruns_are_resampled_and_reported(tmp_path):
    for name in ("twice.trial0", "twice.trial1", "once.trial0"):
        lines = (json.dumps({"task_id": f"t{n}", "outcome": "completed"}) for n in range(5))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    assert list(recordings(tmp_path)) == [f"{tmp_path.name}, twice"]
    assert ", twice | Sequential | 0% (" in shadow.report(runs=1, recorded=tmp_path)
