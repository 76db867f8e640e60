"""The record of claims, on a bare NATS server."""

import asyncio
import contextlib
import dataclasses
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

import pytest

from nats_fixtures import on_every_release
from nats_rig import NAMES, PUSH, Rig
from rollout_api import keys
from rollout_api.spec import Tasks
from rollout_api.status import Stable, Status
from rollout_backends import claims, claims_bucket
from rollout_backends.claims import Claims, Source
from rollout_backends.errors import RefusedError, UnavailableError
from rollout_backends.names import Names
from rollout_operator.edge import claiming
from rollout_operator.edge.claiming import Claimant
from rollout_operator.edge.kube import KubeError

CONSUMER = Source.of(Tasks(jetstream={"stream": "TASKS", "consumer": "support"}))
RIVAL = Names("zenith", "sales")


def queue(subject, name="workers"):
    return Source.of(Tasks(core={"subject": subject, "queue": name}))


async def never(_):
    return False


class Unreadable:
    """An API server that gives this status for the holder's namespace."""

    def __init__(self, status=HTTPStatus.FORBIDDEN):
        self._status = status

    def in_namespace(self, _):
        return self

    async def get(self, *_):
        raise KubeError("GET", self._status, "no")


async def claim(rig, claimant, names, kube=None):
    route = await rig.routes.read(names)
    await claimant.claim(kube or Unreadable(), rig.jetstream, names, CONSUMER, rig.origin, route)


@on_every_release
async def test_of_many_that_race_on_their_own_connections_one_wins(rig):
    async def race(number):
        async with Rig(rig.url) as own:
            names = Names("acme", f"agent{number}")
            return (await Claims(own.jetstream, names, CONSUMER).take(1, never)).holder

    await rig.jetstream.ensure_bucket("agentrollout_claims", 1)
    assert len(set(await asyncio.gather(*map(race, range(8))))) == 1


@pytest.mark.parametrize(
    ("second", "is_free"),
    [
        (queue("tasks.*.new"), False),
        (queue("tasks.acme.new"), False),
        (queue("tasks.acme.>"), False),
        (queue("tasks.acme.old"), True),
        (queue("tasks.*.new", "auditors"), True),
        (CONSUMER, True),
    ],
)
async def test_a_queue_is_claimed_wherever_subjects_overlap(rig, second, is_free):
    first = Claims(rig.jetstream, NAMES, queue("tasks.*.new"))
    later = Claims(rig.jetstream, RIVAL, second)
    await first.take(1, never)
    await later.give_up()  # which is not its to give up
    assert (await later.take(1, never)).holder == (RIVAL if is_free else NAMES)
    await first.give_up()
    assert (await later.take(1, never)).holder == RIVAL


async def test_a_fleet_can_share_one_queues_name(rig):
    fleet = [Names(f"tenant{number}", "support") for number in range(50)]
    taken = await asyncio.gather(
        *(Claims(rig.jetstream, n, queue(f"tasks.{n.namespace}.>")).take(1, never) for n in fleet)
    )
    assert [claim.holder for claim in taken] == fleet


async def test_an_idle_pass_asks_nats_nothing_and_a_restart_writes_nothing(rig):
    await rig.set_up()
    await rig.route()
    holder, route = Claimant(), await rig.routes.read(NAMES)
    await claim(rig, holder, NAMES)
    sent = rig.client.stats["out_msgs"]
    await holder.claim(None, rig.jetstream, NAMES, CONSUMER, rig.origin, route)
    assert rig.client.stats["out_msgs"] == sent
    await Claimant().claim(None, rig.jetstream, NAMES, CONSUMER, rig.origin, route)
    assert rig.client.stats["out_msgs"] == sent + 1


async def test_the_first_keeps_it_when_nats_loses_the_record(rig):
    await rig.set_up()
    holder, second = Claimant(), Claimant()
    for _ in range(2):
        await claim(rig, holder, NAMES)
        with pytest.raises(RefusedError):
            await claim(rig, second, RIVAL)
        await rig.jetstream.call("STREAM.DELETE.KV_agentrollout_claims")
        with pytest.raises(RefusedError):
            await claim(rig, second, RIVAL)


class Holding:
    """An API server on which the holder names the rig's consumer."""

    def in_namespace(self, _):
        return self

    async def get(self, *_):
        return {
            "metadata": {"namespace": "acme", "finalizers": [keys.FINALIZER]},
            "spec": {"tasks": {"jetstream": {"stream": "TASKS", "consumer": "support"}}},
        }


@pytest.mark.parametrize("delivery", ["Push"])
@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("is_core", [False, True])
async def test_a_push_rollout_claims_its_deliver_group(rig, is_routed, is_core):
    await rig.set_up()
    holder, second = Claimant(), Claimant()
    await claim(rig, holder, NAMES)
    if is_routed:
        await rig.route()
    source = Source.of(Tasks(jetstream={"stream": "TASKS", "consumer": "copy"}))
    origin = dataclasses.replace(rig.origin, consumer="copy")
    if is_core:
        source = queue("push.*.support")
        origin = dataclasses.replace(origin, deliver_subject="", deliver_group="")
    asking = (Holding(), rig.jetstream, RIVAL, source, origin, None)
    with pytest.raises(RefusedError, match="spec.tasks" if is_core else "deliver_subject of its"):
        await second.claim(*asking)

    await rig.create_consumer(deliver_subject=PUSH["deliver_subject"] + ".own")
    await rig.adopt()
    await claim(rig, holder, NAMES)
    await rig.route()
    await second.claim(*asking)


@pytest.mark.parametrize(
    ("metadata", "status", "has_ended"),
    [
        ({}, {}, False),  # as after `kubectl replace`
        ({"deletionTimestamp": "now", "finalizers": [keys.FINALIZER]}, {}, False),
        ({"deletionTimestamp": "now"}, {}, True),
        ({}, {"release": {"done": True}}, True),
    ],
)
async def test_a_missing_finalizer_ends_only_a_leavers_claim(rig, metadata, status, has_ended):
    class Holder(Holding):
        async def get(self, *_):
            changes = {"metadata": {"namespace": "acme"} | metadata, "status": status}
            return await super().get() | changes

    await rig.set_up()
    await claim(rig, Claimant(), NAMES)
    await rig.route()
    with contextlib.nullcontext() if has_ended else pytest.raises(RefusedError):
        await claim(rig, Claimant(), RIVAL, Holder())
    assert (await rig.routes.read(NAMES) is None) == has_ended


@pytest.mark.parametrize("loss", ["DELETE", "PURGE"])
@pytest.mark.parametrize("besides", [None, "memory", "route"])
async def test_the_one_that_served_takes_a_lost_claim_back(rig, monkeypatch, loss, besides):
    monkeypatch.setattr(claims_bucket, "LOOK_EVERY_SECONDS", 0)
    await rig.set_up()
    await rig.route()
    holder, route = Claimant(), await rig.routes.read(NAMES)
    bound = Status(stable=Stable(revision="v1", bound=True))
    for _ in range(2):
        await claim(rig, holder, NAMES)
    assert not await holder.may_be_lost(rig.jetstream)

    await rig.jetstream.call(f"STREAM.{loss}.KV_agentrollout_claims")
    second = Claimant()
    await claim(rig, second, RIVAL)
    await rig.routes.write(RIVAL, route, 1)
    assert await holder.may_be_lost(rig.jetstream)
    holder, route = Claimant() if besides else holder, None if besides == "route" else route
    await holder.claim(Holding(), rig.jetstream, NAMES, CONSUMER, rig.origin, route, bound)
    assert await rig.routes.read(RIVAL) is None
    with pytest.raises(RefusedError):
        await second.claim(Holding(), rig.jetstream, RIVAL, CONSUMER, rig.origin, None, bound)


async def test_a_newcomer_that_is_outranked_before_its_route_is_written_yields(rig):
    await rig.set_up()
    await rig.route()
    second = Claimant()
    await claim(rig, second, RIVAL)
    await claim(rig, Claimant(), NAMES)
    await rig.routes.write(RIVAL, await rig.routes.read(NAMES), 1)
    with pytest.raises(RefusedError):
        await claim(rig, second, RIVAL)


async def test_a_route_will_do_while_the_claims_cannot_be_reached(rig, monkeypatch):
    await rig.set_up()
    await rig.route()
    request, timeouts = rig.jetstream.request, []

    async def deny_claims(subject, *args):
        if "agentrollout_claims" in subject:
            timeouts.append(subject)
            raise UnavailableError("NatsUnreachable", "No answer.")
        return await request(subject, *args)

    monkeypatch.setattr(rig.jetstream, "request", deny_claims)
    monkeypatch.setattr(claims_bucket, "PAUSE_FACTOR", 1e12)  # This timeout takes no time.
    holder = Claimant()
    for _ in range(3):
        await claim(rig, holder, NAMES)
        await holder.replicate(rig.jetstream, dataclasses.replace(rig.origin, replicas=3))
    await holder.give_up(rig.jetstream, NAMES, CONSUMER)
    assert len(timeouts) == 1
    with pytest.raises(UnavailableError):
        await claim(rig, Claimant(), RIVAL)


async def test_a_claim_is_renewed(rig, monkeypatch):
    own = Claims(rig.jetstream, NAMES, CONSUMER)
    first = await own.take(1, never)
    assert await own.take(1, never) == first
    monkeypatch.setattr(claims, "RENEW_EVERY", timedelta(0))
    assert first.renewed_at < (await own.take(1, never)).renewed_at <= datetime.now(UTC)


async def test_a_claim_that_cannot_be_checked_lapses_once_nobody_serves_it(rig, monkeypatch):
    await rig.set_up()
    await rig.route()
    holder, second = Claimant(), Claimant()
    await claim(rig, holder, NAMES)
    with pytest.raises(RefusedError):
        await claim(rig, second, RIVAL)

    monkeypatch.setattr(claiming, "LAPSES_AFTER", timedelta(0))
    with pytest.raises(RefusedError):
        await claim(rig, second, RIVAL, Unreadable(HTTPStatus.SERVICE_UNAVAILABLE))
    agent = rig.start_agent("stable")
    await rig.lane_shows("stable", waiting_pulls=1)
    with pytest.raises(RefusedError):
        await claim(rig, second, RIVAL)

    await agent.stop()
    await rig.lane_shows("stable", waiting_pulls=0)
    await claim(rig, second, RIVAL)
    assert await rig.routes.read(NAMES) is None
    monkeypatch.undo()
    with pytest.raises(RefusedError):
        await claim(rig, holder, NAMES)
