"""Every part works as its own NATS user, with the permissions that docs/nats.md lists."""

import re
from pathlib import Path

import nats
import pytest

from agentrollout import Result
from nats_fixtures import on_both_deliveries, on_every_release
from nats_rig import NAMES, PUSH, SUBJECT, Rig
from rollout_backends.binding import PullListener
from rollout_backends.consumer_readers import router_pulls
from rollout_backends.names import ROUTER_INBOX, Names
from rollout_backends.routes import Routes
from rollout_backends.shadow.trespass import TrespassWatch
from rollout_sandbox.nats_server import NatsServer
from shadow_rig import shadow_rig
from waiting import eventually

MANUAL = Path(__file__).parents[2] / "docs" / "nats.md"


@pytest.fixture
def server(tmp_path, release):
    [listed] = re.findall(r"```\n(OPERATOR_USER.*?)```", MANUAL.read_text(encoding="utf-8"), re.S)
    listed = re.sub("# With a push consumer.*", f'"{PUSH["deliver_subject"]}"', listed)
    stable = listed[listed.index("STABLE_USER") : listed.index("SHADOW_USER")]
    canary = stable.replace("STABLE", "CANARY").replace("stable", "canary")
    users = "".join(
        f"{{user: {user}, password: secret, permissions: ${user.upper()}_USER}}\n"
        for user in ("operator", "router", "stable", "canary", "shadow", "drills")
    )
    authorization = f"authorization {{ users: [{users} {{user: admin, password: secret}}] }}"
    with NatsServer(tmp_path, release, listed + canary + authorization) as server:
        yield server


def url_of(server, user):
    return server.url.replace("//", f"//{user}:secret@")


@on_every_release
@on_both_deliveries
async def test_the_listed_permissions_are_enough_for_a_whole_rollout(server, delivery):
    async def fail_on_poison(task):
        return Result(outcome="errored" if task.data == b"poison" else "completed")

    async with (
        Rig(url_of(server, "admin"), delivery) as admin,
        Rig(url_of(server, "operator")) as operator,
    ):
        await admin.create_stream(subjects=["tasks.>"])
        await admin.create_consumer(max_deliver=2)
        await operator.adopt()
        listener = PullListener(operator.client)
        await listener.heard(NAMES, "canary", "new")
        await operator.route(100)
        stable, canary = (
            admin.start_agent(track, fail_on_poison, url=url_of(server, track))
            for track in ("stable", "canary")
        )
        stop_router = admin.start_router(url_of(server, "router"))
        await admin.produce(1)
        await admin.produce(1, b"poison")
        await admin.drained()
        assert await listener.heard(NAMES, "canary", "new") == (delivery == "Pull")
        assert await operator.lanes.dead_letters() == 1
        # What `doctor` does.
        route = await Routes(operator.jetstream).read(NAMES)
        assert await router_pulls(operator.jetstream, NAMES, route)
        assert await operator.jetstream.find(f"STREAM.MSG.GET.{NAMES.results_stream}", {"seq": 1})

        await canary.stop()
        [queued] = await admin.produce(1)
        await operator.lane_shows("canary", queued=1)
        await operator.route(0)
        await admin.drained()
        assert stable.ids[-1] == queued
        assert (await operator.read_results()).reported.canary.tasks == 2

        await operator.lanes.forget_deliveries("canary")
        await operator.lanes.ensure(operator.origin, draining_canary=True)
        await operator.routes.delete(NAMES)
        await stable.stop()
        await stop_router()
        assert await operator.lanes.delete_if_empty()
    assert "Violation" not in server.process.log_path.read_text(encoding="utf-8")


@on_every_release
@on_both_deliveries
async def test_the_listed_permissions_are_enough_for_a_shadow(server, delivery):
    async with (
        Rig(url_of(server, "admin"), delivery) as admin,
        shadow_rig(admin, url=url_of(server, "operator"), replay=5) as feed,
    ):
        client = feed.jetstream.client
        watch, listener = TrespassWatch(client), PullListener(client)
        await watch.watch(NAMES, admin.origin, lambda: None)
        await listener.heard(NAMES, "shadow", "new")
        await admin.route(history_rate=1)
        stable = admin.start_agent("stable", url=url_of(server, "stable"))
        stop_router = admin.start_router(url_of(server, "router"))
        await feed.produce(2)
        await feed.collect()
        agents = feed.start_agents(url=url_of(server, "shadow"))
        await feed.produce(1)
        assert (await feed.judged(3)).tally.alignment.both == 3
        assert await listener.heard(NAMES, "shadow", "new") == (delivery == "Pull")
        assert not await watch.watch(NAMES, admin.origin, lambda: None)

        await admin.drained()
        for agent in (stable, *agents):
            await agent.stop()
        await stop_router()
        assert await feed.lanes.delete_if_empty()
    assert "Violation" not in server.process.log_path.read_text(encoding="utf-8")


async def test_a_shadows_user_reaches_nothing_of_production(server):
    publishes = [
        "$JS.API.CONSUMER.MSG.NEXT.TASKS.support",
        "$JS.ACK.TASKS.support.1.1.1.1.0",
        SUBJECT,
        NAMES.history_subject(SUBJECT),
        f"$JS.API.CONSUMER.MSG.NEXT.{Names('other', 'support').mirror_stream}.shadow",
        "$KV.agentrollout_checkpoints.acme.support",
        "_INBOX.producer.reply",
    ]
    subscriptions = ["_INBOX.>", f"{ROUTER_INBOX}.>", "tasks.>", "agentrollout.>"]
    for track in ("stable", "canary"):
        publishes += [
            f"$JS.API.CONSUMER.MSG.NEXT.{NAMES.lanes_stream}.{track}",
            f"$JS.ACK.{NAMES.lanes_stream}.{track}.1.1.1.1.0",
            NAMES.results_subject(track, "old"),
            NAMES.lane_subject(track, SUBJECT),
        ]
        subscriptions += [f"_INBOX.{NAMES.lanes_stream}.{track}.>", NAMES.deliver_subject(track)]
    await assert_denied(url_of(server, "shadow"), publishes, subscriptions)


async def test_a_canarys_user_is_fenced_from_stable_and_from_other_namespaces(server):
    neighbour = Names("other", "support")
    publishes = [
        f"$JS.API.CONSUMER.MSG.NEXT.{NAMES.lanes_stream}.stable",
        f"$JS.API.CONSUMER.MSG.NEXT.{neighbour.lanes_stream}.canary",
        "$JS.API.CONSUMER.MSG.NEXT.TASKS.support",
        f"$JS.ACK.{NAMES.lanes_stream}.stable.1.1.1.1.0",
        NAMES.results_subject("stable", "old"),
        neighbour.results_subject("canary", "new"),
        NAMES.lane_subject("stable", SUBJECT),
        NAMES.tally_subject,
        "$KV.agentrollout_routes.acme.support",
    ]
    subscriptions = ["_INBOX.>", f"_INBOX.{NAMES.lanes_stream}.stable.>", "agentrollout.>"]
    await assert_denied(url_of(server, "canary"), publishes, subscriptions)


async def assert_denied(url, publishes, subscriptions):
    denials = []

    async def note(error):
        denials.append(str(error))

    async with await nats.connect(url, error_cb=note) as client:
        for subject in publishes:
            await client.publish(subject)
        for subject in subscriptions:
            await client.subscribe(subject)
        await eventually(lambda: len(denials) == len(publishes + subscriptions))
    for subject, denial in zip(publishes + subscriptions, denials, strict=True):
        assert "permissions violation" in denial
        assert subject.lower() in denial
