"""A rollout's result store, from its spec and the operator's connections."""

import asyncio
import importlib
import re
from functools import partial
from typing import TYPE_CHECKING

from rollout_api.connections import ConfigurationError, Connections
from rollout_api.stores import FirestoreStore, Store
from rollout_backends.errors import BackendError, RefusedError
from rollout_backends.jetstream import JetStream
from rollout_backends.names import Names
from rollout_backends.stores.interface import Feed, ResultStore
from rollout_backends.stores.jetstream import JetStreamStore

if TYPE_CHECKING:
    from rollout_backends.stores.copying import Copier, Progress
    from rollout_backends.stores.firestore_client import FirestoreClient

_RESERVED = re.compile(r"__.*__|\.\.?")


class Stores:
    """One for each operator process."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._clients: dict[str, FirestoreClient] = {}
        self._copiers: dict[Names, Copier] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        if connections.firestore:
            # Google's library is slow to load. Now, so that no later import stalls the event loop.
            importlib.import_module("rollout_backends.stores.firestore")
            from rollout_backends.stores import firestore_client

            for name, connection in connections.firestore.items():
                self._clients[name] = firestore_client.FirestoreClient(connection)

    def open(
        self,
        jetstream: JetStream,
        names: Names,
        store: Store,
        candidate_revision: str,
        stable_revision: str,
    ) -> ResultStore:
        """A Firestore store can be read only while `keep_up` has its copying going."""
        if store.firestore is None:
            return JetStreamStore(jetstream, names, candidate_revision, stable_revision)
        client = self._client_for(names, store.firestore)
        from rollout_backends.stores import firestore

        progress = partial(self._progress, names, store.firestore)
        return firestore.FirestoreStore(
            client, store.firestore, names, candidate_revision, stable_revision, progress
        )

    def keep_up(
        self, jetstream: JetStream, names: Names, store: Store | None
    ) -> BackendError | None:
        """Keep copying and expiry going for a Firestore store. Returns what is failing now."""
        wanted = store.firestore if store else None
        if copier := self._copiers.get(names):
            if copier.store == wanted and copier.jetstream.client is jetstream.client:
                return copier.failure
            for task in self._copiers.pop(names).tasks:
                task.cancel()
        if wanted is None:
            return None
        try:
            client = self._client_for(names, wanted)
        except RefusedError as error:
            return error
        from rollout_backends.stores import copying

        self._copiers[names] = copying.Copier(client, wanted, jetstream, names)
        for task in self._copiers[names].tasks:
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return None

    async def close(self) -> None:
        self._copiers.clear()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for client in self._clients.values():
            await client.close()

    async def _progress(self, names: Names, store: FirestoreStore, feed: Feed) -> "Progress":
        from rollout_backends.stores.copying import not_copied

        copier = self._copiers.get(names)
        if copier is None or copier.store != store:
            raise not_copied()
        return await copier.progress(feed)

    def _client_for(self, names: Names, store: FirestoreStore) -> "FirestoreClient":
        try:
            connection = self._connections.firestore_for(store.connection, names.namespace)
        except ConfigurationError as error:
            raise RefusedError("ConnectionNotFound", str(error)) from None
        for path in (store.production, store.shadow):
            if not connection.allows_collection(names.namespace, path):
                raise RefusedError(
                    "CollectionNotAllowed",
                    f"Firestore connection {store.connection} does not let namespace "
                    f"{names.namespace} use {path}. Add it to the connection's collections.",
                )
        if fault := _fault(store):
            raise RefusedError("InvalidStore", fault)
        return self._clients[store.connection]


def _fault(store: FirestoreStore) -> str | None:
    if store.production == store.shadow:
        return "Give the shadow a collection of its own: production's results would count as its."
    paths = store.fields.to_wire().values()
    segments = f"{store.production}/{store.shadow}".split("/") + ".".join(paths).split(".")
    if reserved := next(filter(_RESERVED.fullmatch, segments), None):
        return f"Firestore allows no collection, document or field named {reserved}."
    time, track = f"{store.fields.time}.", f"{store.fields.track}."
    if time.startswith(track) or track.startswith(time):
        return "fields.time and fields.track must be separate fields."
    return None
