"""Names and formats that outlive a release. A change here strands what is already stored."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from nats_rig import NAMES
from rollout_backends.names import ROUTER_INBOX, Names
from rollout_backends.results import Tally
from rollout_backends.routes import Route, parse_route
from rollout_router.tallying import Tallier
from shadow_rig import shadow_rig

ROUTE = {
    "format": 1,
    "stream": "TASKS",
    "consumer": "support",
    "maxBatch": 0,
    "maxExpiresSeconds": 0,
    "stablePods": 3,
    "patienceSeconds": 3600,
    "idHeader": "Task-Id",
    "idPointer": "/id",
    "stickyHeader": "Conversation-Id",
    "historyRate": 0.25,
    "canary": {
        "attempt": 2,
        "salt": "uid/2",
        "weight": 10,
        "pods": 1,
        "leaseSeconds": 30,
        "renewedAt": "2026-01-01T00:00:00Z",
    },
}


def test_names():
    assert NAMES.lanes_stream == "agentrollout_acme_support_lanes"
    assert NAMES.results_stream == "agentrollout_acme_support_results"
    assert NAMES.dead_stream == "agentrollout_acme_support_dead"
    assert NAMES.history_stream == "agentrollout_acme_support_history"
    assert NAMES.mirror_stream == "agentrollout_acme_support_mirror"
    assert NAMES.history_subject("a.b") == "agentrollout.acme.support.history.a.b"
    assert ROUTER_INBOX == "_INBOX.agentrollout_router"
    assert NAMES.lane_subject("canary", "a.b") == "agentrollout.acme.support.lane.canary.a.b"
    assert NAMES.dead_subject("a.b") == "agentrollout.acme.support.dead.a.b"
    assert NAMES.results_subject("stable", "r1") == "agentrollout.acme.support.results.stable.r1"
    assert NAMES.tally_subject == "agentrollout.acme.support.tally"
    assert NAMES.original_subject(NAMES.lane_subject("stable", "a.b")) == "a.b"
    assert Names.from_route_key("acme.support") == NAMES


@pytest.mark.parametrize("name", ["a_b", "a.b", "*", ">", "", "A", "a\n"])
def test_a_name_that_could_collide_or_match_others_is_refused(name):
    with pytest.raises(ValueError, match="DNS labels"):
        Names("acme", name)


async def test_a_route_is_a_json_value_in_an_ordinary_bucket(rig):
    route = Route.model_validate(ROUTE)
    await rig.routes.write(NAMES, route, 1)
    [stored] = await rig.messages("KV_agentrollout_routes")
    assert stored.subject == "$KV.agentrollout_routes.acme.support"
    assert json.loads(stored.data) == ROUTE | {"delivery": "Pull", "spareClients": 0}
    assert await rig.routes.read(NAMES) == route
    await rig.routes.delete(NAMES)
    assert await rig.routes.read(NAMES) is None


async def test_an_unreadable_route_counts_as_none_and_can_be_deleted(rig):
    await rig.routes.write(NAMES, Route.model_validate(ROUTE), 1)
    await rig.jetstream.request("$KV.agentrollout_routes.acme.support", b"garbage")
    assert await rig.routes.read(NAMES) is None
    # Routers go on serving the last route that they could read, until it is deleted.
    await rig.routes.delete(NAMES)
    assert [message.data for message in await rig.messages("KV_agentrollout_routes")] == [b""]


def test_a_route_from_a_newer_release_is_read_and_its_lease_ends():
    route = parse_route(json.dumps(ROUTE | {"added": True}).encode())
    renewed = datetime(2026, 1, 1, tzinfo=UTC)
    assert [route.weight_at(renewed + timedelta(seconds=age)) for age in (29, 30)] == [10, 0]


async def test_a_checkpoint_is_a_json_value_in_a_bucket_of_its_own(rig):
    async with shadow_rig(rig) as feed:
        await feed.collect()
    [stored] = await rig.messages("KV_agentrollout_checkpoints")
    assert stored.subject == "$KV.agentrollout_checkpoints.acme.support"
    value = json.loads(stored.data)
    assert " ".join(value) == (
        "format run settings wholeSince history mirror nextSequence replayed lastReplayed feeds "
        "tally irregularities tokens deliveries missed inOutage isFull"
    )
    assert (value["format"], value["settings"]) == (1, "89547a13b188e2c8")
    assert {feed: list(cursors) for feed, cursors in value["feeds"].items()} == {
        feed: ["low", "high"] for feed in ("production", "shadow", "control")
    }


async def test_tallies(rig):
    heard = await rig.client.subscribe(NAMES.tally_subject)
    tallier = Tallier(rig.client, NAMES)
    await tallier.flush(2)
    for to_canary, in_share in [(False, False), (False, True), (True, True)]:
        tallier.count(2, to_canary=to_canary, in_share=in_share)
    await tallier.flush(2)
    await tallier.announce_moves(["TASKS:7"])
    sent = [json.loads((await heard.next_msg(10)).data) for _ in range(3)]
    assert sent == [
        {"attempt": 2},
        {"attempt": 2, "stable": 2, "canary": 1, "withheld": 1},
        {"moved": ["TASKS:7"]},
    ]
    assert Tally.model_validate(sent[1]) == Tally(attempt=2, stable=2, canary=1, withheld=1)
