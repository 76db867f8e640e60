"""Results in Firestore collections, read in the order of their time and then their id."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime

from google.cloud.firestore import AsyncCollectionReference, FieldFilter

from rollout_api import stores
from rollout_backends.errors import RefusedError
from rollout_backends.names import Names
from rollout_backends.stores.copying import Progress
from rollout_backends.stores.documents import REVISION, ROLLOUT, Fields, Layout, value_at
from rollout_backends.stores.firestore_client import FirestoreClient, run_query
from rollout_backends.stores.interface import Entry, Feed, Page

_MAX_PAGE = 500
_SAMPLE = 10


class FirestoreStore:
    """Tracks, revisions and rollouts are told apart here: a query would need a composite index."""

    def __init__(
        self,
        client: FirestoreClient,
        store: stores.FirestoreStore,
        names: Names,
        candidate_revision: str,
        stable_revision: str,
        progress: Callable[[Feed], Awaitable[Progress]],
    ) -> None:
        self._client = client
        self._store = store
        self._layout = Layout(store)
        self._rollout = names.rollout
        self._revisions = {"shadow": candidate_revision, "control": stable_revision}
        self._progress = progress

    async def cursor_at(self, feed: Feed, moment: datetime) -> str:
        return _cursor(moment, "")

    async def read(self, feed: Feed, cursor: str, limit: int) -> Page:
        # A copy bears the time of its record, so the cursor must wait for those still to come.
        progress = await self._progress(feed)
        until = min(progress.copied_until, datetime.now(UTC)) - self._client.connection.delay
        text, _, last_id = cursor.partition("/")
        since, limit, time = datetime.fromisoformat(text), min(limit, _MAX_PAGE), self._layout.time
        path = self._store.production if feed == "production" else self._store.shadow
        async with self._client.calling(f"read {path}") as database:
            collection = database.collection(path)
            query = collection.select(self._layout.top_fields).order_by(time).order_by("__name__")
            query = query.where(filter=FieldFilter(time, "<", until)).limit(limit)
            query = query.start_after([since, last_id]) if last_id else query.start_at([since])
            documents = await run_query(query) if since < until else []
            if not documents and not last_id:
                await self._check_time_field(collection, path)
        entries = []
        for document in documents:
            fields = document.to_dict() or {}
            cursor = _cursor(value_at(fields, time), document.id)
            if entry := self._entry(feed, fields, document.id, cursor):
                has_task_id = entry.record is not None and entry.record.task_id == document.id
                is_rewritten = document.update_time != document.create_time
                entries.append(replace(entry, may_replace=has_task_id or is_rewritten))
        lost = progress.lost_until if progress.lost_until and since < progress.lost_until else None
        return Page(tuple(entries), cursor, until if len(documents) < limit else None, lost)

    def _entry(self, feed: Feed, fields: Fields, document_id: str, cursor: str) -> Entry | None:
        """None if the document belongs to something else."""
        if fields.get(ROLLOUT) not in (None, self._rollout):
            return None
        track = str(value_at(fields, self._layout.track) or "").lower()
        if track in ("check", "drill"):
            return None
        if feed == "production":
            if track in ("canary", "shadow", "control"):
                return None
        elif fields.get(REVISION) not in (None, self._revisions[feed]):
            return None
        elif feed == "shadow" and track not in ("", "shadow", "control", "stable", "canary"):
            return Entry(None, cursor)
        elif (track or "shadow") != feed:
            return None
        return Entry(self._layout.to_record(fields, document_id), cursor)

    async def _check_time_field(self, collection: AsyncCollectionReference, path: str) -> None:
        """A query passes over documents without a timestamp, and the agent would look silent."""
        time = self._layout.time
        query = collection.select(self._layout.top_fields)
        timed = FieldFilter(time, ">", datetime.fromtimestamp(0, UTC))
        if await run_query(query.where(filter=timed).limit(1)):
            return
        for document in await run_query(query.limit(_SAMPLE)):
            fields = document.to_dict() or {}
            is_timed = isinstance(value_at(fields, time), datetime)
            if not is_timed and self._layout.to_record(fields, document.id):
                raise RefusedError(
                    "FirestoreRefused",
                    f"The results in {path} have no timestamp in the field {time}. Write a "
                    "Firestore timestamp there, not text or a number, or set fields.time.",
                )


def _cursor(time: datetime, document_id: str) -> str:
    return f"{time.isoformat()}/{document_id}"
