"""Documents that agents write, the operator's copies, and Firestore's failures."""

import asyncio
import contextlib
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from google.auth.exceptions import DefaultCredentialsError
from google.cloud.firestore import GeoPoint
from google.cloud.firestore_v1.services.firestore import FirestoreAsyncClient
from google.cloud.firestore_v1.vector import Vector

from agentrollout.contract import ResultRecord
from firestore_rig import *  # noqa: F403
from firestore_rig import (
    LONG_AGO,
    PRODUCTION,
    SHADOW,
    connections,
    in_firestore,
    read_all,
    read_ids,
    report,
)
from nats_rig import NAMES
from rollout_api.stores import FirestoreStore, Store
from rollout_backends.errors import RefusedError, UnavailableError
from rollout_backends.names import Names
from rollout_backends.stores import copies, firestore_client
from rollout_backends.stores.copies import Copies
from rollout_backends.stores.documents import Layout
from rollout_backends.stores.firestore_client import FirestoreClient
from rollout_backends.stores.jetstream import JetStreamStore
from rollout_backends.stores.opening import Stores
from rollout_sandbox.loopback import HOST, Port
from waiting import eventually

EARLIER = datetime(2020, 1, 1, tzinfo=UTC)
DONE = {"created_at": EARLIER, "outcome": "completed"}
OWN_NAMES = {
    "fields": {"time": "meta.at", "track": "meta.lane", "taskId": "job", "outcome": "state.word"},
    "outcomes": {"done": "completed", "false": "failed", "failed": "errored"},
}


async def test_equal_times_across_page_borders_are_read_once(firestore_rig):
    ids = sorted(["10", "9", "B", "a b", "a.b", "a|b", "é"])
    for document_id in reversed(ids):
        firestore_rig.write(SHADOW, document_id, DONE)
    store = firestore_rig.start()
    for limit in (1, 2, 3, 7):
        assert await read_ids(store, "shadow", limit=limit) == ids
    assert await read_ids(store, "shadow", await store.cursor_at("shadow", EARLIER)) == ids


async def test_agents_use_their_own_fields_and_words(firestore_rig):
    words = ["done", False, "failed", "Escalated", "unheard of", None, ["done"]]
    for number, word in enumerate(words):
        fields = {"meta": {"at": EARLIER}, "job": 100 + number, "state": {"word": word}}
        firestore_rig.write(SHADOW, str(number), fields | {"tools": None, "delivery": "express"})
    firestore_rig.write(SHADOW, "flat", {"meta": {"at": EARLIER}, "state": "done"})
    entries, _ = await read_all(firestore_rig.start(in_firestore(**OWN_NAMES)), "shadow")

    assert [e.record and (e.record.task_id, e.record.outcome) for e in entries] == [
        ("100", "completed"),
        ("101", "failed"),
        ("102", "errored"),
        ("103", "escalated"),
        *[None] * 4,
    ]


def test_kind_key_and_metrics_are_read_only_from_the_fields_that_are_named():
    document = {"outcome": "failed", "kind": "faq", "key": "k", "own": {"score": 2, "bad": "x"}}

    def read(**fields):
        store = FirestoreStore(production="a", shadow="b", fields=fields)
        record = Layout(store).to_record(document, "1")
        return record.kind, record.key, record.metrics

    assert read() == (None, None, None)
    assert read(kind="kind", key="key", metrics="own") == ("faq", "k", {"score": 2})


async def test_a_document_is_read_only_by_the_feed_that_it_belongs_to(firestore_rig):
    documents = {
        "a plain": {},
        "b shadow": {"track": "shadow", "agentrolloutRevision": "new"},
        "c control": {"track": "control"},
        "d stable": {"track": "stable"},
        "e canary": {"track": "canary"},
        "f earlier": {"agentrolloutRevision": "earlier"},
        "g billing": {"agentrolloutRollout": "billing"},
        "h unknown": {"track": "express"},
        "i check": {"track": "check"},
        "j drill": {"track": "drill"},
    }
    for collection in (PRODUCTION, SHADOW):
        for document_id, fields in documents.items():
            firestore_rig.write(collection, document_id, DONE | fields)
    store = firestore_rig.start()

    assert await read_ids(store, "shadow", limit=2) == ["a plain", "b shadow", None]
    assert await read_ids(store, "control", limit=2) == ["c control"]
    assert await read_ids(store, "production") == ["a plain", "d stable", "f earlier", "h unknown"]


async def test_a_document_that_may_have_replaced_another_says_so(firestore_rig):
    firestore_rig.write(SHADOW, "a", DONE)
    for track in ("control", "shadow"):
        firestore_rig.write(SHADOW, "result-b", DONE | {"task_id": "b", "track": track})
        firestore_rig.write(SHADOW, f"{track}-c", DONE | {"task_id": "c", "track": track})
    entries, _ = await read_all(firestore_rig.start(), "shadow")
    assert {e.record.task_id: e.may_replace for e in entries} == {"a": True, "b": True, "c": False}


async def test_firestores_own_types_become_json(firestore_rig):
    output = {"at": EARLIER, "bytes": b"\xff", "where": GeoPoint(1, 2), "vector": Vector([1])}
    output["references"] = [firestore_rig.database.document("orders/7")]
    firestore_rig.write(SHADOW, "a", DONE | {"output": output})
    [entry], _ = await read_all(firestore_rig.start(), "shadow")

    assert entry.record.output == {
        "at": "2020-01-01T00:00:00+00:00",
        "bytes": "/w==",
        "where": {"latitude": 1, "longitude": 2},
        "vector": [1],
        "references": ["orders/7"],
    }


async def test_a_writer_whose_clock_is_behind_is_not_passed(firestore_rig):
    now = datetime.now(UTC)
    firestore_rig.write(SHADOW, "punctual", DONE | {"created_at": now})
    held_back = firestore_rig.start(delay="1h")
    page = await held_back.read("shadow", await held_back.cursor_at("shadow", LONG_AGO), 10)
    assert page.entries == ()
    assert now <= page.complete_until + timedelta(hours=1) <= datetime.now(UTC)

    firestore_rig.write(SHADOW, "behind", DONE | {"created_at": now - timedelta(minutes=59)})
    assert await read_ids(firestore_rig.start(), "shadow", page.cursor) == ["behind", "punctual"]


@pytest.mark.parametrize("time", [{}, {"created_at": "2020-01-01"}, {"created_at": 1577836800}])
async def test_results_without_a_timestamp_are_refused_and_not_taken_for_silence(
    firestore_rig, time
):
    store = firestore_rig.start()
    firestore_rig.write(SHADOW, "placeholder", {"made_by": "the console"})
    assert await read_ids(store, "shadow") == []
    firestore_rig.write(SHADOW, "a", {"outcome": "completed"} | time)
    with pytest.raises(RefusedError, match="no timestamp in the field created_at"):
        await read_ids(store, "shadow")


async def test_copies_use_the_users_names_and_leave_the_agents_documents(rig, firestore_rig):
    agents = {"job": "a", "note": "mine"}
    firestore_rig.write(PRODUCTION, "a", agents)
    await report(rig, "stable", "a", tools=["lookup"])
    await report(rig, "shadow", "b", outcome="errored")
    await report(rig, "canary", "c")
    spec = in_firestore(**OWN_NAMES | {"outcomes": {"done": "completed", "errored": "failed"}})
    store = firestore_rig.start(spec)
    assert await read_ids(store, "production") == ["a"]
    [shadowed], _ = await read_all(store, "shadow")

    assert shadowed.record.outcome == "errored"  # although that word means something else here
    documents = firestore_rig.documents(PRODUCTION)
    assert documents.pop("a") == agents
    [copy] = documents.values()
    assert (copy["job"], copy["state"], copy["tools"]) == ("a", {"word": "done"}, ["lookup"])
    assert copy["meta"]["lane"] == "stable"
    assert copy["agentrolloutExpiresAt"] - copy["meta"]["at"] == timedelta(days=30)


async def test_each_record_has_one_document_through_kills_and_rivals(rig, firestore_rig):
    ids = []
    for turn in range(8):
        for number in range(30):
            ids.append(f"{turn}.{number}")
            await report(rig, "shadow", ids[-1])
        firestore_rig.start()
        firestore_rig.start()
        await asyncio.sleep(turn * 0.02)  # not a wait: it moves the moment of the kill
        await firestore_rig.stop()

    assert await read_ids(firestore_rig.start(), "shadow") == ids
    assert len(firestore_rig.documents(SHADOW)) == len(ids)


async def test_a_restart_goes_on_after_the_last_copy_and_a_lost_answer_repeats_none(
    rig, firestore_rig, monkeypatch
):
    await report(rig, "shadow", "a")
    await read_all(firestore_rig.start(), "shadow")
    await firestore_rig.stop()
    await report(rig, "shadow", "b")
    add, tries = Copies.add, []

    async def add_and_lose_the_first_answer(self, messages):
        await add(self, messages)
        if messages:
            tries.append(len(messages))
            if tries == [1]:
                await report(rig, "shadow", "c")
                raise UnavailableError("FirestoreUnreachable", "No answer.")

    monkeypatch.setattr(Copies, "add", add_and_lose_the_first_answer)
    store = firestore_rig.start()
    await eventually(lambda: tries == [1, 2])
    assert await read_ids(store, "shadow") == ["a", "b", "c"]


async def test_nothing_is_complete_past_a_record_that_waits_to_be_copied(
    rig, firestore_rig, monkeypatch
):
    store = firestore_rig.start()
    _, cursor = await read_all(store, "shadow")
    add = Copies.add

    async def refuse(self, messages):
        if messages:
            raise UnavailableError("FirestoreUnreachable", "No answer.")

    monkeypatch.setattr(Copies, "add", refuse)
    await report(rig, "shadow", "waiting")
    reported_by = datetime.now(UTC)
    firestore_rig.write(SHADOW, "later", DONE | {"created_at": reported_by})
    assert (await eventually(firestore_rig.failure)).reason == "FirestoreUnreachable"
    page = await store.read("shadow", cursor, 10)
    assert page.entries == ()
    assert page.complete_until < reported_by

    monkeypatch.setattr(Copies, "add", add)
    assert await read_ids(store, "shadow", page.cursor) == ["waiting", "later"]
    assert firestore_rig.failure() is None


@pytest.mark.parametrize("then", [None, Store()])
async def test_copying_stops_with_the_store(rig, firestore_rig, then):
    def copying():
        return [task for task in asyncio.all_tasks() if "Copier" in repr(task.get_coro())]

    store = firestore_rig.start()
    _, cursor = await read_all(store, "shadow")
    assert copying()
    assert firestore_rig.operators[0].keep_up(rig.jetstream, NAMES, then) is None
    await eventually(lambda: not copying())
    with pytest.raises(UnavailableError, match="not been copied"):
        await store.read("shadow", cursor, 10)


async def test_only_our_own_expired_documents_are_deleted(rig, firestore_rig, monkeypatch):
    lifetime = copies.LIFETIME
    for number in range(7):
        await report(rig, "stable", number)
    await read_all(firestore_rig.start(), "production")
    await firestore_rig.stop()
    monkeypatch.setattr(copies, "LIFETIME", timedelta(0))
    monkeypatch.setattr(copies, "_DELETES_A_COMMIT", 2)
    kept = {"agents": DONE | {"agentrolloutExpiresAt": EARLIER}}
    for document_id, fields in firestore_rig.documents(PRODUCTION).items():
        expired = fields | {"agentrolloutExpiresAt": fields["agentrolloutExpiresAt"] - lifetime}
        if fields["task_id"] in "01":
            kept[f"duplicate of {document_id}"] = expired
        if fields["task_id"] == "6":
            kept[document_id] = fields
        else:
            firestore_rig.write(PRODUCTION, document_id, expired)
    for document_id, fields in kept.items():
        firestore_rig.write(PRODUCTION, document_id, fields)

    firestore_rig.start()
    await eventually(lambda: firestore_rig.documents(PRODUCTION) == kept)


async def test_no_query_needs_a_composite_index(rig, firestore_rig, monkeypatch):
    queries, run_query = [], FirestoreAsyncClient.run_query

    def note(self, request, **options):
        queries.append(request["structured_query"])
        return run_query(self, request, **options)

    monkeypatch.setattr(FirestoreAsyncClient, "run_query", note)
    await report(rig, "shadow", "a")
    store = firestore_rig.start()
    for feed in ("production", "shadow", "control"):
        await read_all(store, feed, limit=1)

    shapes = set()
    for query in queries:
        filters = query.where.composite_filter.filters or [query.where]
        fields = {part.field_filter.field.field_path for part in filters}
        fields |= {order.field.field_path for order in query.order_by}
        shapes.add(tuple(fields - {"", "__name__"}))
        assert len({order.direction for order in query.order_by}) <= 1
        assert not query.from_[0].all_descendants
        assert query.limit
    assert shapes == {(), ("created_at",), ("agentrolloutSource",)}


@contextlib.asynccontextmanager
async def answering(code):
    """A gRPC server that ends each query with this code, or never if there is none."""

    async def answer(request, context):
        await (context.abort(code, "the server's words") if code else asyncio.Event().wait())

    methods = {"RunQuery": grpc.unary_stream_rpc_method_handler(answer)}
    handler = grpc.method_handlers_generic_handler("google.firestore.v1.Firestore", methods)
    server = grpc.aio.server(handlers=[handler])
    port = server.add_insecure_port(f"{HOST}:0")
    await server.start()
    try:
        yield f"{HOST}:{port}"
    finally:
        await server.stop(None)


@pytest.mark.parametrize(
    ("code", "kind", "cause"),
    [
        (grpc.StatusCode.PERMISSION_DENIED, RefusedError, "denied.*roles/datastore.user"),
        (grpc.StatusCode.UNAUTHENTICATED, RefusedError, "denied .the server's words"),
        (grpc.StatusCode.NOT_FOUND, RefusedError, "the server's words"),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, UnavailableError, "ResourceExhausted"),
        (None, UnavailableError, "no answer|DeadlineExceeded"),
    ],
)
async def test_a_failure_names_its_cause(firestore_rig, monkeypatch, code, kind, cause):
    if code is None:
        monkeypatch.setattr(firestore_client, "TIMEOUT_SECONDS", 0.2)
    async with answering(code) as address:
        with pytest.raises(kind, match=cause):
            await read_all(firestore_rig.start(address=address), "shadow")
        assert isinstance(firestore_rig.failure(), kind)


async def test_a_server_that_is_down_is_an_outage(firestore_rig):
    closed = Port()
    with pytest.raises(UnavailableError, match=r"Cannot .* in Firestore: ServiceUnavailable"):
        await read_all(firestore_rig.start(address=closed.address), "shadow")


async def test_credentials_are_sought_off_the_event_loop_and_again_after_a_failure(monkeypatch):
    searches = []

    def find_none(*_, **__):
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        searches.append(1)
        raise DefaultCredentialsError("None were found.")

    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(firestore_client, "AsyncClient", find_none)
    client = FirestoreClient(connections(None).firestore["default"])
    for _ in range(2):
        with pytest.raises(RefusedError, match=r"None were found\. Give the operator"):
            await client.calling("read").__aenter__()
    await client.close()
    assert len(searches) == 2


@pytest.mark.parametrize(
    ("namespace", "settings", "cause"),
    [
        ("acme", {"connection": "other"}, "no Firestore connection named other"),
        ("zenith", {}, "it may use: none"),
        ("acme", {"production": "organizations/zenith/results"}, "use organizations/zenith"),
        ("acme", {"shadow": "users"}, "use users"),
        ("acme", {"shadow": PRODUCTION}, "a collection of its own"),
        ("acme", {"shadow": "organizations/acme/.."}, r"named \.\."),
        ("acme", {"fields": {"time": "__name__"}}, "named __name__"),
        ("acme", {"fields": {"time": "track.at"}}, "separate fields"),
    ],
)
def test_a_store_that_cannot_be_served_is_refused(namespace, settings, cause):
    stores, names = Stores(connections(Port().address)), Names(namespace, "support")
    with pytest.raises(RefusedError, match=cause) as refusal:
        stores.open(None, names, in_firestore(**settings), "new", "old")
    assert str(stores.keep_up(None, names, in_firestore(**settings))) == str(refusal.value)
    assert isinstance(stores.open(None, names, Store(), "new", "old"), JetStreamStore)


def test_googles_library_is_not_loaded_without_a_firestore_connection():
    program = """
import sys
from rollout_api.configuration import open_connections
from rollout_backends.stores.opening import Stores
Stores(open_connections("nats://127.0.0.1", None))
sys.exit("grpc" in sys.modules or "google.cloud.firestore" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "is_text"), [({"items": [1]}, False), ({"items": [[1]], "": 2**70}, True)]
)
def test_a_copy_keeps_what_rules_and_judges_read(arguments, is_text):
    calls = [{"name": "look"}, {"name": "refund", "arguments": arguments}]
    details = {"input": {"n": 1}, "calls": calls, "context": ["a"], "retries": 0, "model": "small"}
    record = ResultRecord(task_id="1", outcome="completed", **details)
    layout = Layout(FirestoreStore(production="a", shadow="b"))
    fields = layout.to_fields(record, "shadow", EARLIER)
    assert (layout.to_record(fields, "1"), "agentrolloutRecord" in fields) == (record, is_text)
