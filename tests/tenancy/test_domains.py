"""Everything runs on a leaf node, and JetStream is only on the other side of its link."""

import re
from pathlib import Path

import pytest

import nats_rig
import shadow_rig
from agentrollout import contract
from nats_fixtures import on_every_release
from nats_rig import NAMES, Rig
from rollout_api.configuration import load_connections
from rollout_api.connections import ConfigurationError
from rollout_backends.binding import PullListener
from rollout_backends.claims import Source
from rollout_backends.consumer_readers import router_pulls
from rollout_backends.errors import BackendError
from rollout_backends.shadow.trespass import TrespassWatch
from rollout_operator.edge.claiming import Claimant
from rollout_sandbox.loopback import Port
from rollout_sandbox.nats_server import NatsServer
from waiting import eventually, wait_for


@pytest.fixture
def users():
    return ""


@pytest.fixture
def servers(tmp_path, release, users):
    link = Port()
    hub_config = f'jetstream {{domain: hub}}\nleafnodes {{listen: "{link.address}"}}'
    leaf_config = f'leafnodes {{remotes: [{{url: "nats://{link.address}"}}]}}'
    with (
        NatsServer(tmp_path / "hub", release, hub_config) as hub,
        NatsServer(tmp_path / "leaf", release, f"{leaf_config}\n{users}", jetstream=False) as leaf,
    ):
        wait_for(lambda: "Leafnode connection created" in hub.process.log_path.read_text())
        yield {"hub": hub, "leaf": leaf}


@pytest.fixture
def side():
    return "leaf"


@pytest.fixture
async def rig(servers, side, monkeypatch):
    plain = nats_rig.connection_to
    for module in (nats_rig, shadow_rig):
        monkeypatch.setattr(
            module, "connection_to", lambda url: plain(url).model_copy(update={"domain": "hub"})
        )
    monkeypatch.setenv(contract.ENV_DOMAIN, "hub")

    async with Rig(servers[side].url) as rig:

        async def is_linked():
            try:
                return await rig.jetstream.call("INFO")
            except BackendError:
                return False

        await eventually(is_linked)
        yield rig


@on_every_release
@pytest.mark.parametrize("delivery", [{}, nats_rig.PUSH], ids=["pull", "push"])
async def test_a_canary_is_served_and_its_failures_move(rig, delivery):
    async def fail(task):
        return contract.Result(outcome="errored")

    await rig.set_up(max_deliver=2, **delivery)
    await rig.route(50)
    stable, canary = rig.start_agent("stable"), rig.start_agent("canary", fail)
    await rig.lane_shows("canary", waiting_pulls=1)
    rig.start_router()
    ids = await rig.produce(20)
    await rig.drained()
    assert sorted(stable.ids) == sorted(ids)
    assert set() < set(canary.ids) < set(ids)
    assert {task.subject for task in stable.tasks} == {nats_rig.SUBJECT}
    assert (await rig.read_results()).sequence >= len(ids)


@on_every_release
async def test_a_shadow_is_fed_and_judged(rig):
    async with shadow_rig.shadow_rig(rig) as feed:
        await rig.route(history_rate=1)
        await feed.collect()
        rig.start_agent("stable")
        feed.start_agents()
        rig.start_router()
        await feed.produce(5)
        assert (await feed.judged(5)).tally.pairs == 5


@pytest.mark.parametrize(
    ("side", "release"), [("leaf", "oldest"), ("leaf", "newest"), ("hub", "default")]
)
async def test_the_operator_hears_pulls_on_its_own_side(rig, servers):
    await rig.set_up()
    await rig.route()
    listener, watch = PullListener(rig.client), TrespassWatch(rig.client)
    assert not await listener.heard(NAMES, "stable", "old")
    assert not await watch.watch(NAMES, rig.origin, lambda: None)
    rig.start_agent("stable")
    rig.start_router()
    await eventually(lambda: listener.heard(NAMES, "stable", "old"))
    route = await rig.routes.read(NAMES)
    await eventually(lambda: router_pulls(rig.jetstream, NAMES, route))
    assert not await watch.watch(NAMES, rig.origin, lambda: None)

    rig.start_agent(None, stream="TASKS", consumer="support")
    await eventually(lambda: watch.watch(NAMES, rig.origin, lambda: None))
    assert "Leafnode connection closed" not in servers["hub"].process.log_path.read_text()


def users_on_a_leaf():
    """The manual's permissions, changed as it says for a domain."""
    manual = (Path(__file__).parents[2] / "docs" / "nats.md").read_text(encoding="utf-8")
    [listed] = re.findall(r"```\n(OPERATOR_USER.*?)```", manual, re.S)
    listed = re.sub(
        r"subscribe: \[.*?]", lambda m: m[0].replace("$JS.API.", "*.hub.API."), listed, flags=re.S
    )
    listed = listed.replace("$JS.API.", "$JS.hub.API.").replace('"$KV.', '"$JS.hub.API.$KV.')
    users = "".join(
        f"{{user: {user}, password: secret, permissions: ${user.upper()}_USER}}\n"
        for user in ("operator", "router", "stable", "shadow", "drills")
    )
    users += "{user: admin, password: secret}"
    return f"{listed}no_auth_user: admin\nauthorization {{users: [{users}]}}"


@pytest.mark.parametrize("users", [users_on_a_leaf()], ids=["listed"])
async def test_the_listed_permissions_are_enough_on_a_leaf_node(rig, servers):
    def url_of(user):
        return rig.url.replace("//", f"//{user}:secret@")

    await rig.create_stream(subjects=["tasks.>"])
    await rig.create_consumer()
    async with Rig(url_of("operator")) as operator:
        await operator.adopt()
        await operator.route()
        route = await operator.routes.read(NAMES)
        await Claimant().claim(
            None, operator.jetstream, NAMES, Source.of_route(route), operator.origin, route
        )
        listener = PullListener(operator.client)
        await listener.heard(NAMES, "stable", "old")
        agent = rig.start_agent("stable", url=url_of("stable"))
        rig.start_router(url_of("router"))
        ids = await rig.produce(3)
        await rig.drained()
        await eventually(lambda: listener.heard(NAMES, "stable", "old"))
    assert agent.ids == ids
    assert "Violation" not in servers["leaf"].process.log_path.read_text()


async def test_without_the_domain_the_error_asks_for_it(servers):
    async with Rig(servers["leaf"].url) as rig:
        with pytest.raises(BackendError, match="the connection's domain"):
            await rig.adopt()


@pytest.mark.parametrize("domain", ["''", "a.b", "'*'", "a b"])
def test_a_domain_is_one_token(tmp_path, domain):
    path = tmp_path / "connections.yaml"
    rest = "url: 'nats://nats', namespaces: [acme], subjects: [tasks]"
    path.write_text(f"nats: {{default: {{{rest}, domain: {domain}}}}}")
    with pytest.raises(ConfigurationError, match=r"nats\.default\.domain: .* domain's name"):
        load_connections(path)
