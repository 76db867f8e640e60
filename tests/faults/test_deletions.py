"""Something is deleted in mid-canary."""

from functools import partial

from audited_rollout import PATIENCE
from fault_trial import IS_SOAK, frozen
from rollout_api import keys
from rollout_backends.routes import ROUTES_STREAM
from waiting import wait_for


def delete_lane_consumer(rollout, track):
    rollout.call(f"CONSUMER.DELETE.{rollout.names.lanes_stream}.{track}")


def delete_deployment(rollout, track):
    rollout.kubectl("delete", "deployment", f"{rollout.name}-{track}", "--cascade=foreground")


def delete_stable(rollout):
    delete_lane_consumer(rollout, "stable")
    delete_deployment(rollout, "stable")


def delete_lanes(rollout):
    lanes = rollout.names.lanes_stream
    with frozen(rollout.sandbox.router):  # so that what is in the stream is known
        rollout.destroyed = rollout.stored(lanes)
        rollout.call(f"STREAM.DELETE.{lanes}")
    assert lanes in rollout.wait_for_condition("LanesLost", "MadeAgain").message


def delete_users_consumer(rollout):
    first = rollout.origin()["ack_floor"]["stream_seq"] + 1
    rollout.call(f"CONSUMER.DELETE.{rollout.name.upper()}.{rollout.name}")
    rollout.wait_for_condition("Held", "SourceNotFound")
    rollout.traffic.create_source(deliver_policy="by_start_sequence", opt_start_seq=first)


def delete_snapshots(rollout):
    def snapshots():
        return {item["metadata"]["name"] for item in rollout.get("configmaps", ours)["items"]}

    ours = f"--selector={keys.LABEL_REVISION}"
    before = snapshots()
    assert len(before) >= 2
    rollout.kubectl("delete", "configmaps,pods", ours)
    wait_for(lambda: snapshots() == before, PATIENCE)


def delete_routes_and_records(rollout):
    for stream in (ROUTES_STREAM, rollout.names.results_stream):
        rollout.call(f"STREAM.DELETE.{stream}")


DELETIONS = {
    "stable's lane consumer and Deployment": delete_stable,
    "the lanes' stream": delete_lanes,
}
if IS_SOAK:
    DELETIONS |= {
        "the canary's lane consumer": partial(delete_lane_consumer, track="canary"),
        "the canary's Deployment": partial(delete_deployment, track="canary"),
        "your consumer, which you make again": delete_users_consumer,
        "every snapshot and pod": delete_snapshots,
        "the routes and the result records": delete_routes_and_records,
    }


def test_what_is_deleted_is_made_again(trial):
    rollouts = trial.in_mid_canary(["Pull"] * len(DELETIONS), per_second=15)
    for rollout, (what, delete) in zip(rollouts, DELETIONS.items(), strict=True):
        rollout.fault = f"Deleted: {what}"
        delete(rollout)
    trial.conclude()
    told = [rollout.events().count("LanesLost") for rollout in rollouts]
    assert told == [delete is delete_lanes for delete in DELETIONS.values()]


def test_a_deleted_rollout_or_namespace_loses_nothing_and_is_never_promoted(trial):
    alone, with_namespace = rollouts = trial.in_mid_canary(["Pull", "Pull"])
    for rollout, kind in ((alone, "agentrollout"), (with_namespace, "namespace")):
        rollout.fault = f"Deleted: the {kind.removeprefix('agent')}"
        for number in range(6):  # so that the lanes hold tasks
            rollout.publish(f"slow-{number}", seconds=4)
        rollout.kubectl("delete", kind, rollout.name, "--wait=false")
    for rollout in rollouts:
        wait_for(lambda gone=rollout: not gone.get("aro,pods")["items"], PATIENCE)

    accounts = trial.settle(is_deleted=True)
    for rollout, account in zip(rollouts, accounts, strict=True):
        assert ("stable", "2") not in {tuple(by) for _, *by in rollout.completions()}
        assert account.counts()["Twice"] == 0
    # With a namespace go the pods that would drain the lanes, so those may be kept.
    assert alone.streams() == {}
    alone.sandbox.kubectl(
        "wait", "--for=delete", f"namespace/{with_namespace.name}", "--timeout=90s"
    )
