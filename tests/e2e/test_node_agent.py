"""examples/node-agent: another language, and no SDK."""

import pytest

from node_examples import EXAMPLES, NodeExample
from waiting import wait_for


def test_a_bad_version_is_rolled_back_and_a_good_one_promoted(rollout, tmp_path):
    example = NodeExample("node-agent", tmp_path)

    def use(pattern):
        rollout.spec["template"] = example.template(
            NATS_URL=rollout.sandbox.nats.url, CONCURRENCY="40", URGENT_PATTERN=pattern
        )
        return rollout

    first = use("outage").start()

    use("(").apply()
    bad = rollout.wait_for_end(1)
    assert (bad.phase, bad.stable.revision) == ("RolledBack", first.stable.revision)
    errors = next(check for check in bad.analysis.verdict.checks if check.metric == "errorRate")
    assert (errors.canary, errors.stable) == (1, 0)

    use("outage|lawyer").apply()
    good = rollout.wait_for_end(2)
    assert (good.history[0].result, good.history[0].unproven) == ("Promoted", False)
    assert good.analysis.malformed_records == 0
    wait_for(lambda: not rollout.pods("canary"))

    rollout.assert_no_task_is_lost()
    assert rollout.traffic.completions == dict.fromkeys(rollout.traffic.published, 1)
    assert any(track == "stable" and record.moved for track, record in rollout.traffic.records)


@pytest.mark.parametrize("example", ["node-agent", "queue-group-agent"])
def test_the_lock_file_names_no_registry(example):
    assert "://" not in (EXAMPLES / example / "package-lock.json").read_text()
