"""The fault proxy between nats-py and real servers."""

import asyncio
import contextlib
import json
import os

import nats
import nkeys
import pytest

from proxy_rig import running_proxy
from rollout_evals.chaos.proxy import nats_upstream
from rollout_evals.chaos.proxy.station import Station
from rollout_sandbox.certificates import Certificates
from rollout_sandbox.loopback import Port
from rollout_sandbox.nats_server import NatsServer
from waiting import eventually


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture
def keys(tmp_path, monkeypatch):
    keys = Certificates(tmp_path / "keys")
    keys.generate()
    monkeypatch.setenv("SSL_CERT_FILE", str(keys.authority))
    return keys


def with_tls(keys, more=""):
    files = f'cert_file: "{keys.server}", key_file: "{keys.server_key}"'
    return f'tls {{{files}, ca_file: "{keys.authority}", timeout: 30\n{more}}}'


def url_of(proxy):
    return f"nats://{proxy.host}:{proxy.ports['nats'][0]}"


@contextlib.asynccontextmanager
async def connected(url, **options):
    async def ignore(_):
        pass

    defaults = {"connect_timeout": 30, "reconnect_time_wait": 0.05, "error_cb": ignore}
    client = await nats.connect(url, **defaults | options)
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):
            await client.close()


async def echoed(client, data=b"hello", headers=None):
    inbox = await client.subscribe(client.new_inbox(), max_msgs=1)
    await client.publish(inbox.subject, data, headers=headers)
    return (await inbox.next_msg(30)).data


async def refuses(proxy, port):
    try:
        _, writer = await asyncio.open_connection(proxy.host, port)
    except ConnectionRefusedError:
        return True
    writer.close()
    return False


@pytest.mark.parametrize("headers", [None, {"Task-Id": "7"}])
async def test_payloads_pass_unchanged_even_if_they_look_like_the_protocol(server, headers):
    payloads = [b"", b'\r\nINFO {"connect_urls":["a:1"]}\r\nMSG a 1 9\r\n', os.urandom(1_000_000)]
    async with running_proxy(nats=server.url) as proxy:
        async with connected(url_of(proxy)) as client:
            assert [await echoed(client, data, headers) for data in payloads] == payloads
        await eventually(lambda: proxy.seen("Abandoned", service="nats", faulted=False))


async def test_each_lost_node_is_the_one_in_use_and_the_agent_finds_another(server):
    async with running_proxy(nats=server.url) as proxy, connected(url_of(proxy)) as client:
        for losses in (1, 2):
            lost = client.connected_url.port
            proxy.arm("NodeLoss")
            await eventually(lambda n=losses: client.stats["reconnects"] == n)
            assert await echoed(client) == b"hello"
            assert await refuses(proxy, lost)
            assert client.connected_url.port in set(proxy.ports["nats"]) - {lost}
            proxy.arm(None)
        told = [(each.what, each.faulted) for each in proxy.events if each.service]
        assert told == [("Began", False), ("Cut", True)] * 2 + [("Began", False)]


async def test_a_severed_agent_hands_nothing_back(server):
    async with running_proxy(nats=server.url) as proxy, connected(server.url) as watcher:
        heard = await watcher.subscribe("goodbye")
        async with connected(url_of(proxy)) as client:
            proxy.arm("Sever")
            await eventually(lambda: proxy.seen("Cut", faulted=True))
            proxy.arm(None)
            await client.publish("goodbye", b"agent")
            await eventually(lambda: not client.is_connected)
        assert [await refuses(proxy, port) for port in proxy.ports["nats"]] == [True] * 3
        await watcher.publish("goodbye", b"watcher")
        assert (await heard.next_msg(30)).data == b"watcher"


async def test_an_outage_is_told_apart_from_a_fault(tmp_path):
    with NatsServer(tmp_path, jetstream=False) as server:
        async with running_proxy(nats=server.url) as proxy, connected(url_of(proxy)):
            await asyncio.to_thread(server.stop)
            await eventually(lambda: proxy.seen("Failed", call=1, faulted=False))
            assert not proxy.seen("Cut")


async def test_a_node_that_joins_the_real_cluster_is_not_advertised(tmp_path):
    routes = Port(), Port()

    def node(number):
        config = f"""cluster {{name: real, listen: "{routes[number].address}"
            routes: ["nats://{routes[0].address}"]}}"""
        return NatsServer(tmp_path / str(number), config=config, jetstream=False)

    with node(0) as first:
        async with running_proxy(nats=first.url) as proxy:
            reader, writer = await asyncio.open_connection(proxy.host, proxy.ports["nats"][0])
            writer.write(b'CONNECT {"protocol":1,"verbose":false}\r\nPING\r\n')
            infos = [await reader.readline()]
            assert await reader.readline() == b"PONG\r\n"
            with node(1):
                while not (line := await reader.readline()).startswith(b"INFO"):
                    assert line
                infos.append(line)
            writer.close()
    for info in (json.loads(line.removeprefix(b"INFO")) for line in infos):
        assert info["connect_urls"] == [f"{proxy.host}:{port}" for port in proxy.ports["nats"]]
        assert info["port"] == proxy.ports["nats"][0]


SEED = nkeys.encode_seed(bytes(32), nkeys.PREFIX_BYTE_USER)
PUBLIC = nkeys.from_seed(bytearray(SEED)).public_key.decode()


@pytest.mark.parametrize(
    ("users", "in_url", "options"),
    [
        ('user: us, password: "hunter2 @/,ü"', "us:hunter2%20%40%2F%2C%C3%BC@", {}),
        ("token: hunter2", "hunter2@", {}),
        ("user: us, password: hunter2", "other:wrong@", {"user": "us", "password": "hunter2"}),
        (f"users: [{{nkey: {PUBLIC}}}]", "", {"nkeys_seed_str": SEED.decode()}),
    ],
    ids=["password", "token", "its own", "nkey"],
)
async def test_logins_on_the_second_server_of_a_list(tmp_path, users, in_url, options):
    down, config = Port(), f"authorization {{{users}, timeout: 30}}"
    with NatsServer(tmp_path, config=config, jetstream=False) as server:
        upstream = f"{down.address}, {server.url.replace('//', f'//{in_url}')},"
        async with running_proxy(nats=upstream) as proxy:
            async with connected(url_of(proxy), **options) as client:
                assert await echoed(client) == b"hello"
            assert not proxy.seen("Failed")
            assert "hunter2" not in str(proxy.events)


@pytest.mark.parametrize(
    ("scheme", "more"), [("nats", ""), ("tls", ""), ("tls", "handshake_first: true")]
)
async def test_tls_ends_at_the_proxy(tmp_path, keys, scheme, more, monkeypatch):
    server = NatsServer(tmp_path, config=with_tls(keys, more), jetstream=False)
    monkeypatch.setattr(nats_upstream, "SILENCE_SECONDS", 0.1 if more else 30)
    if more:  # It greets nobody.
        server._ready = lambda: "Server is ready" in (tmp_path / "nats-server.log").read_text()
    with server:
        upstream = server.url.replace("nats://", f"{scheme}://")
        async with running_proxy(nats=upstream) as proxy, connected(url_of(proxy)) as client:
            assert await echoed(client) == b"hello"


async def cause_of_failure(upstream, **options):
    async with running_proxy(nats=upstream) as proxy:
        client = nats.NATS()
        connecting = asyncio.create_task(
            client.connect(url_of(proxy), connect_timeout=30, allow_reconnect=False, **options)
        )
        await asyncio.wait([connecting])
        assert connecting.exception()
        await client.close()
        return (await eventually(lambda: proxy.seen("Failed", service="nats")))[0].cause


async def test_tls_that_cannot_end_at_the_proxy_is_named(tmp_path, keys, monkeypatch):
    with NatsServer(tmp_path / "a", config=with_tls(keys, "verify: true")) as server:
        assert "client certificate" in await cause_of_failure(server.url)
    with NatsServer(tmp_path / "b", config=with_tls(keys)) as server:
        assert "insist on TLS" in await cause_of_failure(server.url, tls=keys.client_context())
        monkeypatch.delenv("SSL_CERT_FILE")
        assert "does not trust" in await cause_of_failure(server.url)


async def test_a_login_for_tls_never_goes_out_in_plain_text(server, monkeypatch):
    monkeypatch.setattr(nats_upstream, "SILENCE_SECONDS", 30)
    assert "offers no TLS" in await cause_of_failure(
        server.url.replace("nats://", "tls://hunter2@")
    )


@pytest.mark.parametrize(
    ("upstream", "cause"),
    [
        ("nats://hunter2@{down}", "cannot reach NATS"),
        ("ws://hunter2@{down}", "nats:// or tls://"),
        ("nats://127.0.0.1:hunter2", "nats:// or tls://"),
        (" , ", "nats:// or tls://"),
    ],
)
async def test_a_bad_upstream_is_named_and_not_quoted(upstream, cause):
    down = Port()
    said = await cause_of_failure(upstream.format(down=down.address))
    assert cause in said
    assert "hunter2" not in said


async def test_a_peer_that_is_not_admitted_gets_no_greeting(server, monkeypatch):
    peers = []
    monkeypatch.setattr(Station, "admits", lambda _, peer: peers.append(peer))
    async with running_proxy(nats=server.url) as proxy:
        reader, writer = await asyncio.open_connection(proxy.host, proxy.ports["nats"][0])
        with contextlib.closing(writer):
            assert (await reader.read(), peers) == (b"", ["127.0.0.1"])
