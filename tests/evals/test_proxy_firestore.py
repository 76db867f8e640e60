"""The fault proxy between Google's client and its emulator."""

import asyncio
import contextlib
import uuid

import pytest
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import firestore

from proxy_rig import running_proxy
from rollout_evals.chaos.proxy.firestore_upstream import passed_on
from rollout_evals.chaos.proxy.firestore_wire import GARBAGE
from rollout_evals.chaos.proxy.station import SetupError, Station
from rollout_sandbox.loopback import Port
from waiting import eventually

ONCE = {"retry": None, "timeout": 60}
COLLECTIONS = {"state_collection": "state", "checkpoint_collection": "checkpoints"}
STATE, CHECKPOINT = "tenants/acme/state/7", "checkpoints/7"
SOUND, SPOILED = {"step": 1}, {"step": GARBAGE}


@contextlib.asynccontextmanager
async def proxied(upstream, monkeypatch):
    """The proxy, with an agent's client as `database`."""
    async with running_proxy(firestore=upstream) as proxy:
        address = f"{proxy.host}:{proxy.ports['firestore'][0]}"
        monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", address)
        proxy.database = firestore.AsyncClient(f"test-{uuid.uuid4().hex}", AnonymousCredentials())
        try:
            yield proxy
        finally:
            await proxy.database._firestore_api.transport.close()


@pytest.fixture
async def proxy(firestore_server, monkeypatch):
    async with proxied(firestore_server.address, monkeypatch) as proxy:
        for path in (STATE, CHECKPOINT):
            await proxy.database.document(path).set(SOUND, **ONCE)
        proxy.events.clear()
        yield proxy


async def read(proxy, path=STATE):
    return (await proxy.database.document(path).get(**ONCE)).to_dict()


async def test_transactions_queries_large_documents_and_errors_pass(proxy):
    database = proxy.database

    @firestore.async_transactional
    async def advance(transaction):
        state = await database.document(STATE).get(transaction=transaction)
        transaction.update(state.reference, {"step": state.get("step") + 1})

    await advance(database.transaction())
    assert await read(proxy) == {"step": 2}
    batch, large = database.batch(), {"text": "x" * 900_000}
    for number in range(3):
        batch.set(database.document(f"large/{number}"), large)
    await batch.commit(**ONCE)
    assert [each.to_dict() async for each in database.collection("large").stream()] == [large] * 3
    with pytest.raises(exceptions.AlreadyExists, match="already exists"):
        await database.document(STATE).create(SOUND, **ONCE)
    assert proxy.seen("Answered", operation="Write", status=6, faulted=False)


async def test_nine_reads_in_ten_are_refused_and_no_write(proxy):
    async def is_refused():
        try:
            return await read(proxy) != SOUND
        except exceptions.ResourceExhausted:
            return True

    proxy.arm("Throttle", seconds=3600)
    await proxy.database.document(STATE).set(SOUND, **ONCE)
    assert [await is_refused() for _ in range(21)] == ([True] * 9 + [False]) * 2 + [True]
    assert len(proxy.seen("Answered", faulted=True, operation="Read", status=8)) == 19
    proxy.arm("Throttle", seconds=0.05)
    assert await is_refused()
    await eventually(lambda: proxy.fault.seconds_left() == 0)
    assert not await is_refused()


async def test_state_is_corrupted_in_flight_until_it_is_written(proxy):
    proxy.arm("Corrupt", **COLLECTIONS)
    assert await read(proxy) == SPOILED
    assert await read(proxy, CHECKPOINT) == SOUND
    await proxy.database.document(STATE).set({"step": 2}, **ONCE)
    assert await read(proxy) == {"step": 2}
    await eventually(lambda: len(proxy.seen("Answered")) == 4)
    ends = sorted(proxy.seen("Answered"), key=lambda event: event.call)
    assert [(each.operation, each.subject, each.faulted, each.status) for each in ends] == [
        ("Read", "State", True, 0),
        ("Read", "Checkpoint", False, 0),
        ("Write", "State", False, 0),
        ("Read", "State", False, 0),
    ]
    assert "acme" not in str(proxy.events)


async def test_only_a_sound_write_of_that_document_mends_it(proxy):
    state = proxy.database.document(STATE)
    proxy.arm("Corrupt", **COLLECTIONS)
    await proxy.database.document("state/other").set({"name": STATE}, **ONCE)
    with pytest.raises(exceptions.AlreadyExists):
        await state.create(SOUND, **ONCE)
    with pytest.raises(exceptions.InvalidArgument, match="corrupted"):
        await state.set(await read(proxy), **ONCE)
    assert await read(proxy) == SPOILED
    proxy.arm(None)
    with pytest.raises(exceptions.InvalidArgument, match="corrupted"):
        await state.set(SPOILED, **ONCE)
    assert await read(proxy) == SOUND


async def test_a_read_tells_which_request_it_repeats_and_whether_it_found_a_checkpoint(proxy):
    proxy.arm("Corrupt", **COLLECTIONS)
    for path in (CHECKPOINT, "checkpoints/absent", CHECKPOINT):
        await read(proxy, path)
    await eventually(lambda: len(proxy.seen("Answered", operation="Read")) == 3)
    ends = sorted(proxy.seen("Answered", operation="Read"), key=lambda event: event.call)
    assert [(each.request, each.found) for each in ends] == [(1, True), (2, False), (1, True)]


async def test_each_write_of_a_batch_mends_or_fails_alone(proxy):
    database, other = proxy.database, "state/other"
    await database.document(other).set(SOUND, **ONCE)
    proxy.arm("Corrupt", **COLLECTIONS)
    batch = database.batch()
    batch.create(database.document(STATE), SOUND)
    batch.set(database.document(other), SOUND)
    request = {"database": database._database_string, "writes": batch._write_pbs}
    await database._firestore_api.batch_write(request, metadata=database._rpc_metadata, **ONCE)
    assert [await read(proxy), await read(proxy, other)] == [SPOILED, SOUND]


async def test_every_way_to_read_meets_the_corruption(proxy):
    database = proxy.database
    await database.document("state/7/notes/1").set(SOUND, **ONCE)
    proxy.arm("Corrupt", **COLLECTIONS)
    both = database.get_all([database.document(STATE), database.document(CHECKPOINT)])
    found = {each.reference.path: each.to_dict() async for each in both}
    assert found == {STATE: SPOILED, CHECKPOINT: SOUND}
    assert [each.subject for each in proxy.seen("Began", operation="Read")] == [
        "State",
        "Checkpoint",
    ]
    for query in (database.collection("tenants/acme/state"), database.collection_group("state")):
        assert [each.to_dict() async for each in query.stream()] == [SPOILED]
    name = database.document(STATE)._document_path
    plain = await database._firestore_api.get_document({"name": name}, **ONCE)
    assert plain.fields["step"].bytes_value == GARBAGE
    assert await read(proxy, "state/7/notes/1") == SOUND
    assert await read(proxy, "state/absent") is None


async def test_a_listener_hears_the_corruption_and_then_the_repair(proxy):
    heard, listening = [], firestore.Client(proxy.database.project, AnonymousCredentials())
    proxy.arm("Corrupt", **COLLECTIONS)
    watch = await asyncio.to_thread(
        listening.document(STATE).on_snapshot,
        lambda found, *_: heard.extend(each.to_dict() for each in found),
    )
    try:
        await eventually(lambda: heard == [SPOILED])
        await proxy.database.document(STATE).set({"step": 2}, **ONCE)
        await eventually(lambda: heard == [SPOILED, {"step": 2}])
    finally:
        await asyncio.to_thread(watch.unsubscribe)


async def test_an_outage_is_told_apart_from_a_fault(monkeypatch):
    down = Port()
    async with proxied(down.address, monkeypatch) as proxy:
        with pytest.raises(exceptions.ServiceUnavailable):
            await read(proxy)
        [failure] = proxy.seen("Failed", service="firestore", faulted=False)
    assert "cannot reach Firestore" in failure.cause


async def test_a_peer_that_is_not_admitted_is_refused(proxy, monkeypatch):
    peers = []
    monkeypatch.setattr(Station, "admits", lambda _, peer: peers.append(peer))
    with pytest.raises(exceptions.PermissionDenied):
        await read(proxy)
    assert peers == ["127.0.0.1"]


async def test_google_needs_the_pods_credentials(tmp_path, monkeypatch):
    # With this set, the library looks nowhere else.
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    with pytest.raises(SetupError, match="Default Credentials"):
        async with running_proxy(firestore="firestore.googleapis.com"):
            pass


@pytest.mark.parametrize(
    ("upstream", "keeps_token"),
    [("localhost:8080", True), ("https://firestore.googleapis.com:443/", False)],
)
def test_the_emulators_token_goes_only_to_an_emulator(upstream, keeps_token):
    routing, token = ("x-goog-request-params", "database=a"), ("authorization", "Bearer owner")
    assert passed_on([routing, token], upstream) == (routing, token)[: 1 + keeps_token]
