"""The operator's stores on real servers, with the test as the agent that writes documents."""

import json
import uuid
from datetime import UTC, datetime

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import firestore

from nats_rig import NAMES, REVISION_OF
from rollout_api.connections import Connections
from rollout_api.stores import FirestoreStore, Store
from rollout_backends.stores.opening import Stores
from waiting import eventually

__all__ = ["firestore_rig"]

PRODUCTION = "organizations/acme/results"
SHADOW = "organizations/acme/shadow_results"
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


def connections(address, project="test", **settings):
    database = {
        "project": project,
        "emulator": address,
        "namespaces": ["acme"],
        "collections": ["organizations/{namespace}/*"],
        "delay": "0s",
    }
    nats = {"url": "nats://127.0.0.1", "namespaces": ["*"], "subjects": [">"]}
    return Connections(nats={"default": nats}, firestore={"default": database | settings})


def in_firestore(**settings):
    collections = {"production": PRODUCTION, "shadow": SHADOW}
    return Store(firestore=FirestoreStore(**collections | settings))


async def report(rig, track, task_id, revision=None, **fields):
    record = {"task_id": task_id, "outcome": "completed"} | fields
    await publish(rig, track, json.dumps(record).encode(), revision)


async def publish(rig, track, data, revision=None):
    await rig.jetstream.request(NAMES.results_subject(track, revision or REVISION_OF[track]), data)


async def read_all(store, feed, cursor=None, limit=100, until=None):
    """Every entry from the cursor up to now, and the cursor after them."""
    until, entries = until or datetime.now(UTC), []
    cursor = cursor or await store.cursor_at(feed, LONG_AGO)

    async def is_complete():
        nonlocal cursor
        while True:
            page = await store.read(feed, cursor, limit)
            assert len(page.entries) <= limit
            entries.extend(page.entries)
            cursor = page.cursor
            if page.complete_until:
                return page.complete_until >= until

    await eventually(is_complete)
    return entries, cursor


async def read_ids(store, feed, cursor=None, **options):
    entries, _ = await read_all(store, feed, cursor, **options)
    return [entry.record and entry.record.task_id for entry in entries]


class FirestoreRig:
    def __init__(self, rig, address):
        self.rig = rig
        self.address = address
        self.project = f"test-{uuid.uuid4().hex}"
        self.database = firestore.Client(self.project, AnonymousCredentials())
        self.operators = []

    def start(self, spec=None, **settings):
        """A new operator's view of the store."""
        spec = spec or in_firestore()
        stores = Stores(connections(**{"address": self.address} | settings, project=self.project))
        self.operators.append(stores)
        assert stores.keep_up(self.rig.jetstream, NAMES, spec) is None
        return stores.open(self.rig.jetstream, NAMES, spec, "new", "old")

    def failure(self):
        return self.operators[-1].keep_up(self.rig.jetstream, NAMES, in_firestore())

    async def stop(self):
        while self.operators:
            await self.operators.pop().close()

    def write(self, collection, document_id, fields):
        self.database.collection(collection).document(document_id).set(fields, timeout=30)

    def documents(self, collection):
        found = self.database.collection(collection).stream(timeout=30)
        return {document.id: document.to_dict() for document in found}


@pytest.fixture
async def firestore_rig(firestore_server, rig):
    await rig.set_up()
    ours = FirestoreRig(rig, firestore_server.address)
    yield ours
    await ours.stop()
