"""The requests about a whole rollout, given as a user without the plugin would."""

from rollout_api.keys import ANNOTATION_REQUEST
from rollout_api.spec import Tasks
from rollout_backends.claims import Source
from rollout_backends.names import CLAIMS_BUCKET
from waiting import wait_for


def ask(rollout, verb, revision=None, word="1"):
    status = rollout.status()
    value = f"{verb}/{revision or status.stable.revision}/{status.attempts}/{word}"
    rollout.kubectl("annotate", "--overwrite", "aro", rollout.name, f"{ANNOTATION_REQUEST}={value}")
    answered = rollout.wait(lambda s: s.request and s.request.request == value)
    assert answered.request.accepted, answered.request.message
    return answered


def findings(rollout, word):
    return {(f.check, f.state) for f in ask(rollout, "diagnose", word=word).diagnosis.findings}


def _as_old_pod(rollout):
    stream, consumer = rollout.name.upper(), rollout.name
    return (
        f"AGENTROLLOUT_STREAM={stream}",
        f"AGENTROLLOUT_CONSUMER={consumer}",
        "AGENTROLLOUT_TRACK=stable",
    )


def latest_outputs(rollout):
    return {record.output for _, record in rollout.traffic.records[-100:]}


def claims_on(jetstream, name):
    source = Source.of(Tasks(jetstream={"stream": name.upper(), "consumer": name}))
    return jetstream.get_last_msg(f"KV_{CLAIMS_BUCKET}", f"$KV.{CLAIMS_BUCKET}.{source.key}")


def test_undo_and_release_keep_the_old_prompt_and_need_no_router(new_rollout, sandbox):
    rollout = new_rollout(per_second=40)
    rollout.write_prompt("old")
    first = rollout.use_prompted_agent().start()
    rollout.write_prompt("new")
    rollout.request("promote", rollout.wait(lambda s: s.weight).candidate)
    assert rollout.wait_for_end(1).former_stable == (first.stable.revision,)

    ask(rollout, "undo", first.stable.revision)
    undone = rollout.wait(lambda s: s.phase == "RolledBack")
    assert undone.stable.revision == first.stable.revision
    assert undone.history[1].changes == ("ConfigMap prompt",)
    assert undone.history[0].request.startswith("undo/")
    assert rollout.get("aro", rollout.name)["metadata"]["generation"] == 1
    wait_for(lambda: latest_outputs(rollout) == {"old"})

    # A canary so slow that its lane holds tasks when the router goes.
    rollout.use_prompted_agent(SECONDS=2, CONCURRENCY=1).apply(
        canary={"minDuration": "1h", "analysis": {"method": "Threshold"}}
    )
    rollout.wait(lambda s: s.weight)
    lanes = f"agentrollout_{rollout.name}_{rollout.name}_lanes"
    wait_for(
        lambda: rollout.jetstream(lambda js: js.consumer_info(lanes, "canary")).num_pending > 5
    )
    sandbox.router.stop()
    ask(rollout, "release")
    rollout.wait(lambda s: s.release.done)
    wait_for(lambda: not rollout.get("aro", rollout.name)["metadata"].get("finalizers"))
    claims = rollout.jetstream(lambda js: claims_on(js, rollout.name))
    assert claims.data == b"[]"

    rollout.kubectl("delete", "aro", rollout.name)
    deployments = rollout.get("deployments")["items"]
    assert [d["metadata"]["name"] for d in deployments] == [f"{rollout.name}-released"]
    assert "ownerReferences" not in deployments[0]["metadata"]
    rollout.kubectl("delete", "pods", "--all")  # It starts afresh with nothing of the rollout's.
    since = len(rollout.traffic.records)
    wait_for(lambda: len(rollout.traffic.records) > since + 100, 60)
    assert latest_outputs(rollout) == {"old"}
    rollout.assert_no_task_is_lost()
    assert set(rollout.streams()) == {"results"}


def test_a_release_that_cannot_work_takes_nothing_away(rollout):
    rollout.start()
    rollout.kubectl(
        "create", "deployment", f"{rollout.name}-released", "--image=theirs", "--replicas=0"
    )
    ask(rollout, "release")
    assert "exists" in rollout.wait_for_condition("Held", "ReleaseFailed").message
    rollout.assert_no_task_is_lost()
    rollout.kubectl("annotate", "aro", rollout.name, f"{ANNOTATION_REQUEST}-")
    rollout.wait(lambda s: s.phase == "Healthy" and not s.release)


def test_restart_replaces_the_pods_and_starts_no_rollout(rollout):
    rollout.start()
    before = rollout.pods("stable")
    ask(rollout, "restart")
    wait_for(lambda: rollout.pods("stable") and not rollout.pods("stable") & before, 60)
    assert rollout.status().attempts == 0
    rollout.assert_no_task_is_lost()


def test_a_diagnosis_finds_what_is_wrong(rollout, sandbox):
    rollout.start(isolation={}, shadow={})
    wait_for(lambda: rollout.traffic.records)
    checks = ("nats", "consumer", "binding", "router", "results", "store")
    assert findings(rollout, "a") == {(check, "Passed") for check in checks}

    misspelt = {"series": {"tasks": {"counter": "job_total"}}}
    rollout.apply(canary={"analysis": {"prometheus": misspelt}})
    sandbox.router.stop()
    # Another puller, such as the Deployment that the rollout replaces, is no router.
    command = rollout.spec["template"]["spec"]["containers"][0]["command"]
    rollout.kubectl(
        "run",
        "old",
        "--image=old",
        *(f"--env={e}" for e in _as_old_pod(rollout)),
        "--command",
        "--",
        *command,
    )
    wait_for(
        lambda: (
            rollout.jetstream(
                lambda js: js.consumer_info(rollout.name.upper(), rollout.name)
            ).num_waiting
        ),
        60,
    )
    found = findings(rollout, "b")
    assert {check for check, state in found if state == "Failed"} == {"router", "query"}

    rollout.kubectl("delete", "pod", "old", "--wait=false")
    rollout.apply(tasks={"jetstream": {"consumer": "misspelt"}})
    assert findings(rollout, "c") == {("nats", "Passed"), ("consumer", "Failed")}
