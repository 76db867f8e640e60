"""examples/queue-group-agent: no SDK, a push consumer on a shared stream, and its own evidence."""

import itertools

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import firestore

from node_examples import NodeExample
from rollout_sandbox.traffic import Traffic
from sandbox_rollout import Rollout
from waiting import wait_for

CONSUMER = {
    "filter_subject": "tasks.contracts",
    "deliver_subject": "push.acme.contracts",
    "deliver_group": "reviewers",
    "max_ack_pending": 64,
    "ack_wait": 5,
}
# The manifest's own waits are hours long, and a busy machine stretches durations.
HURRY = {
    "shadow": {
        "schedule": "@every 2s",
        "minDuration": "1s",
        "minPairs": 30,
        "maxAddedLatency": "1m",
    },
    "canary": {
        "weights": [50],
        "minDuration": "1s",
        "analysis": {
            "interval": "1s",
            "metrics": {"taskDuration": {"tolerance": 50, "guard": 100}},
        },
    },
}


@pytest.fixture
def rollout(firestore_server, sandbox):
    sandbox.kubectl("create", "namespace", "acme")
    tasks = itertools.repeat(b'{"text": "The usual terms."}')

    def headers(number):
        return {"Task-Id": f"contract-{number}"}

    with Traffic(sandbox.nats.url, "TASKS", "contracts", tasks, 20, headers, **CONSUMER) as traffic:
        yield Rollout(sandbox, traffic, "contracts", namespace="acme")
        sandbox.kubectl("delete", "aro", "--all", "-n", "acme", "--wait=false")


async def add_neighbour(jetstream):
    await jetstream.update_stream(name="TASKS", subjects=["tasks.contracts", "tasks.globex"])
    theirs = {"filter_subject": "tasks.globex", "deliver_subject": "push.globex.contracts"}
    await jetstream.add_consumer("TASKS", durable_name="globex", **CONSUMER | theirs)


async def publish_for_neighbour(jetstream):
    await jetstream.publish("tasks.globex", b"{}", headers={"Task-Id": "theirs"})


async def settings(jetstream):
    consumers = await jetstream.consumers_info("TASKS")
    return (await jetstream.stream_info("TASKS")).config, {c.name: c.config for c in consumers}


def test_bad_versions_are_stopped_and_a_good_one_promoted(rollout, firestore_server, tmp_path):
    example = NodeExample("queue-group-agent", tmp_path)
    database = firestore.Client("sandbox", AnonymousCredentials())
    places = {
        "NATS_URL": rollout.sandbox.nats.url,
        "FIRESTORE_EMULATOR_HOST": firestore_server.address,
        "GOOGLE_CLOUD_PROJECT": "sandbox",
    }

    def documents(collection):
        found = database.collection(f"organizations/acme/{collection}").stream(timeout=30)
        return {document.id: document.to_dict() for document in found}

    def try_out(attempt, **changes):
        rollout.spec["template"] = example.template(**places, **changes)
        rollout.apply()
        rollout.jetstream(publish_for_neighbour)
        return rollout.wait_for_end(attempt)

    def assert_every_task_is_done():
        def done():
            results = documents("results").values()
            return {result["contract"] for result in results if result["status"] == "approved"}

        rollout.traffic.stop()
        wait_for(lambda: done() == set(rollout.traffic.published), 60, "every task to be done")

    rollout.jetstream(add_neighbour)
    before = rollout.jetstream(settings)
    rollout.spec = example.spec() | {"template": example.template(**places)}
    first = rollout.start(**HURRY)

    bad = try_out(1, RISK_PATTERN="(")
    assert (bad.phase, bad.comparison.verdict.decision) == ("RolledBack", "Rollback")
    assert bad.comparison.verdict.new_failures > 5
    assert {result["track"] for result in documents("results").values()} == {"stable"}

    bad = try_out(2, REVIEWS_COLLECTION="organizations/acme")
    assert (bad.phase, bad.comparison.verdict.decision) == ("RolledBack", "Pass")
    assert (bad.analysis.method, bad.stable.revision) == ("Threshold", first.stable.revision)
    errors = next(check for check in bad.analysis.verdict.checks if check.metric == "errorRate")
    assert (errors.canary, errors.stable) == (1, 0)
    assert any("canary_reviews" in query for query in bad.analysis.queries)

    good = try_out(3, RISK_PATTERN="penalty|exclusive|perpetual")
    assert (good.history[0].result, good.history[0].unproven) == ("Promoted", False)
    assert (good.comparison.verdict.alignment, good.analysis.method) == (1, "Threshold")
    assert_every_task_is_done()
    assert {review["by"] for review in documents("reviews").values()} == {"stable", "canary"}
    assert "theirs" not in {result["contract"] for result in documents("shadow_results").values()}
    assert rollout.traffic.records == []

    assert rollout.request("diagnose", good.history[0]).accepted
    findings = {(f.check, f.state) for f in rollout.status().diagnosis.findings}
    assert findings >= {("consumer", "Passed"), ("binding", "Passed"), ("router", "Passed")}

    # With no task to ack, the plain Deployment has to be seen by its subscription alone.
    assert rollout.request("release", good.history[0]).accepted
    rollout.wait(lambda status: status.release.done)
    rollout.traffic.start()
    count = len(rollout.traffic.published)
    wait_for(lambda: len(rollout.traffic.published) > count + 5)
    assert_every_task_is_done()

    neighbour = rollout.jetstream(lambda jetstream: jetstream.consumer_info("TASKS", "globex"))
    assert (neighbour.num_pending, neighbour.delivered.consumer_seq) == (3, 0)
    assert rollout.jetstream(settings) == before
